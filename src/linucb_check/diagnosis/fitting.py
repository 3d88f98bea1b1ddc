"""Find the value of a form's free switch. Each fitter only proposes: a replay of all the probes decides."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.allowance.rule import CAP
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.evidence import MATRICES, Probes, breadth
from linucb_check.diagnosis.judging import Fit, Judge
from linucb_check.diagnosis.rerun import STATE, rerun
from linucb_check.diagnosis.systems import MOST_STACKED
from linucb_check.diagnosis.variant import Variant
from linucb_check.trace.batch import Indices

_ROUND_PERIODS = (10, 5, 2, 4, 8, 16, 20, 32, 50, 100, 25, 64, 128, 200, 250, 256, 500, 512, 1000, 1024)
_PERIODS = tuple(dict.fromkeys([*_ROUND_PERIODS, *range(3, 32), 40, 60]))
_UNDER_A_FLOOR = ("sigma", "L")
_MOST_EVENTS = 100
_FOCUS = 4  # the choices, arms or entries of a matrix that stand for all of a large model
_LEAST_DISCOUNT = 1e-3  # below it nothing is kept, which can look like many other faults


@dataclass(frozen=True)
class Search:
    """Looks for variants of `base` that reproduce the probes."""

    judge: Judge
    probes: Probes
    base: Variant

    @cached_property
    def baseline(self) -> Fit:
        return self.judge.compare(self.base, self.probes)

    @cached_property
    def wrong(self) -> Indices:
        return np.flatnonzero(self.baseline.wrong_rounds)

    @cached_property
    def numeric(self) -> bool:
        """Whether a logged number is wrong, and not only choices."""
        return self.is_wrong(self.probes.logged.keys() - {"choice"})

    def is_wrong(self, fields: Collection[str]) -> bool:
        return any(wrong.any() for name, wrong in self.baseline.wrong.items() if name in fields)

    @cached_property
    def effort(self) -> int:
        """How many replays of a few rounds one fit may take."""
        excerpt = self.judge.excerpt
        return max(breadth(excerpt.actions.shape[2], len(excerpt.before)) // 6, 4)

    @cached_property
    def screened(self) -> Indices:
        """A few wrong rounds, on which most variants fail at little cost."""
        wrong = self.wrong
        if self.numeric:
            wrong = np.flatnonzero(np.any([w for name, w in self.baseline.wrong.items() if name != "choice"], axis=0))
        return wrong[: max(self.effort // 12, 1 if self.numeric else _FOCUS)]  # one choice fits almost anything

    @cached_property
    def screen(self) -> Probes:
        """The fields that are wrong there: of the state or of the offer, as either needs replays of its own."""
        wrong = {name for name, rounds in self.baseline.wrong.items() if rounds[self.screened].any()}
        return self._focused(self.screened, wrong & STATE or wrong)

    @cached_property
    def _screened_baseline(self) -> Fit:
        return self.judge.compare(self.base, self.screen)

    def _focused(self, rounds: Indices, names: Collection[str], variant: Variant | None = None) -> Probes:
        """Return those probes. Of a large model, only the arms and the entries that are the most wrong are compared."""
        probes, excerpt = self.probes.only(set(names)).take(rounds), self.judge.excerpt
        if excerpt.actions.shape[2] <= MOST_STACKED:
            return probes
        arms, features = [excerpt.chosen[probes.rows]], list[Indices]()
        for place in np.flatnonzero(np.any([log.present for log in probes.logged.values()], axis=0)):
            fit = self.judge.compare(variant or self.base, probes.take(np.array([place])))
            arms.append(fit.gaps.argmin(axis=1))
            for name in fit.residual.keys() & {"scores", *MATRICES}:
                errors = abs(fit.residual[name][0])
                worst = np.argpartition(errors, -min(_FOCUS, len(errors)))[-_FOCUS:]
                if name == "scores":
                    arms.append(worst)
                else:
                    features += np.divmod(worst, probes.logged[name].values.shape[1])
        return replace(
            probes,
            arms=np.unique(np.concatenate(arms)) if self.base.disjoint else None,
            features=np.unique(np.concatenate(features)) if features else None,
            replays={},
        )

    def reproduces(self, variant: Variant) -> bool:
        if variant not in self._verdicts:
            must_mend = (
                bool(len(self.wrong)) and variant.dtype == self.base.dtype
            )  # or else it only widens the tolerance
            is_possible = not must_mend or self.judge.passes(variant, self.screen, self._screened_baseline)
            rival = self.baseline if must_mend else None
            self._verdicts[variant] = is_possible and self.judge.passes(variant, self.probes, rival)
        return self._verdicts[variant]

    @cached_property
    def _verdicts(self) -> dict[Variant, bool]:
        return {}

    def mended(self, variant: Variant) -> tuple[int, int]:
        """How many wrong numbers and wrong choices the variant accounts for.

        A slightly wider tolerance does not count, and nor does a tie between the action played and the right one.
        """
        before, after = self.baseline, self.judge.compare(variant, self.probes)
        mended = {}
        for name, wrong in before.wrong.items():
            # At the tolerance's cap, rounding itself can pass for a fault: it swallows part of λ, for one.
            gain = np.where(before.most(name) < CAP, 10, 1000)
            mended[name] = wrong & (after.error[name] * gain <= before.error[name])
        choices = mended.pop("choice", False) & ~(before.best & after.best).any(axis=1)
        numbers = sum(int(rounds.sum()) * self.probes.logged[name].values[0].size for name, rounds in mended.items())
        return numbers, int(choices.sum())

    def fit(self, variant: Variant, switch: str) -> Variant | None:
        fitter: Callable[[Variant, str], Iterator[Variant]] = {
            "period": self._periods,
            "delay": self._lags,
            "window": self._lags,
            "gamma": self._decays,
            "unrefreshed": self._refreshes,
            "missed": self._events,
            "doubled": self._events,
        }.get(switch, self._numbers)
        return next(filter(self.reproduces, fitter(variant, switch)), None)

    def _periods(self, variant: Variant, switch: str) -> Iterator[Variant]:
        if variant.period_per_arm and not variant.disjoint:
            return
        if variant.logs_fresh_sums and not self.probes.logged.keys() & {"V", "b"}:
            return
        last = self.judge.excerpt.start + int(self.probes.rows[-1]) + 1
        yield from (replace(variant, period=period) for period in _PERIODS[: self.effort] if period <= last)

    @cached_property
    def _first_wrong_round(self) -> int:
        return self.judge.excerpt.start + 1 + int(self.probes.rows[self.wrong[0]])

    def _onsets(self) -> list[int]:
        """When something may first have happened: just before the first wrong round, or at a round number before."""
        first = self._first_wrong_round
        is_seen_at_once = self.numeric and (np.diff(self.probes.rows) == 1).all()
        earlier = [] if is_seen_at_once else [period for period in _ROUND_PERIODS if first / 2 <= period <= first]
        just_before = [first, first - 1, first - 2] if self.numeric else []
        return [t for t in dict.fromkeys(just_before + earlier) if t > 1]

    def _lags(self, variant: Variant, switch: str) -> Iterator[Variant]:
        lags = (
            self._onsets()
            if switch == "window"
            else [lag for lag in sorted([1, *_PERIODS]) if lag < len(self.probes.rows) / 2]
        )
        return (with_value(variant, switch, lag) for lag in lags)

    def _decays(self, variant: Variant, switch: str) -> Iterator[Variant]:
        for period in [variant.decay_period] if variant.decay_period else self._onsets():
            fits = self._numbers(replace(variant, decay_period=period), switch)
            yield from (fit for fit in fits if fit.gamma > _LEAST_DISCOUNT)

    def _refreshes(self, variant: Variant, switch: str) -> Iterator[Variant]:
        """A wrong state was not refreshed in its round, and wrong scores were not in the round before."""
        rounds = self.judge.excerpt.rounds[self.probes.rows]
        stale = {
            int(t) - (name not in STATE)
            for name, wrong in self.baseline.wrong.items()
            if name != "choice"
            for t in rounds[wrong]
        }
        if stale:
            yield from (replace(variant, unrefreshed=tuple(sorted(stale)), logs_fresh_sums=f) for f in (False, True))

    def _events(self, variant: Variant, switch: str) -> Iterator[Variant]:
        """Blame one round at a time, each of which must mend the first round that is still wrong."""
        wrong = self.wrong
        for _ in range(min(self.effort, _MOST_EVENTS)):
            probe, events = self._focused(wrong[:1], self.probes.logged, variant), getattr(variant, switch)
            suspects = [t for t in self._suspects(variant, self.probes.take(wrong[:1])) if t not in events]
            blamed = (with_value(variant, switch, (*events, t)) for t in suspects)
            if not self.numeric:  # too many sets of rounds would fit the choices
                yield from blamed
                return
            if not (mended := next((option for option in blamed if self.judge.passes(option, probe)), None)):
                return
            variant = mended
            if not len(wrong := np.flatnonzero(self.judge.compare(variant, self.probes).wrong_rounds)):
                yield variant
                return

    def _suspects(self, variant: Variant, probe: Probes) -> list[int]:
        """The latest rounds, after those whose action points along the error in the logged state."""
        excerpt, row = self.judge.excerpt, int(probe.rows[0])
        rows = np.arange(row, -1, -1)
        name = next((name for name in ("V", "b", "W", "theta") if name in probe.logged), None)
        if name is None:
            return excerpt.rounds[rows[: self.effort // 2]].tolist()
        replay = rerun(variant, excerpt, probe)
        (V,) = replay.models.V[replay.after]
        found = self.judge.compare(variant, probe)
        error = (found.residual[name] * found.size[name]).reshape(len(V), -1)
        direction = error[:, np.argmax(np.abs(error).sum(axis=0))]
        direction = V @ direction if name in ("W", "theta") else direction
        if variant.intercept != "none":
            direction = np.delete(direction, variant.intercept_column or 0)
        played = excerpt.actions[rows, excerpt.chosen[rows]]
        alignment = np.abs(played @ direction) / np.linalg.norm(played, axis=1)
        return excerpt.rounds[[*rows[:2], *rows[np.argsort(-alignment, kind="stable")[:2]]]].tolist()

    def _fitted_on(self, rounds: Indices) -> tuple[Probes, Fit]:
        """Return those probes, and how `base` fares on them. Any arm may be the best under a value that is tried."""
        if (key := tuple(rounds.tolist())) not in self._samples:
            probes = self._focused(rounds, self.probes.logged) if self.numeric else self.probes.take(rounds)
            self._samples.clear()
            self._samples[key] = probes, self.judge.compare(self.base, probes)
        return self._samples[key]

    @cached_property
    def _samples(self) -> dict[tuple[int, ...], tuple[Probes, Fit]]:
        return {}

    def _numbers(self, variant: Variant, switch: str) -> Iterator[Variant]:
        """Fit on a few rounds, then again with some of the rounds that the fit gets wrong."""
        if switch == "radius_factor" and variant.rule == "fixed":
            return  # a fit of alpha covers it
        if switch == "sigma" and variant.rule not in ("theorem", "formula"):
            return
        first = self._first_wrong_round // variant.decay_period
        # The search runs over a logarithm: of the value, or for γ of the rate of decay.
        start = -np.log(first + 20) if switch == "gamma" else np.log(getattr(variant, switch) or 1)
        best, used = start, self.screened
        if switch in _UNDER_A_FLOOR:  # the late rounds are the likeliest to be above the radius's floor of 1
            used = np.union1d(used, self.wrong[-2:])

        def at(position: float, digits: int = 17) -> Variant:
            value = np.exp(-np.exp(position)) if switch == "gamma" else np.exp(position)
            return with_value(variant, switch, float(f"{value:.{digits}g}"))

        for _ in range(3 if self.numeric else 5):
            probes, before = self._fitted_on(used)

            def residual(position: float, probes: Probes = probes, before: Fit = before) -> FloatArray:
                found = self.judge.compare(at(position), probes)
                # A variant's own sizes move with the value, and would make false minima.
                parts = [
                    (part * (found.size[name] / before.size[name] if self.numeric else 1)).ravel()
                    for name, part in found.residual.items()
                    if (name == "choice") != self.numeric
                ]
                return np.clip(np.nan_to_num(np.concatenate(parts), nan=1e6), -1e6, 1e6)

            if switch in _UNDER_A_FLOOR and self.numeric:  # under that floor there is no slope to follow
                best = _bracket(lambda position: residual(position) ** 2, start, 8)
            best = least_squares(residual, best) if self.numeric else _bracket(residual, start, min(self.effort, 16))
            if not self.judge.passes(at(best), probes, before):
                return
            # People type round numbers.
            yield next(
                option for digits in (1, 2, 3, 4, 6, 8, 17) if self.judge.passes(option := at(best, digits), probes)
            )
            yield at(best)
            wrong = np.flatnonzero(self.judge.compare(at(best), self.probes).wrong_rounds)
            used = np.union1d(used, wrong[:: len(wrong) * 4 // self.effort + 1])


def with_value(variant: Variant, switch: str, value: Any) -> Variant:
    return replace(variant, **{switch: value})


def least_squares(residual: Callable[[float], FloatArray], position: float) -> float:
    """Gauss–Newton in one variable, with secants for slopes and steps that are halved when they do harm."""
    here, step = residual(position), 0.1
    for attempt in range(30):
        there = residual(position + step)
        slope = (there - here) / step
        if there @ there < here @ here:
            position, here, limit = position + step, there, 2.0
        else:  # the first step only measured the slope
            limit = abs(step) / 2 if attempt else 1.0
        step = float(np.clip(-(slope @ here) / (slope @ slope), -limit, limit))
        # Done, or stuck at a minimum that is not a fit.
        if not abs(step) > 1e-13 or step**2 * (slope @ slope) < 1e-6 * (here @ here):
            break
    return position


def _bracket(gaps: Callable[[float], FloatArray], position: float, halvings: int) -> float:
    """Close in on a place where no choice is wrong. Only there is the sum of the gaps flat."""
    loss = {place: gaps(place).sum() for place in position + np.array([0, -0.4, 0.4, -1, 1, -2.5, 2.5, -5, 5])}
    for halved in range(halvings):
        places = sorted(loss)
        best = places.index(min(loss, key=loss.__getitem__))
        least, around = loss[places[best]], max(loss[place] for place in places[max(best - 1, 0) : best + 2])
        if least == 0 or (halved > 1 and around < 1.5 * least):  # a valley this flat does not go down to 0
            break
        for neighbour in {max(best - 1, 0), min(best + 1, len(places) - 1)} - {best}:
            middle = (places[best] + places[neighbour]) / 2
            loss[middle] = gaps(middle).sum()
    return float(min(loss, key=loss.__getitem__))
