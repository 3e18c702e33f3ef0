"""``arraykit show``: ``command`` describes pipelines, checkpoints and variables, and ``array_files`` arrays."""
