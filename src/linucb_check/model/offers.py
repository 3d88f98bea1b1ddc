"""What was offered: the actions' norms and true means, enclosed in floats. These need no elimination."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, Floats, gamma, in_range, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.trace.batch import ActionSet, Batch, Flags, Indices, Logged, Numbers
from linucb_check.trace.settings import Settings

_CELLS = 1 << 19  # actions in a batch, once vertices are listed
_CACHED_CELLS = 1 << 16
_UNEVEN = 200  # times the means, above which ‖a‖·‖θ*‖ is too rough a bound on their terms


def is_short(numbers: Numbers) -> bool:
    """Whether all are multiples of 2⁻⁸ below 2¹⁰, such as counts and indicators. Their dot products are exact."""

    def short(x: FloatArray) -> bool:
        return bool(abs(x).max() < 1024 and (np.rint(x * 256) == x * 256).all())

    step = max(1, _CACHED_CELLS // max(1, numbers[:1].size))
    parts = itertools.chain([numbers[:1]], (numbers[first : first + step] for first in range(0, len(numbers), step)))
    return numbers.dtype.kind == "f" and all(map(short, parts))


class Offers:
    """Arrays are (K, rounds). Where a number is out of range the enclosure is unbounded."""

    def __init__(self, batch: Batch, settings: Settings) -> None:
        self._batch, self._star = batch, settings.theta_star
        self._shape = batch.actions.shape[1::-1]
        self._actions = batch.actions[:1] if batch.actions.strides[0] == 0 else batch.actions

    @cached_property
    def floats(self) -> Numbers:
        """(rounds, K, d), or (1, K, d) for a fixed set. They stay float32 if they are, so widen what is taken."""
        return nearest_floats(self._actions) if self._actions.dtype == object else self._actions

    def _by_parts(self, actions: Numbers, reduce: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Reduce each action in float64, and return (K, rounds). A part that is widened stays in the cache."""
        step = len(actions) if actions.dtype == np.float64 else max(1, _CACHED_CELLS // actions[0].size)
        parts = [reduce(nearest_floats(actions[first : first + step])) for first in range(0, len(actions), step)]
        return np.concatenate([part.T for part in parts], axis=1, out=np.empty(actions.shape[1::-1]))

    @cached_property
    def short(self) -> bool:
        return is_short(self._actions[:, :1] if self._actions.strides[1] == 0 else self._actions)

    @cached_property
    def _squares(self) -> FloatArray:
        distinct = self.floats[:, :1] if self.floats.strides[1] == 0 else self.floats
        return self._by_parts(
            distinct, lambda a: np.vecdot(a, a) if a.shape[2] > 32 else np.einsum("nkd,nkd->nk", a, a)
        )

    @cached_property
    def covered(self) -> Flags:
        """The rounds whose actions all lie in the range of the float bounds."""
        covered = in_range(self._actions.swapaxes(0, 1)[: len(self._squares)], self._squares).all(axis=0)
        return np.broadcast_to(covered, self._shape[1:])

    @cached_property
    def zero(self) -> Flags | None:
        """Which actions are zero. None when there is none."""
        if self._squares.all():
            return None
        return np.broadcast_to(~(self._actions != 0).any(axis=-1).T, self._shape)

    @cached_property
    def rivals(self) -> Flags | None:
        """Which actions were on offer, and are not padding. None when all are."""
        count, available = self._batch.count, self._batch.available
        if count.min() == self._shape[0]:
            return None if available is None else available.T
        return (np.arange(self._shape[0])[:, None] < count) & (True if available is None else available.T)

    def rivals_without_copies(self, rounds: Indices, suspects: Flags) -> Flags:
        """`rivals` in those rounds, less the suspects that are copies of the played vector."""
        rivals = np.ones(suspects.shape, bool) if self.rivals is None else self.rivals[:, rounds]
        k, places = np.nonzero(suspects & rivals)
        actions, t = self._batch.actions, rounds[places]
        rivals[k, places] = (actions[t, k] != actions[t, self._batch.chosen[t]]).any(axis=-1)
        return rivals

    def largest_squared_norm(self) -> Interval:
        available = self._batch.available
        largest = (self._squares if available is None else np.where(available.T, self._squares, 0)).max(axis=0)
        error = 0 if self.short else gamma(self.floats.shape[-1] + 5, Floats.unit)
        return self._bounded(largest * (1 - error), largest * (1 + error), self._shape[1:], self.covered)

    @cached_property
    def means(self) -> Interval:
        assert self._star is not None
        star = nearest_floats(self._star)
        star_squares = (star * star).sum(axis=1)
        means = self._by_parts(self.floats, lambda a: _times(a, star))
        share = 0 if is_short(self._star) and self.short else gamma(star.shape[1] + 4, Floats.unit)
        error = np.sqrt(self._squares) * (share * np.sqrt(star_squares)[:, None])
        if error.sum() > _UNEVEN * share * abs(means).sum():
            error = share * self._by_parts(self.floats, lambda a: _times(abs(a), abs(star))) + 2.0**-100 * error
        covered = self.covered & in_range(self._star, star_squares).all()
        return self._bounded(means - error, means + error, self._shape, covered)

    @staticmethod
    def _bounded(lo: FloatArray, hi: FloatArray, shape: tuple[int, ...], covered: Flags) -> Interval:
        if lo.shape == shape and covered.all():
            return Interval(lo, hi)
        return Interval(lo, hi).where(np.broadcast_to(covered, shape), Interval.unknown(()))


def _times(actions: FloatArray, star: FloatArray) -> FloatArray:
    """Return ⟨θ*, a⟩ (rounds, K), for one θ* or one for each arm."""
    if len(star) == 1:
        return (actions.reshape(-1, star.size) @ star[0]).reshape(len(actions), -1)
    found: FloatArray = np.einsum("nkd,kd->nk", actions, star)
    return found


@lru_cache(maxsize=16)
def vertices(action_set: ActionSet | None) -> Numbers | None:
    if action_set is None or action_set.kind in ("ball", "ellipsoid"):
        return None
    if action_set.kind == "polytope":
        return action_set.data
    return np.array(list(itertools.product(*action_set.data.T)), dtype=action_set.data.dtype)


def _vertex_count(action_set: ActionSet | None) -> int:
    corners = vertices(action_set)
    return 0 if corners is None else len(corners)


def with_vertices(batch: Batch) -> Iterator[Batch]:
    """List the vertices of each box and polytope after the played action.

    Scores, norms and ±means are convex, so over such a set each is largest at a vertex.
    """
    if batch.sets is None:
        yield batch
        return
    counts = np.array([_vertex_count(action_set) for action_set in batch.sets])
    width = max(batch.actions.shape[1], 1 + counts.max())
    step = max(1, _CELLS // width)
    for first in range(0, len(batch), step):
        part = batch.part(first, first + step)
        sets = batch.sets[first : first + step]
        corners = {t: listed for t, action_set in enumerate(sets) if (listed := vertices(action_set)) is not None}
        kind = np.result_type(batch.actions.dtype, *{listed.dtype for listed in corners.values()})
        actions = _padded(part.actions, width).astype(kind, copy=False)
        for t, listed in corners.items():
            actions[t, 1 : 1 + len(listed)] = listed
        if scores := part.logged.get("scores"):
            part.logged["scores"] = Logged(scores.present, _padded(scores.values, width))
        yield replace(
            part,
            actions=actions,
            count=part.count + counts[first : first + step],
            offered=part.offered | np.array([action_set is not None for action_set in sets]),
            available=None if part.available is None else _padded(part.available, width),
        )


def _padded(columns: Numbers, width: int) -> Numbers:
    return np.concatenate([columns, np.repeat(columns[:, :1], width - columns.shape[1], axis=1)], axis=1)
