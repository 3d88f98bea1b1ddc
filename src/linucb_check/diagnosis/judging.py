"""How far a variant's replay is from the log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from linucb_check.allowance.estimates import LARGE, MARGIN, RoundingEstimate
from linucb_check.allowance.rule import (
    CAP,
    EPSILON,
    Tolerance,
    coefficient_size,
    matrix_size,
    printing_errors,
    radius_share,
    score_size,
)
from linucb_check.arithmetic.floats import FloatArray, as_num
from linucb_check.diagnosis.evidence import MATRICES, Excerpt, Probes
from linucb_check.diagnosis.models import Models, Outlook
from linucb_check.diagnosis.rerun import STATE, Rerun, rerun
from linucb_check.diagnosis.systems import at_once
from linucb_check.diagnosis.variant import Variant
from linucb_check.model.radius import surprise
from linucb_check.trace.batch import Flags, Indices

_Later = Callable[[], FloatArray]
_Field = tuple[FloatArray, _Later, FloatArray]  # a field's residual, what is allowed, and the sizes
_Rounding = Callable[[float, Flags], FloatArray]  # of an epsilon, in at least the flagged rounds
_FAR_PAST_THE_FLOOR = 1e4  # with many features, a larger error is not worth holding against the rounding
_MOST_WORK = 100 * 768**3  # of the replays of an excerpt, where an inverse costs d³


@dataclass(frozen=True)
class Fit:
    """By field and probed round. A round in which the field was not logged has no error.

    Of more matrices than are worked on at once, each has only its worst entry here.
    """

    residual: dict[str, FloatArray]  # (m, entries): logged − replayed, as a share of the entry's size
    size: dict[str, FloatArray]
    gaps: FloatArray  # (m, K): how far each action is from the best, likewise
    played: Indices
    allowances: dict[str, _Later]  # they are costly, and most replays are plainly wrong

    @cached_property
    def _leeway(self) -> dict[str, FloatArray]:
        found = {name: np.zeros((len(self.gaps), 1)) for name in [*self.residual, "choice"]}
        with suppress(np.linalg.LinAlgError):
            found |= {name: allowance() for name, allowance in self.allowances.items()}
        return found

    @cached_property
    def allowed(self) -> dict[str, FloatArray]:
        """Shaped to go with `residual`."""
        of_gaps = np.broadcast_to(self._leeway["choice"], self.gaps.shape)
        return self._leeway | {"choice": np.take_along_axis(of_gaps, self.played[:, None], axis=1)}

    @property
    def best(self) -> Flags:
        """The actions that the variant might have played."""
        return self.gaps <= self._leeway["choice"]

    def most(self, name: str) -> FloatArray:
        """Return the largest share that is allowed in each round."""
        return self.allowed[name].max(axis=1)

    @cached_property
    def error(self) -> dict[str, FloatArray]:
        return {name: np.abs(residual).max(axis=1) for name, residual in self.residual.items()}

    @cached_property
    def wrong(self) -> dict[str, Flags]:
        return {
            name: ~np.asarray(np.all(abs(part) <= self.allowed[name], axis=1)) for name, part in self.residual.items()
        }

    @property
    def wrong_rounds(self) -> Flags:
        return np.any(list(self.wrong.values()), axis=0)


@dataclass(frozen=True)
class Judge:
    """Compares replays of one excerpt, under one tolerance."""

    excerpt: Excerpt
    rtol: float | None = None
    digits: int | None = None  # with which the log was printed

    @property
    def is_spent(self) -> bool:
        """Whether a large model has had all the replays that it can afford."""
        return sum(self.excerpt.work) > _MOST_WORK

    def replay(self, variant: Variant, probes: Probes) -> Rerun:
        return rerun(variant, self.excerpt, probes)

    def passes(self, variant: Variant, probes: Probes, rival: Fit | None = None) -> bool:
        """Given a `rival` that is wrong on these probes, the variant must also halve its errors."""
        fit, cap = self.compare(variant, probes), max(CAP, self.rtol or 0)
        if self.digits is None and any((error > cap).any() for error in fit.error.values()):
            return False
        if rival and any(
            (rival.wrong[name] & (error > np.fmax(rival.error[name] / 2, rival.most(name)))).any()
            for name, error in fit.error.items()
        ):
            return False
        return not fit.wrong_rounds.any()

    def compare(self, variant: Variant, probes: Probes) -> Fit:
        found: dict[str, _Field] = {}
        rows, played = np.arange(len(probes.rows)), self.excerpt.chosen[probes.rows]
        gaps = np.zeros((len(rows), self.excerpt.actions.shape[1]))
        with suppress(np.linalg.LinAlgError):
            replay = self.replay(variant, probes)
            if probes.logged.keys() & STATE:
                found |= self._state(variant, replay, probes)
            if replay.outlook:
                found |= self._offer(variant, replay.outlook, probes)
                gaps, allowed, size = found["choice"]
                found["choice"] = gaps[rows, played, None], allowed, size
        residuals, sizes = {}, {}
        for name, logged in probes.logged.items():
            if name in found:
                residual, _, sizes[name] = found[name]
            else:
                residual, sizes[name] = np.full((len(rows), 1), np.inf), np.zeros((len(rows), 1))
            residuals[name] = np.where(logged.present[:, None], np.where(np.isnan(residual), np.inf, residual), 0)
        return Fit(residuals, sizes, gaps, played, {name: allowed for name, (_, allowed, _) in found.items()})

    def _allowed(self, variant: Variant, residual: FloatArray, errors: FloatArray, rounding: _Rounding) -> FloatArray:
        """The audit's rule. `rounding` is costly, and most rounds' `errors` are plainly right or plainly wrong."""
        tolerance = Tolerance.of(variant.dtype, self.rtol and max(self.rtol, 1e-13))
        unclear = np.asarray(((abs(residual) > tolerance.floor) & (abs(residual) <= 1e3 * tolerance.cap)).any(axis=1))
        if self.digits is None and self.excerpt.actions.shape[2] > 4 * LARGE:
            unclear &= (errors > tolerance.floor) & (errors <= min(_FAR_PAST_THE_FLOOR * tolerance.floor, CAP))
        if tolerance.is_fixed or not unclear.any():
            return np.full((len(residual), 1), max(tolerance.floor, 1e-13))
        epsilon = EPSILON[variant.dtype] + (0 if self.digits is None else 10.0**-self.digits)
        return tolerance.share(rounding(epsilon, unclear)).reshape(len(residual), -1)

    def _field(
        self,
        variant: Variant,
        logged: FloatArray,
        replayed: FloatArray,
        size: FloatArray,
        rounding: _Rounding,
        present: Flags,
    ) -> _Field:
        """Where the replay overflows, any value that is not finite agrees with it."""
        size = np.where(np.isfinite(size) & (size > 0), size, 1e-300)
        difference = np.where(np.isinf(replayed) & ~np.isfinite(logged), 0, logged - replayed)
        residual = (difference / size).reshape(len(logged), -1)

        def allowed() -> FloatArray:
            errors = abs(residual).max(axis=1) * present
            share = self._allowed(variant, residual, errors, lambda epsilon, needed: rounding(epsilon, needed) / size)
            if self.digits is None or self.rtol is not None:
                return share
            return share + (printing_errors(logged, self.digits) / size).reshape(residual.shape)

        return residual, allowed, size.reshape(len(logged), -1)

    def _state(self, variant: Variant, replay: Rerun, probes: Probes) -> dict[str, _Field]:
        models, found, width = replay.models, {}, replay.models.b.shape[1]

        def of_rounds(name: str, rounds: Any) -> _Field:
            log, after, part = probes.logged[name], replay.after[rounds], probes.features
            logged, replayed = log.values[rounds], variant.state(name, models, after, replay.fresh[rounds], part)
            if name == "det":  # a finite `logdet` past the range shows that nothing overflowed
                logged = np.where(np.isinf(replayed), variant.in_range(logged), logged)
            if name in MATRICES and part is not None:
                logged = logged[:, part[:, None], part]
            size = _size(name, replayed, models, after)
            rounding = partial(_rounding, name, models, after, size, part)
            return self._field(variant, logged, replayed, size, rounding, log.present[rounds])

        for name in probes.logged.keys() & STATE:
            log = probes.logged[name]
            if log.values.shape[1:2] not in ((), (width,)):  # the variant has another intercept
                continue
            if name in MATRICES and probes.features is None and len(probes.rows) > at_once(width):
                found[name] = _worst_entries(partial(of_rounds, name), log.present, at_once(width))
            else:
                found[name] = of_rounds(name, slice(None))
        return found

    def _offer(self, variant: Variant, outlook: Outlook, probes: Probes) -> dict[str, _Field]:
        """Under `choice` stands how far each action is from the best."""
        models, index, offered = outlook.models, outlook.index, self.excerpt.offered(probes.rows)
        radius, shown = variant.radii(outlook, self.excerpt.radius[probes.rows])
        if probes.arms is not None:
            offered &= np.isin(np.arange(offered.shape[1]), probes.arms)

        def of_radius(epsilon: float, needed: Flags) -> FloatArray:
            if variant.rule not in ("theorem", "formula"):
                return np.zeros(len(index))
            needed = needed.repeat(index.shape[1])
            errors = models.rounding(epsilon, index.ravel(), needed, lambda estimate, at, _: estimate.logdet_error[at])
            return radius_share(epsilon, surprise(variant.delta), errors.reshape(index.shape).sum(axis=1))

        def of_scores(epsilon: float, needed: Flags, arms: Flags = offered) -> FloatArray:
            u, in_estimate, in_width = outlook.rounding(epsilon, needed[:, None] & arms)
            return in_estimate + abs(radius[:, None]) * (in_width + of_radius(epsilon, needed)[:, None] * np.sqrt(u))

        def of_shown(size: FloatArray, epsilon: float, needed: Flags) -> FloatArray:
            return 2 * of_radius(epsilon, needed) * size

        found = {
            name: self._field(variant, log.values, true, abs(true), partial(of_shown, abs(true)), log.present)
            for name, true in shown.items()
            if (log := probes.logged.get(name))
        }
        scores, known = variant.scores(outlook, radius)
        known, norms = known & offered, models.reward_norm[index]
        parts = as_num(outlook.mean), as_num(np.sqrt(abs(outlook.variance))), abs(radius[:, None])
        size = np.asarray(score_size(*parts, norms, norms / np.sqrt(np.maximum(models.updates[index], 1))))
        size = np.where(size > 0, size, size.max(axis=1, keepdims=True, initial=1e-300))
        if log := probes.logged.get("scores"):
            part = np.s_[:, : log.values.shape[1]]
            logged = np.where(known[part], log.values, scores[part])
            found["scores"] = self._field(
                variant, logged, scores[part], size[part], lambda *asked: of_scores(*asked)[part], log.present
            )
        rows = np.arange(len(scores))
        best = rows[:, None], np.where(known, scores, -np.inf).argmax(axis=1)[:, None]
        size = np.where(np.isfinite(size), size + size[best], 2) / 2
        gaps = np.where(known, scores[best] - scores, 0) / size
        gaps[np.isinf(radius), 0] = 0  # among infinite scores argmax takes the first
        played = gaps[rows, self.excerpt.chosen[probes.rows]]

        def of_gaps(epsilon: float, needed: Flags) -> FloatArray:
            errors = of_scores(epsilon, needed, offered & ((gaps == 0) | (gaps == played[:, None])))
            return (errors + errors[best]) / size

        allowed = partial(self._allowed, variant, gaps, played, of_gaps)
        return found | {"choice": (np.where(offered, gaps, np.inf), allowed, size)}


def _worst_entries(of_rounds: Callable[[Indices], _Field], present: Flags, step: int) -> _Field:
    """Compare matrices a few at a time, and keep of each the entry that is furthest beyond its allowance."""
    residual, allowed, size = found = np.ones((3, len(present), 1))
    for rounds in np.split(np.flatnonzero(present), range(step, present.sum(), step)):
        errors, allowance, sizes = of_rounds(rounds)
        shares = np.broadcast_to(allowance(), errors.shape)
        worst = np.argmax(abs(errors) / shares, axis=1, keepdims=True)
        found[:, rounds] = [np.take_along_axis(part, worst, axis=1) for part in (errors, shares, sizes)]
    return residual, lambda: allowed, size


def _size(name: str, true: FloatArray, models: Models, states: Indices) -> FloatArray:
    if name in ("V", "W"):
        return np.moveaxis(np.asarray(matrix_size(as_num(np.moveaxis(true, 0, -1)))), -1, 0)
    if name == "b":
        return np.maximum(abs(true), models.mass[states])
    if name == "theta":
        plain = coefficient_size(models.diagonal, models.squares, models.reward_norm[:, None])
        return np.maximum(abs(true), plain[states])
    return np.ones(len(true))


def _rounding(
    name: str, models: Models, states: Indices, size: FloatArray, part: Indices | None, epsilon: float, needed: Flags
) -> FloatArray:
    def measure(estimate: RoundingEstimate, at: Indices, _: Any) -> FloatArray:
        if name == "V":
            return MARGIN * estimate.summing[at, None, None]
        if name == "W":
            return estimate.W_shares[at] if part is None else estimate.W_shares[at][:, part]
        if name == "b":
            return MARGIN * estimate.b_error[at]
        return estimate.theta_error(at, estimate.mean_factor[at]) if name == "theta" else estimate.logdet_error[at]

    found = models.rounding(epsilon, states, needed, measure)
    return size * found[:, :, None] * found[:, None] if name == "W" else size * found if name == "V" else found
