"""Decoding windows of baseline JPEGs on the GPU, to the same bytes as libjpeg-turbo.

A file's restart index says where each segment of its scan starts, so a thread can take one segment. ``decode_blocks``
turns segments into planes of samples, and ``write_pixels`` turns those into each window's upright pixels.
``kernels/jpeg.py`` describes what they read, which ``kernels/cpu/jpeg/staging.py`` writes.
"""

from arraykit.kernels.cuda.jpeg.blocks import THREADS, decode_blocks
from arraykit.kernels.cuda.jpeg.pixels import TILE_THREADS, write_pixels

__all__ = ["THREADS", "TILE_THREADS", "decode_blocks", "write_pixels"]
