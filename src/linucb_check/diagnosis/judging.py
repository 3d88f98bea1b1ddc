"""How far a variant's replay is from the log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from linucb_check.allowance.estimates import LARGE, MARGIN, diagonal, score_errors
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
from linucb_check.diagnosis.evidence import Excerpt, Probes
from linucb_check.diagnosis.rerun import STATE, Rerun, rerun
from linucb_check.diagnosis.variant import Models, Outlook, Variant
from linucb_check.model.radius import surprise
from linucb_check.trace.batch import Flags, Indices

_Later = Callable[[], FloatArray]
_Field = tuple[FloatArray, _Later, FloatArray]  # a field's residual, what is allowed, and the sizes
_FAR_PAST_THE_FLOOR = 1e4  # with many features, a larger error is not worth holding against the rounding
_MOST_WORK = 100 * 768**3  # the cubes of the dimensions of all matrices that a diagnosis inverts


@dataclass(frozen=True)
class Fit:
    """By field and probed round. A round in which the field was not logged has no error."""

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
    work: list[int] = field(default_factory=list)  # of each replay so far

    @property
    def is_spent(self) -> bool:
        """Whether a large model has had all the replays that it can afford."""
        return sum(self.work) > _MOST_WORK

    def replay(self, variant: Variant, probes: Probes) -> Rerun:
        is_new = variant.learning() not in probes.replays
        replay = rerun(variant, self.excerpt, probes)
        if is_new:
            self.work.append(replay.models.V.size * replay.models.V.shape[-1])
        return replay

    def passes(self, variant: Variant, probes: Probes) -> bool:
        fit, most = self.compare(variant, probes), max(CAP, self.rtol or 0)
        if self.digits is None and any((error > most).any() for error in fit.error.values()):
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
                residual, sizes[name] = np.full((len(rows), logged.values[0].size), np.inf), np.zeros((len(rows), 1))
            residuals[name] = np.where(logged.present[:, None], np.where(np.isnan(residual), np.inf, residual), 0)
        return Fit(residuals, sizes, gaps, played, {name: allowed for name, (_, allowed, _) in found.items()})

    def _allowed(self, variant: Variant, residual: FloatArray, rounding: Callable[[float], FloatArray]) -> FloatArray:
        """The audit's rule. `rounding` of an epsilon is costly, and most replays are plainly right or plainly wrong."""
        tolerance = Tolerance.of(variant.dtype, self.rtol and max(self.rtol, 1e-13))
        unclear = (abs(residual) > tolerance.floor) & (abs(residual) <= 1e3 * tolerance.cap)
        if variant.dtype == "float64" and self.digits is None and self.excerpt.actions.shape[2] > 4 * LARGE:
            unclear &= abs(residual).max(axis=1, keepdims=True) <= _FAR_PAST_THE_FLOOR * tolerance.floor
        if tolerance.is_fixed or not unclear.any():
            return np.full((len(residual), 1), max(tolerance.floor, 1e-13))
        epsilon = EPSILON[variant.dtype] + (0 if self.digits is None else 10.0**-self.digits)
        return tolerance.share(rounding(epsilon)).reshape(len(residual), -1)

    def _field(
        self,
        variant: Variant,
        logged: FloatArray,
        replayed: FloatArray,
        size: FloatArray,
        rounding: Callable[[float], FloatArray],
    ) -> _Field:
        """Where the replay overflows, any value that is not finite agrees with it."""
        size = np.where(np.isfinite(size) & (size > 0), size, 1e-300)
        difference = np.where(np.isinf(replayed) & ~np.isfinite(logged), 0, logged - replayed)
        residual = (difference / size).reshape(len(logged), -1)

        def allowed() -> FloatArray:
            share = self._allowed(variant, residual, lambda epsilon: rounding(epsilon) / size)
            if self.digits is None or self.rtol is not None:
                return share
            return share + (printing_errors(logged, self.digits) / size).reshape(residual.shape)

        return residual, allowed, size.reshape(len(logged), -1)

    def _state(self, variant: Variant, replay: Rerun, probes: Probes) -> dict[str, _Field]:
        models, after, found = replay.models, replay.after, {}
        for name in probes.logged.keys() & STATE:
            logged, replayed = probes.logged[name].values, variant.state(name, models, after, replay.fresh)
            if logged.shape != replayed.shape:  # the variant has another intercept
                continue
            if name in ("det", "logdet"):
                logged = np.where(np.isinf(replayed), variant.in_range(logged), logged)
            size = _size(name, replayed, models, after)
            found[name] = self._field(variant, logged, replayed, size, partial(_rounding, name, models, after, size))
        return found

    def _offer(self, variant: Variant, outlook: Outlook, probes: Probes) -> dict[str, _Field]:
        """Under `choice` stands how far each action is from the best."""
        models, index = outlook.models, outlook.index
        radius, shown = variant.radii(outlook, self.excerpt.radius[probes.rows])

        def of_radius(epsilon: float) -> FloatArray:
            if variant.rule not in ("theorem", "formula"):
                return np.zeros(len(index))
            return radius_share(epsilon, surprise(variant.delta), models.wear(epsilon).logdet_error[index].sum(axis=1))

        def of_scores(epsilon: float) -> FloatArray:
            wear = models.wear(epsilon)
            forms = wear.forms(index, outlook.features.reshape(*index.shape, -1, outlook.features.shape[2]))
            u, u_error = (form.reshape(len(index), -1) for form in forms)
            in_estimate, in_width = score_errors(u, u_error, wear.pull[index])
            return in_estimate + abs(radius[:, None]) * (in_width + of_radius(epsilon)[:, None] * np.sqrt(u))

        def of_shown(size: FloatArray, epsilon: float) -> FloatArray:
            return 2 * of_radius(epsilon) * size

        found = {
            name: self._field(variant, probes.logged[name].values, true, abs(true), partial(of_shown, abs(true)))
            for name, true in shown.items()
            if name in probes.logged
        }
        scores, known = variant.scores(outlook, radius)
        offered = self.excerpt.offered(probes.rows)
        known, norms = known & offered, models.reward_norm[index]
        parts = as_num(outlook.mean), as_num(np.sqrt(abs(outlook.variance))), abs(radius[:, None])
        size = np.asarray(score_size(*parts, norms, norms / np.sqrt(np.maximum(models.updates[index], 1))))
        size = np.where(size > 0, size, size.max(axis=1, keepdims=True, initial=1e-300))
        if "scores" in probes.logged:
            part = np.s_[:, : probes.logged["scores"].values.shape[1]]
            logged = np.where(known[part], probes.logged["scores"].values, scores[part])
            found["scores"] = self._field(variant, logged, scores[part], size[part], lambda e: of_scores(e)[part])
        best = np.arange(len(scores))[:, None], np.where(known, scores, -np.inf).argmax(axis=1)[:, None]
        size = np.where(np.isfinite(size), size + size[best], 2) / 2
        gaps = np.where(known, scores[best] - scores, 0) / size
        gaps[np.isinf(radius), 0] = 0  # among infinite scores argmax takes the first
        allowed = partial(self._allowed, variant, gaps, lambda e: ((errors := of_scores(e)) + errors[best]) / size)
        return found | {"choice": (np.where(offered, gaps, np.inf), allowed, size)}


def _size(name: str, true: FloatArray, models: Models, states: Indices) -> FloatArray:
    if name in ("V", "W"):
        return np.moveaxis(np.asarray(matrix_size(as_num(np.moveaxis(true, 0, -1)))), -1, 0)
    if name == "b":
        return np.maximum(abs(true), models.mass[states])
    if name == "theta":
        plain = coefficient_size(diagonal(models.V), models.squares, models.reward_norm[:, None])
        return np.maximum(abs(true), plain[states])
    return np.ones(len(true))


def _rounding(name: str, models: Models, states: Indices, size: FloatArray, epsilon: float) -> FloatArray:
    wear = models.wear(epsilon)
    if name == "V":
        return size * MARGIN * wear.summing[states, None, None]
    if name == "W":
        return size * wear.W_shares[states, :, None] * wear.W_shares[states, None]
    if name == "b":
        return MARGIN * wear.b_error[states]
    return wear.theta_error(states, wear.pull[states]) if name == "theta" else wear.logdet_error[states]
