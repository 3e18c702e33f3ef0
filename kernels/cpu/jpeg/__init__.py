"""Decoding a window of a baseline JPEG, to the same bytes as libjpeg-turbo.

A JPEG has no index, so all that precedes a window must be parsed. A library decodes those blocks and discards
them; here they are stepped over, several symbols to a table look-up. Whatever is unusual or damaged is declined,
and left to a library.
"""
