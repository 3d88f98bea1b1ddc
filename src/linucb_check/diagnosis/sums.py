"""The Gram matrices of the rows [features, 1, reward], without λI. They hold V, b and the number of updates."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.model.changes import Changes
from linucb_check.trace.batch import Indices
from linucb_check.trace.layout import Layout

_KEPT_CELLS = 2**22  # of all lanes' first sums, up to which they are made only once
_SPECTRA_CELLS = 2**23
_SOLVES_IN_A_SPECTRUM = 8  # an eigendecomposition costs about so many factorisations

Spectrum = tuple[FloatArray, FloatArray | None]  # eigenvalues, and eigenvectors unless they are the axes


def model_columns(features: int, intercept: str) -> Indices:
    """Return the entries of a row [features, 1, reward] that a model uses."""
    return np.arange(-(intercept == "first"), features + (intercept == "last")) % (features + 1)


def model_part(gram: FloatArray, intercept: str) -> FloatArray:
    """Return ΣAAᵀ of each Gram matrix, as a view where that is possible."""
    if intercept == "first":
        return np.roll(gram[..., :-1, :-1], 1, axis=(-2, -1))
    end = -1 if intercept == "last" else -2
    return gram[..., :end, :end]


def margins(gram: FloatArray) -> FloatArray:
    """Return the diagonal and the last column of each Gram matrix, which are all that b and the sizes need."""
    return np.stack([gram.diagonal(axis1=-2, axis2=-1), gram[..., -1]], axis=-2)


class Past:
    """Each lane's Gram matrix before an excerpt. Those of a large checkpoint are made when asked for, and not kept."""

    def __init__(self, lanes: int, first: Callable[[int], FloatArray]) -> None:
        self._lanes, self._first, self._sums = lanes, first, dict[int, FloatArray]()
        self._margins: dict[int, FloatArray] = {}
        self._empty: set[int] = set()  # of the lanes that have margins
        self._spectra: dict[tuple[int, str], Spectrum] = {}
        self._asked: Counter[tuple[int, str]] = Counter()

    @staticmethod
    def declared(layout: Layout, features: int) -> "Past":
        """Return the state before round 1."""
        return Past(layout.settings.lanes, partial(_first_sums, layout, features))

    def __len__(self) -> int:
        return self._lanes

    def __getitem__(self, lane: int) -> FloatArray:
        gram = self._sums[lane] if lane in self._sums else self._first(lane)
        if self._lanes * gram.size <= _KEPT_CELLS:
            self._sums[lane] = gram
        return gram

    def add(self, lane: int, changes: Changes) -> None:
        """Take in earlier rounds. No replay may have used this past yet."""
        self._sums[lane] = changes.roughly_applied(self[lane])

    @cached_property
    def pooled(self) -> "Past":
        """One lane that has learned what all of these have."""
        total = np.array(self[0])
        for lane in range(1, len(self)):
            total += self[lane]
        return Past(1, lambda _: total)

    def margins(self, lane: int) -> FloatArray:
        if lane not in self._margins:
            self._margins[lane] = margins(gram := self[lane])
            self._empty |= set() if gram.any() else {lane}
        return self._margins[lane]

    def any(self) -> bool:
        """Tell whether any lane has learned anything."""
        return any(self.margins(lane).any() for lane in range(len(self)))

    def spectrum(self, lane: int, intercept: str, axes_only: bool) -> Spectrum | None:
        """Return that of ΣAAᵀ, once it has been asked for often enough to repay its cost, and if there is room."""
        size, key = len(model_columns(self.margins(lane).shape[1] - 2, intercept)), (lane, intercept)
        if lane in self._empty:
            return np.zeros(size), None
        if axes_only:
            return None
        self._asked[key] += 1
        if self._asked[key] == _SOLVES_IN_A_SPECTRUM and (len(self._spectra) + 1) * size**2 <= _SPECTRA_CELLS:
            self._spectra[key] = np.linalg.eigh(model_part(self[lane], intercept))
        return self._spectra.get(key)


def _first_sums(layout: Layout, features: int, lane: int) -> FloatArray:
    settings, energies, shape = layout.settings, layout.first_energies, (features + 2, features + 2)
    if not energies:
        return np.broadcast_to(0.0, shape)
    sums, used = np.zeros(shape), model_columns(features, settings.intercept)
    if (V := settings.initial_V) is not None:
        own = nearest_floats(V[lane % len(V)])
        own = np.roll(own, -1, axis=(0, 1)) if settings.intercept == "first" else own
        sums[: len(own), : len(own)] = (own + own.T) / 2
        sums[used, used] -= float(settings.lam_or_one)
    if (b := settings.initial_b) is not None:
        sums[used, -1] = sums[-1, used] = nearest_floats(b[lane % len(b)])
    sums[-1, -1] = energies[lane % len(energies)]
    if settings.intercept == "none":  # the column of ones then only counts the updates
        sums[-2, -2] = sums.any()
    return sums


class Sums:
    """The Gram matrices of some states, each held as its lane's past and a range of the changes, sorted by lane."""

    def __init__(
        self, past: Past, changes: Changes, lanes: Indices, begins: Indices, ends: Indices, work: list[int]
    ) -> None:
        """Whoever factorises a state appends the cost to `work`, in units in which an inverse costs d³."""
        self.past, self.lanes, self.work, self._changes = past, lanes, work, changes
        self._ranges = list(zip(lanes.tolist(), begins.tolist(), ends.tolist(), strict=True))
        self._logs = np.append(0, np.log(changes.factors("keeps")).cumsum())
        self.fading = np.exp(self._logs[ends] - self._logs[begins])  # of each state's past
        self._latest: tuple[int, int, FloatArray] | None = None

    def gram(self, state: int) -> FloatArray:
        """Return a state's matrix. It grows from the one last asked for, if that is an earlier one of its lane."""
        lane, begin, end = self._ranges[state]
        if self._latest and self._latest[0] == lane and self._latest[1] <= end:
            _, begin, gram = self._latest
        else:
            gram = self.past[lane]
        self._latest = lane, end, self._changes[begin:end].roughly_applied(gram) if begin < end else gram
        return self._latest[2]

    def stacked(self) -> FloatArray:
        """Return the matrices of all states, to be inverted."""
        grams = np.array([self.gram(state) for state in range(len(self._ranges))])
        self.work.append(len(grams) * grams.shape[1] ** 3)
        return grams

    def added(self, state: int, since: int | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the rows that a state holds beyond its past, and the weight that each has after the discounts."""
        _, begin, end = self._ranges[state]
        part = slice(begin if since is None else since, end)
        weights = np.exp(self._logs[end] - self._logs[1:][part])
        given = self._changes.weights
        return self._changes.rows[part], weights if given is None else weights * given[part]

    def margins(self) -> FloatArray:
        """Return those of all states, at O(d) a change."""
        found: list[FloatArray] = []
        for state, (lane, begin, end) in enumerate(self._ranges):
            follows = state and self._ranges[state - 1][0] == lane
            since, old = (self._ranges[state - 1][2], found[-1]) if follows else (begin, self.past.margins(lane))
            if since < end:
                rows, weights = self.added(state, since)
                new = [weights @ rows**2, (weights * rows[:, -1]) @ rows]
                old = old * np.exp(self._logs[end] - self._logs[since]) + new
            found.append(old)
        return np.array(found)
