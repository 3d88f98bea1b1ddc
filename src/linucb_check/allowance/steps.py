"""A logged V or b beside the one that its arm logged before.

Adding one update rounds far less than adding them all, so a lost update shows here when the sum would hide it.
"""

from dataclasses import dataclass

import numpy as np

from linucb_check.allowance.rule import CAP, EPSILON, FLOOR, MARGIN, known, printing_errors
from linucb_check.allowance.sizes import Sizes
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.model.block import Block
from linucb_check.model.prefix_sums import rough_b, rough_grams
from linucb_check.trace.batch import Flags, Indices, Logged

_OUR_ROUNDING = 2.0**-39  # more than `rough_grams` can lose, as a share of an entry's size


@dataclass(frozen=True)
class _Entry:
    """What an arm logged last."""

    error: FloatArray
    blur: FloatArray
    changes: float
    log_kept: float
    sizes: FloatArray  # V's diagonal, or Σ|X||A|
    ever: FloatArray  # the same with all that has left a window


class Steps:
    """In the rounds `judged`, the logged value must be within `allowed` of `expected`, which end in the log's rows."""

    def __init__(self, name: str, block: Block, sizes: Sizes, previous: "Steps | None") -> None:
        self._name, self._block, self._state_sizes = name, block, sizes
        self._last: dict[int, _Entry] = {} if previous is None else dict(previous._last)
        self.judged: Flags = np.zeros(block.size, bool)
        if (log := block.batch.logged.get(name)) is not None:
            with np.errstate(all="ignore"):
                self._last = self._last or self._first_entries()
                self._follow(np.flatnonzero(log.present), log)

    def _first_entries(self) -> dict[int, _Entry]:
        """A declared first state is as good as a logged one."""
        block, settings = self._block, self._block.settings
        if settings.initial_V is None and settings.initial_b is None:
            return {}
        nothing = np.zeros((block.d,) * (2 if self._name == "V" else 1))
        sizes = self._state_sizes.of_first_state(self._name)
        return {arm: _Entry(nothing, nothing, 0, 0, own, own) for arm, own in enumerate(sizes)}

    def _sizes(self, states: Indices, sizes: Sizes) -> FloatArray:
        return (sizes.V_diagonal(states) if self._name == "V" else sizes.mass[:, states]).T

    def _follow(self, rounds: Indices, log: Logged) -> None:
        block, is_V, dtype = self._block, self._name == "V", self._block.settings.dtype
        rounds = rounds[np.argsort(block.lane[rounds], kind="stable")]
        arms, states = block.lane[rounds], block.held_after[rounds]
        sizes, log_kept = self._sizes(states, self._state_sizes), self._state_sizes.log_kept[states]
        ever = self._sizes(states, self._state_sizes.ever)
        firsts = np.flatnonzero(np.diff(arms, prepend=-1))
        lasts = np.append(firsts[1:], len(arms)) - 1
        brought = {first: self._last[arm] for first in firsts.tolist() if (arm := int(arms[first])) in self._last}

        def before(own: FloatArray, field: str, places: Indices) -> FloatArray:
            """`own` has a row for each of `places`. An arm's first entry looks back to an earlier block."""
            shifted = np.roll(own, 1, axis=0)
            for first, entry in brought.items():
                shifted[places == first] = getattr(entry, field)
            return shifted

        every, changes = np.arange(len(rounds)), block.changes_so_far[states].astype(float)
        count, kept = (
            changes - before(changes, "changes", every),
            np.exp(log_kept - before(log_kept, "log_kept", every)),
        )
        # Code that refits from its history rounds afresh each time, so half of an update is allowed.
        added = 1 - kept[:, None] * before(sizes, "sizes", every) / sizes
        half = np.fmax.reduce(added, axis=1, initial=0) / (2 * np.maximum(count, 1))
        epsilon, most = EPSILON[dtype] or EPSILON["float64"], CAP
        if block.settings.window is not None:  # what leaves hides what is added, and has rounded the sums on its way
            half = 1 / (4 * np.maximum(block.updates_held[states], 1))
        elif block.settings.printed_digits is None:
            most = np.clip(MARGIN * epsilon * changes, FLOOR[dtype], CAP)
        shares = np.maximum(half, epsilon * (8 + count / 2)) + _OUR_ROUNDING
        # Elsewhere the two values' own checks, whose tolerance is at `most` that, imply this one.
        telling = shares < 2 * most
        telling[[first for first in firsts.tolist() if first not in brought]] = False

        places = np.unique(np.r_[np.flatnonzero(telling), np.flatnonzero(telling[1:]), lasts])
        distinct, where = np.unique(states[places], return_inverse=True)
        true = (rough_grams(block, distinct)[:, :-1, :-1] if is_V else rough_b(block)[distinct])[where]
        logged = nearest_floats(log.at(rounds[places]))
        error, blur = logged - true, printing_errors(logged, block.settings.printed_digits)

        def of_entries(sizes: FloatArray) -> FloatArray:
            roots = np.sqrt(sizes[places])
            return roots[:, :, None] * roots[:, None] if is_V else sizes[places]

        size = of_entries(sizes)
        allowed = (size.T * shares[places]).T + blur + before(blur, "blur", places)
        if block.settings.window is not None:
            passed = before(sizes, "sizes", every) + (ever - before(ever, "ever", every)).clip(0)
            allowed += ((of_entries(passed) + abs(logged)).T * (epsilon * (8 + count / 2))[places]).T
            allowed += of_entries(ever) * _OUR_ROUNDING
        if block.settings.printed_digits is not None:
            allowed += (size.T * (20 * 10.0**-block.settings.printed_digits * count / changes)[places]).T
        expected = true + (before(error, "error", places).T * kept[places]).T
        usable = telling[places] & np.isfinite(expected + error + allowed).reshape(len(places), -1).all(axis=1)
        if usable.any():
            self.judged[rounds[places[usable]]] = True
            self.expected, self.allowed, self.size = np.zeros((3, *true.shape[1:], len(log.values)))
            for by_round, found in ((self.expected, expected), (self.allowed, allowed), (self.size, size)):
                by_round[..., log.rows(rounds[places[usable]])] = np.moveaxis(known(found[usable]), 0, -1)
        for last, place in zip(lasts, np.searchsorted(places, lasts), strict=True):
            self._last[int(arms[last])] = _Entry(
                error[place].copy(), blur[place].copy(), changes[last], log_kept[last], sizes[last], ever[last]
            )
