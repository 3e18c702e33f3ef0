"""``arraykit index``: ``command`` fills the JPEG restart index from the files that ``jpeg_sources`` finds."""
