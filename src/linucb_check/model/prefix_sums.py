"""The Gram matrices of a block's states, in chunks that stay in cache, in any batched arithmetic."""

from collections.abc import Callable, Iterator

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched, Summing
from linucb_check.arithmetic.floats import SUM_DEPTH, FloatArray, Floats, nearest_floats
from linucb_check.model.block import Block
from linucb_check.trace.batch import Indices


def chunk_size(cells: int, d: int) -> int:
    """An odd multiple of 16: the scan works in sixteens, and a power of two makes strides collide in the cache."""
    return 16 * (min(max(cells // (16 * d * d), 4 if d <= 128 else 1), 127) | 1)


def roundings(block: Block, size: int) -> int:
    """No term of a Gram entry is rounded more often: its two inputs and product, the scan, and a carry a chunk."""
    return 3 + SUM_DEPTH + (len(block.rows) // size + 2)


def grams(
    arithmetic: Summing[A], block: Block, rows: A, anchor: Callable[[int], A], states: Indices, size: int
) -> Iterator[tuple[Indices, A]]:
    """Yield some of the sorted `states` and their matrices (w, w, ..., states).

    `rows` is (w, ..., all states) and `anchor(lane)` is (w, w, ..., 1), both in the arithmetic.
    """
    i, j = np.triu_indices(len(rows))
    square = np.empty((len(rows), len(rows)), np.intp)
    square[i, j] = square[j, i] = np.arange(len(i))

    def pieces() -> Iterator[tuple[Indices, A]]:
        for lane, wanted in enumerate(np.split(states, np.searchsorted(states, block.starts[1:-1]))):
            if not len(wanted):
                continue
            carry = anchor(lane)[i, j]
            for first in range(block.starts[lane], wanted[-1] + 1, size):
                stop = min(first + size, wanted[-1] + 1)
                part = rows[..., first:stop]
                sums = arithmetic.settle(arithmetic.running_sum(part[i] * part[j]) + carry)
                carry = sums[..., -1:]
                kept = wanted[np.searchsorted(wanted, first) : np.searchsorted(wanted, stop)]
                if len(kept):
                    yield kept, sums if len(kept) == stop - first else sums[..., kept - first]

    kept_states, parts, count = [], [], 0
    for kept, sums in pieces():
        kept_states.append(kept)
        parts.append(sums)
        count += len(kept)
        if 2 * count >= size or kept[-1] == states[-1]:
            yield np.concatenate(kept_states), (arithmetic.join(parts, -1) if len(parts) > 1 else sums)[square]
            kept_states, parts, count = [], [], 0


def rounded_grams(arithmetic: Batched[A], block: Block, states: Indices) -> Iterator[tuple[Indices, A]]:
    """[[V, b], [bᵀ, ΣX²]] in floats or pairs."""
    rows = arithmetic.lift(np.ascontiguousarray(block.rows.T))
    size = chunk_size(arithmetic.cells, block.d)
    return grams(arithmetic, block, rows, lambda lane: block.anchors[lane].lifted(arithmetic)[..., None], states, size)


def rough_grams(block: Block, states: Indices) -> FloatArray:
    """The same in floats, with the state first and no proved bound. Where states are few, BLAS spans the gaps."""
    if 16 * len(states) > len(block.rows) > 64 * len(block.anchors):
        return np.concatenate([np.moveaxis(gram, -1, 0) for _, gram in rounded_grams(Floats(), block, states)])
    rows, found = nearest_floats(block.rows), np.empty((len(states), block.d + 1, block.d + 1))
    lane = done = -1
    for place, (state, own) in enumerate(zip(states.tolist(), block.lane_of_state[states].tolist(), strict=True)):
        if own != lane:
            lane, done, gram = own, block.starts[own], block.anchors[own].lifted(Floats())
        new, done = rows[done + 1 : state + 1], state
        gram = found[place] = gram + new.T @ new
    return found
