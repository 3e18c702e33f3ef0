"""Sound files, by soundfile: ``files`` opens them, ``integrity`` checks them, and ``decoder`` is the node."""
