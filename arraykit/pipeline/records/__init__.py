"""Readers of samples that are not files of their own: records in archives, and the user's Python objects."""
