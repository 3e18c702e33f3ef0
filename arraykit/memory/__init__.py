"""TensorPool."""
