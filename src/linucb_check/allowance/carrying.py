"""Work that runs through the blocks in order, but is done only when some block asks for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from linucb_check.model.block import Block

T = TypeVar("T")


@dataclass
class _Cursor:
    blocks: Iterator[Block]
    rounds: int = 0  # that `carry` accounts for
    carry: Any = None


def in_turn(block: Block, step: Callable[..., tuple[T, Any]], *known: Any) -> T:
    """Return the result of `step` for this block. Earlier blocks that it has not seen are read again first.

    `step` takes a block and what the block before it handed on, or None. It returns its result and what it hands on.
    For this block alone it is also given the `known` values, which spare it some work.
    """
    cursors = block.rereading.cursors
    if step not in cursors or cursors[step].rounds > block.start:
        cursors[step] = _Cursor(block.rereading.blocks())
    cursor = cursors[step]
    while cursor.rounds < block.start:
        if (earlier := next(cursor.blocks)).start == cursor.rounds:
            cursor.carry, cursor.rounds = step(earlier, cursor.carry)[1], cursor.rounds + earlier.size
    result, cursor.carry = step(block, cursor.carry, *known)
    cursor.rounds += block.size
    return result
