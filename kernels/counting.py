"""Counting the tiles, blocks and batches that cover something."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
