"""Tell rounding that has built up from a fault, by holding a log's errors against those of sound methods."""

from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linucb_check.allowance.replay import METHODS, Replay
from linucb_check.allowance.rule import CAP, EPSILON, FLOOR
from linucb_check.arithmetic.comparison import middle
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.checks import scores
from linucb_check.checks.logged_values import FIELDS
from linucb_check.checks.quantities import Quantities
from linucb_check.diagnosis.case import Case
from linucb_check.engine.choices import sound_misses
from linucb_check.engine.deciding import BlockAudit

_FURTHER = 10  # rounds past the first wrong one: two programs do not have their worst errors in the same round
_MOST, _LEAST = 16, 1 / 64  # a log's error, as a multiple of that of a method that it is like
_MOST_SHORTFALL = 1.25  # likewise. It is seldom as large as the errors of the two scores that meet in it
_GROSS = 0.1  # an error this large looks like any other fault
_IN_MEMORY = 20_000  # rounds


class _Errors(NamedTuple):
    """Of one check, as shares of the sizes. Arrays end in the axis of the rounds in which it was judged."""

    rounds: FloatArray
    logged: FloatArray
    sound: FloatArray  # (methods, rounds)
    amplified: FloatArray  # what the discounts have made of one rounding of the first W
    asymmetry: FloatArray  # of a logged W


def _largest(shares: FloatArray) -> FloatArray:
    return np.fmax.reduce(shares.reshape(-1, shares.shape[-1]), initial=0)


def _sound_shares(q: Quantities, replay: Replay, name: str, size: FloatArray) -> FloatArray:
    states = q.block.held_after[q.rounds]
    if name in ("choice", "scores"):
        rough = scores.RoughScores(q)
        return rough.rounding(1, replay) / rough.sizes()
    if name in ("b", "theta"):
        return (replay.b_error if name == "b" else replay.theta_error)(states, 1) / size
    if name in ("det", "logdet"):
        return replay.logdet_error(states, 1) / size
    if name in ("V", "W"):
        return replay.V_share(states, 1) if name == "V" else replay.error("W", states, 1)
    return replay.radius_share(q.rounds, 1)


class Drift:
    """The errors of a failed run's first violated check, up to well past its first failure."""

    def __init__(self, case: Case) -> None:
        self._case, self._dtype = case, case.trace.settings.dtype
        self._id, self._first = min(case.failures.items(), key=lambda failure: failure[1])
        self._parts, self._sound_misses, self._name = list[_Errors](), np.zeros(len(METHODS)), "choice"

    def _observe(self, audit: BlockAudit) -> None:
        if (outcome := audit.outcomes.get(self._id)) is None:
            return
        claim, found = next(iter(outcome.comparisons.items()))
        q = audit.q if found.rounds is None else Quantities(audit.facts, audit.q.source, audit.q.history, found.rounds)
        sizes, states, asymmetry = audit.facts.sizes, audit.block.held_after[q.rounds], np.zeros(len(q.index))
        if self._id == "choice":
            size = scores.rough_played_size(q, middle(q.held_radius))
            errors = q.held_shortfall.bounds().lo / size
            self._sound_misses += sound_misses(audit)
        else:
            assert found.size is not None
            self._name, size = FIELDS[claim.evaluate], found.size.bounds().hi + np.zeros(len(q.index))
            errors = middle(found.left) / size
        if self._name == "W":
            W = nearest_floats(q.logged("W")[0])
            asymmetry = _largest(abs(W - W.swapaxes(0, 1)) / size)
        replays = map(audit.facts.replay.of_method, range(len(METHODS)))
        sound = np.array([_largest(_sound_shares(q, replay, self._name, size)) for replay in replays])
        shrunk = (sizes.V_diagonal(states) / sizes.of_first_state("V")[audit.block.lane[q.rounds]].T).max(axis=0)
        amplified = EPSILON[self._dtype] * shrunk / np.exp(sizes.log_kept[states])
        columns = q.index + audit.block.start + 1.0, _largest(errors), sound, amplified, asymmetry
        self._parts.append(_Errors(*(column[..., outcome.judged[q.rounds]] for column in columns)))

    @cached_property
    def _errors(self) -> _Errors:
        trace, stop = self._case.trace, 3 * self._first + 100
        self._case.audited(trace.head(stop) if stop < _IN_MEMORY else trace, self._observe)
        return _Errors(*(np.concatenate(columns, axis=-1) for columns in zip(*self._parts, strict=True)))

    @property
    def _first_error(self) -> float:
        failure = self._case.checks[self._id].failure
        return failure["gap"] / failure["size"] if failure.get("size") and "gap" in failure else np.inf

    @property
    def _subject(self) -> str:
        return "a choice falls short" if self._id == "choice" else f"the logged `{self._name}` is off"

    def like_a_sound_method(self) -> str | None:
        """Before the first failure and around it the errors are like one method's, and later they are no worse."""
        case, first, error = self._case, self._first, self._first_error
        # Well below the cap, an error that is like a sound method's is no violation, unless `rtol` makes it one.
        if self._dtype == "exact" or not (CAP / 10 if case.rtol is None else 0) < error < np.inf:
            return None
        found, least = self._errors, FLOOR[self._dtype] if case.rtol is None else 0
        before, near = (first / 2 <= found.rounds) & (found.rounds < first), abs(found.rounds - first) <= _FURTHER
        spans = [span for span in (near, before, found.rounds <= 3 * first + _FURTHER) if span.any()]
        logged, sound = (
            np.array([x[..., span].max(axis=-1, initial=least) for span in spans]) for x in (found.logged, found.sound)
        )
        ratios = np.minimum(logged, 1)[:, None] / sound
        is_like = (ratios <= (_MOST_SHORTFALL if self._id == "choice" else _MOST)).all(axis=0) & (ratios[0] >= _LEAST)
        if self._id == "choice":  # which shows an error only in a near tie
            misses = np.count_nonzero(found.logged > FLOOR[self._dtype] / 100)
            is_like &= abs(np.log((misses + 5) / (self._sound_misses + 5))) <= np.log(3)
        elif before.any() and first > 4 * case.trace.features:  # once V has filled, rounding creeps
            is_like &= ratios[1] >= (ratios[0] / 4 if case.trace.settings.window is None else _LEAST)
        if not is_like.any() or (error > _GROSS and not before.any()):
            return None
        method = int(np.argmin(np.where(is_like, abs(np.log(ratios[0])), np.inf)))
        how = "running sums" if self._name in ("V", "b") else METHODS[method]
        return (
            f"Rounding in {self._dtype} has built up: in round {first:,} {self._subject} by {error:.1e} of its size, "
            f"and a sound {self._dtype} replay by {how} errs by {sound[0, method]:.1e} there"
        )

    def lost_symmetry(self) -> str | None:
        """Each division of W by the discount amplifies its asymmetry, so the errors grow as the discounts' inverse."""
        if not self._case.trace.settings.discount_lam or self._id in ("logged_V", "logged_b") or self._dtype == "exact":
            return None
        found = self._errors
        at = int(np.searchsorted(found.rounds, self._first))
        error, amplified = found.logged[at], found.amplified[at]
        decades = np.floor(np.log10(found.amplified / amplified))
        if self._id == "choice":
            rates = [np.mean(found.logged[span] > 0) for span in (decades == 0, decades > 0) if span.any()]
            is_like = 1e-3 < amplified < 30 and len(rates) == 2 and rates[1] > max(2 * rates[0], 0.1)
        else:
            peaks = [found.logged[decades == k].max(initial=0) for k in range(-2, 2) if k < decades.max()]
            steps = [after / peak for peak, after in pairwise(peaks) if 0 < peak < _GROSS / 10]
            grows = bool(steps) and all(2 <= step <= 100 for step in steps[1:] or steps) and 30 * peaks[1] >= error
            is_like = 1e-5 * min(amplified, 1) < error < 100 * amplified and (grows or found.asymmetry[at] > error / 30)
        if not is_like:
            return None
        return (
            f"Rounding in {self._dtype} has built up: in round {self._first:,} {self._subject} by {error:.1e} of its "
            "size, and the errors grow as those of a W that has lost its symmetry. Each division by the discount "
            f"amplifies that, here from one rounding to {amplified:.0e}. Set W to (W + Wᵀ)/2 after each update"
        )
