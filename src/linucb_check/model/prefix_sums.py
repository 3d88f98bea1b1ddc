"""The Gram matrices of a block's states, in chunks that stay in cache, in any batched arithmetic."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Generic, Protocol

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched, Summing
from linucb_check.arithmetic.fading import faded_sums
from linucb_check.arithmetic.floats import SAFETY, SUM_DEPTH, FloatArray, Floats, gamma, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.pairs import Pair, Pairs
from linucb_check.model.anchor import UNDERFLOW, Anchor, b_magnitudes
from linucb_check.model.block import Block
from linucb_check.model.changes import refill
from linucb_check.model.pair_sums import applied, complements, gram_error, is_tame, triangle
from linucb_check.trace.batch import Indices

_ROWS_IN_A_SUM = 256


def chunk_size(cells: int, d: int) -> int:
    """An odd multiple of 16: the scan works in sixteens, and a power of two makes strides collide in the cache."""
    return 16 * (min(max(cells // (16 * d * d), 4 if d <= 128 else 1), 127) | 1)


def roundings(block: Block, size: int) -> int:
    """No term of a Gram entry is rounded more often: its two inputs and product, the scan, and a carry a chunk."""
    count = 3 + SUM_DEPTH + (len(block.rows) // size + 2)
    if (keeps := block.leading.keeps) is not None:
        # Each keep is read, and is a factor. A carry joins its chunk's first term, so it goes through each later scan.
        count += 2 * int(np.bincount(block.lane_of_state, keeps != 1).max())
        count += (len(block.rows) // size + 2) * (4 * size.bit_length() + 2)
    return count + 2 * (block.leading.weights is not None)


def _anchors(arithmetic: Batched[A], block: Block) -> list[Anchor]:
    """Split products are accurate enough for floats only."""
    return block.anchors if isinstance(arithmetic, Floats) else block.exact_anchors


def gram_errors(arithmetic: Batched[A], block: Block, states: Indices, diagonal: FloatArray) -> tuple[Any, Any]:
    """(G) The η of each state that `rounded_grams` gave with this diagonal, and the x² to use with it."""
    eta = gamma(roundings(block, chunk_size(arithmetic.cells, block.d)), arithmetic.unit)
    eta += (1 + eta) * max(anchor.eta for anchor in _anchors(arithmetic, block))
    if block.is_plain and not block.is_long:
        return eta, diagonal[-1]
    before = np.array([anchor.floats.diagonal() for anchor in block.anchors])
    eta = eta if is_tame(block.leading, block.settings, before) else np.inf
    if not (block.leading.factors("weights") < 0).any():
        return eta, diagonal[-1]
    # What has left the window still rounded the sums.
    sizes = block.lane_sums(abs(block.weighted(nearest_floats(block.rows) ** 2)), before)[states].T
    return eta * (sizes[:-1] / abs(diagonal[:-1])).max(axis=0), sizes[-1]


@dataclass(frozen=True)
class Lifted(Generic[A]):
    """The change that leads to each state, in an arithmetic. The states are on the last axis."""

    rows: A  # (w, ..., states)
    weights: A | None = None
    keeps: A | None = None
    refills: A | None = None  # what each adds to V's diagonal: (1 − keep)·λ


class Laid(Protocol):
    """States laid out lane after lane, as in a block."""

    starts: Indices
    d: int


def grams(
    arithmetic: Summing[A], block: Laid, lifted: Lifted[A], anchor: Callable[[int], A], states: Indices, size: int
) -> Iterator[tuple[Indices, A]]:
    """Yield some of the sorted `states` and their matrices (w, w, ..., states). `anchor(lane)` is (w, w, ..., 1)."""
    rows = lifted.rows
    weighted = rows if lifted.weights is None else arithmetic.settle(rows * lifted.weights)
    i, j, square = triangle(len(rows))

    def summed(part: slice, carry: A) -> A:
        terms = weighted[..., part][i] * rows[..., part][j]
        if lifted.keeps is None or lifted.refills is None:
            return arithmetic.settle(arithmetic.running_sum(terms) + carry)
        keeps = lifted.keeps[..., part]
        terms[square.diagonal()[: block.d]] += lifted.refills[..., part]
        terms[..., :1] += keeps[..., :1] * carry
        return faded_sums(arithmetic.settle(terms), keeps, part.stop - part.start, arithmetic.settle)

    def pieces() -> Iterator[tuple[Indices, A]]:
        edges = np.searchsorted(states, block.starts)
        counts = edges[1:] - edges[:-1]
        idle = (counts == 1) & (states[edges[:-1] % len(states)] == block.starts[:-1])
        # Among many arms most are not played, so their anchors are taken many at a time.
        for is_idle, group in groupby(counts.nonzero()[0].tolist(), idle.tolist().__getitem__):
            lanes = list(group)
            for first in range(0, len(lanes), size) if is_idle else ():
                some = lanes[first : first + size]
                yield block.starts[some], arithmetic.join(list(map(anchor, some)), -1)[i, j]
            for lane in () if is_idle else lanes:
                yield from along(lane, states[edges[lane] : edges[lane + 1]])

    def along(lane: int, wanted: Indices) -> Iterator[tuple[Indices, A]]:
        carry = anchor(lane)[i, j]
        for first in range(block.starts[lane], wanted[-1] + 1, size):
            stop = min(first + size, wanted[-1] + 1)
            sums = summed(slice(first, stop), carry)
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
    changes, size = block.leading, chunk_size(arithmetic.cells, block.d)
    rows = arithmetic.lift(np.ascontiguousarray(block.rows.T))
    lifted = Lifted(rows, None if changes.weights is None else arithmetic.lift(changes.weights))
    if changes.keeps is not None:
        lam = arithmetic.lift(np.array([refill(block.settings)], dtype=object))
        refills = complements(arithmetic, changes.keeps) * lam
        lifted = Lifted(rows, lifted.weights, arithmetic.lift(changes.keeps), refills)
    anchors = _anchors(arithmetic, block)
    return grams(arithmetic, block, lifted, lambda lane: anchors[lane].lifted(arithmetic)[..., None], states, size)


def grams_at(block: Block, states: Indices, splits: int = 0) -> Iterator[tuple[Any, FloatArray]]:
    """Yield the Gram matrix of each of a few sorted states, with matrix products for the changes between them.

    It is in floats, or in pairs if it `splits` the products. (G) With it come errors e, such that entry (i, j) is
    within √(e_i·e_j).
    """
    exact, lam, unit = block.leading, refill(block.settings), Pairs.unit if splits else Floats.unit
    changes, ridge = exact.in_floats(), np.append(np.full(block.d, nearest_floats(np.array(lam))), 0)
    is_untame = not block.is_plain and not is_tame(changes, block.settings)
    fades, subtracts, lane = changes.keeps is not None, block.settings.window is not None, -1
    faded_towards = np.diag(ridge) if fades else 0
    for state, own in zip(states.tolist(), block.lane_of_state[states].tolist(), strict=True):
        if own != lane:
            lane, done, anchor = own, block.starts[own], (block.exact_anchors if splits > 1 else block.anchors)[own]
            gram: Any = anchor.lifted(Pairs()) if splits else anchor.floats
            sizes, longest, steps = _diagonal(gram), 1, 1
            at_anchor = np.inf if is_untame or (fades and sizes.max() > 2.0**360) else anchor.eta
        while done < state:
            part = slice(done + 1, min(done + _ROWS_IN_A_SUM, state) + 1)
            some, done = changes[part], part.stop - 1
            gram = applied(gram, exact[part], lam, splits) if splits else some.roughly_applied(gram, faded_towards)
            longest, steps = max(longest, len(some) + 8), steps + (3 * len(some) + 4 if fades else 1)
            # What has left the window still rounded the sums.
            sizes = sizes + abs(some.factors("weights")) @ some.rows**2 if subtracts else _diagonal(gram)
        eta = at_anchor + (gram_error(splits, longest) if splits else 0) + gamma(longest + steps, unit)
        yield gram, eta * (sizes + ridge if fades else sizes)


def _diagonal(gram: Pair | FloatArray) -> FloatArray:
    return (gram.hi if isinstance(gram, Pair) else gram).diagonal()


def rough_grams(block: Block, states: Indices) -> FloatArray:
    """Return the matrices of `rounded_grams` in floats, with the state first, by the quicker way and with no bound."""
    if 16 * len(states) > len(block.rows) > 64 * len(block.anchors):
        return np.concatenate([np.moveaxis(gram, -1, 0) for _, gram in rounded_grams(Floats(), block, states)])
    return np.array([gram for gram, _ in grams_at(block, states)])


def rough_b(block: Block) -> FloatArray:
    """Return b (states, d) in floats, which takes no matrix."""
    rows, firsts = nearest_floats(block.rows), [anchor.floats[:-1, -1].copy() for anchor in block.anchors]
    return block.lane_sums(block.weighted(rows[:, :-1] * rows[:, -1:]), firsts)


def enclosed_b(block: Block) -> Interval:
    """(B) Enclose b (d, states), each entry to within a share of its own terms' magnitudes."""
    b, anchors = rough_b(block), block.anchors
    mass = block.lane_sums(b_magnitudes(block.leading), [anchor.mass for anchor in anchors])
    share = gamma(4 * len(b) + 8192, Floats.unit) + max(anchor.eta for anchor in anchors)
    if not (np.isfinite(share) and is_tame(block.leading, block.settings, mass[block.starts[:-1]])):
        return Interval.unknown(b.T.shape)
    return Interval.around(b.T, SAFETY * share * (mass.T + (UNDERFLOW if block.is_long else 0)))
