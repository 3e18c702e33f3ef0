"""The idle runs of a space, ordered by size, then by the age of their extents, and then by address.

A run is kept by the block below it. The tree is a treap, whose priorities are a hash of the records' addresses. Its
shape changes no result, so placement depends on the requests alone.
"""

from arraykit.memory.core.language import address_of, at, compiled, exported
from arraykit.memory.core.records import Block, BlockPointer, Space, offset_of

_LEFT = offset_of(Block, "left")
_RIGHT = offset_of(Block, "right")
_ROOT = offset_of(Space, "root")
_SCRAMBLE = 0x2545F4914F6CDD1D


@compiled
def _priority(run: Block) -> int:
    product = address_of(run) * _SCRAMBLE
    return (product ^ (product >> 29)) * _SCRAMBLE


@compiled
def _precedes(run: Block, other: Block) -> bool:
    if run.idle != other.idle:
        return run.idle < other.idle
    if run.extent != other.extent:
        return run.extent.number < other.extent.number
    return run.address + run.size < other.address + other.size


@compiled
def _toward(node: Block, run: Block) -> BlockPointer:
    """The branch of ``node`` that leads to ``run``."""
    return at(BlockPointer, address_of(node) + (_LEFT if _precedes(run, node) else _RIGHT))


@compiled
def insert_run(space: Space, run: Block) -> None:
    link = at(BlockPointer, address_of(space) + _ROOT)
    priority = _priority(run)
    while link.target and _priority(link.target) > priority:
        link = _toward(link.target, run)
    node = link.target
    link.target = run
    before = at(BlockPointer, address_of(run) + _LEFT)
    after = at(BlockPointer, address_of(run) + _RIGHT)
    while node:  # splits the subtree that was here between the run's two branches
        if _precedes(node, run):
            before.target = node
            before = at(BlockPointer, address_of(node) + _RIGHT)
            node = node.right
        else:
            after.target = node
            after = at(BlockPointer, address_of(node) + _LEFT)
            node = node.left
    before.target = after.target = at(Block, 0)


@compiled
def remove_run(space: Space, run: Block) -> None:
    link = at(BlockPointer, address_of(space) + _ROOT)
    while link.target != run:
        link = _toward(link.target, run)
    left, right = run.left, run.right
    while left and right:
        if _priority(left) > _priority(right):
            link.target = left
            link = at(BlockPointer, address_of(left) + _RIGHT)
            left = left.right
        else:
            link.target = right
            link = at(BlockPointer, address_of(right) + _LEFT)
            right = right.left
    link.target = left if left else right


@exported
def first_fit(space: Space, size: int) -> Block:
    """The first run that holds ``size``, or null."""
    found, node = at(Block, 0), space.root
    while node:
        if node.idle >= size:
            found, node = node, node.left
        else:
            node = node.right
    return found


@exported
def next_run(space: Space, run: Block) -> Block:
    found, node = at(Block, 0), space.root
    while node:
        if _precedes(run, node):
            found, node = node, node.left
        else:
            node = node.right
    return found
