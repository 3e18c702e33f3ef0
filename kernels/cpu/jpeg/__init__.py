"""Decoding a window of a baseline JPEG, to the same bytes as libjpeg-turbo.

A JPEG has no index, so at first all that precedes a window must be parsed. A library decodes those blocks and discards
them; here they are stepped over, several symbols to a table look-up. On the way the decoder can note where each segment
of the scan starts (``record``), and with those notes (``store``) it later reads only the segments of a window. Whatever
is unusual or damaged is declined, and left to a library.
"""
