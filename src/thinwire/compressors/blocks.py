"""Cutting a long vector into blocks, each with its own scale.

Nothing is padded: the last block takes what is left, from half a block to one and a half.
"""

from thinwire.jit import inlined


def block_count(size: int, length: int) -> int:
    return max(1, (size + length // 2) // length)


def longest_block(size: int, length: int) -> int:
    return max(min(size, length), size - (block_count(size, length) - 1) * length)


@inlined
def block_slice(block: int, blocks: int, size: int, length: int) -> slice:
    return slice(block * length, (block + 1) * length if block + 1 < blocks else size)
