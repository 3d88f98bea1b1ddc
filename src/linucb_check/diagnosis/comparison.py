"""How far a variant's replay is from the log."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linucb_check.diagnosis.evidence import Probes, Window
from linucb_check.diagnosis.rerun import STATE, Rerun, rerun
from linucb_check.diagnosis.variant import Floats, Models, Outlook, Variant
from linucb_check.replay.tolerance import CAP, EPSILON, FLOOR, expected_error
from linucb_check.trace.batch import Flags


@dataclass(frozen=True)
class Comparison:
    """By field and probed round. A round in which the field was not logged has no error."""

    residual: dict[str, Floats]  # (m, entries): logged − replayed, relative to the largest entry
    allowed: dict[str, Floats]  # (m,)
    best: Flags  # (m, K): the actions that the variant might have played

    @cached_property
    def error(self) -> dict[str, Floats]:
        return {name: np.abs(residual).max(axis=1) for name, residual in self.residual.items()}

    @cached_property
    def wrong(self) -> dict[str, Flags]:
        return {name: ~(error <= self.allowed[name]) for name, error in self.error.items()}

    @property
    def wrong_rounds(self) -> Flags:
        return np.any(list(self.wrong.values()), axis=0)


@dataclass(frozen=True)
class Judge:
    """Compares replays of one window, under one tolerance."""

    window: Window
    rtol: float | None = None
    printing: float = 0  # the error of a log that was printed with few digits

    def compare(self, variant: Variant, probes: Probes) -> Comparison:
        found: dict[str, tuple[Floats, Floats]] = {}
        best = np.ones((len(probes.rows), 1), bool)
        with suppress(np.linalg.LinAlgError):
            replay = rerun(variant, self.window, probes)
            if probes.logged.keys() & STATE:
                found |= self._state(variant, replay, probes)
            if replay.outlook:
                found |= self._offer(variant, replay.outlook, probes)
                gaps, allowed = found["choice"]
                best = gaps <= allowed[:, None]
                found["choice"] = np.take_along_axis(gaps, self.window.chosen[probes.rows, None], axis=1), allowed
        residuals, allowances = {}, {}
        for name, logged in probes.logged.items():
            impossible = np.full((len(probes.rows), logged.values[0].size), np.inf), np.zeros(len(probes.rows))
            residual, allowances[name] = found.get(name, impossible)
            residuals[name] = np.where(logged.present[:, None], np.where(np.isnan(residual), np.inf, residual), 0)
        return Comparison(residuals, allowances, best)

    def _tolerance(self, variant: Variant, models: Models) -> Floats:
        """The audit's, for each model of the stack."""
        d, conditioning = models.b.shape[1], models.conditioning
        if self.rtol is not None:
            return np.full(len(conditioning), max(self.rtol, 1e-13))
        error = expected_error(variant.dtype, d, models.updates, conditioning, models.least_eigenvalue)
        return np.clip(error + 30 * self.printing * np.sqrt(d * conditioning), FLOOR[variant.dtype], CAP)

    def _slack(self, variant: Variant, spread: Floats, scale: Floats) -> Floats:
        """What the rounding of a sum that cancels may add, relative to `scale`."""
        rounding = 8 * (EPSILON[variant.dtype] + self.printing) * spread.max(axis=1)
        return np.minimum(rounding, CAP * scale.max()) / scale

    def _state(self, variant: Variant, replay: Rerun, probes: Probes) -> dict[str, tuple[Floats, Floats]]:
        models, found = replay.models, {}
        allowed = self._tolerance(variant, models)[replay.after]
        spreads = {"b": models.b_spread, "theta": models.theta_spread}
        for name in probes.logged.keys() & STATE:
            logged, replayed = probes.logged[name].values, variant.state(name, models, replay.after, replay.fresh)
            if logged.shape != replayed.shape:  # the variant has another intercept
                continue
            if name in ("det", "logdet"):
                scale = np.ones(len(logged)) if name == "det" else _largest(replayed, least=1)
                logged = np.where(np.isinf(replayed), variant.in_range(logged), logged)
            else:
                scale = _largest(replayed)
            slack = self._slack(variant, spreads[name][replay.after], scale) if name in spreads else 0
            found[name] = _residual(logged, replayed, scale), allowed + slack + self.printing / scale
        return found

    def _offer(self, variant: Variant, outlook: Outlook, probes: Probes) -> dict[str, tuple[Floats, Floats]]:
        """Under `choice` stands how far each action is from the best."""
        allowed = self._tolerance(variant, outlook.models)[outlook.index].max(axis=1)
        radius, shown = variant.radii(outlook, self.window.radius[probes.rows])
        found = {
            name: (_residual(probes.logged[name].values, replayed, _largest(replayed)), allowed)
            for name, replayed in shown.items()
            if name in probes.logged
        }
        scores, known = variant.scores(outlook, radius)
        offered = np.arange(scores.shape[1]) < self.window.count[probes.rows, None]
        known = known & offered
        scale = _largest(np.where(known, scores, 0))
        allowed = allowed + self._slack(variant, outlook.spread, scale)
        if "scores" in probes.logged:
            logged = probes.logged["scores"].values
            width = logged.shape[1]
            found["scores"] = np.where(known[:, :width], _residual(logged, scores[:, :width], scale), 0), allowed
        gaps = np.where(known, np.where(known, scores, -np.inf).max(axis=1, keepdims=True) - scores, 0) / scale[:, None]
        gaps[np.isinf(radius), 0] = 0  # among infinite scores argmax takes the first
        return found | {"choice": (np.where(offered, gaps, np.inf), allowed)}


def _largest(values: Floats, least: float = 1e-300) -> Floats:
    """The largest finite magnitude in each round."""
    sizes = np.abs(values.reshape(len(values), -1))
    return sizes.max(axis=1, initial=least, where=np.isfinite(sizes))


def _residual(logged: Floats, replayed: Floats, scale: Floats) -> Floats:
    """Where the replay overflows, any value that is not finite agrees with it."""
    difference = np.where(np.isinf(replayed) & ~np.isfinite(logged), 0, logged - replayed)
    return difference.reshape(len(logged), -1) / scale[:, None]
