"""Graph functions."""
