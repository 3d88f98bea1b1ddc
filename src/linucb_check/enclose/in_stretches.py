"""The cheapest rung: enclose some rounds of a block through the bordered elimination of each lane's updates."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from linucb_check.arithmetic.bordered import Border, Stretches
from linucb_check.arithmetic.bordered_forms import ERROR_FACTORS, enclosed_forms
from linucb_check.arithmetic.certificate import TO_FLOAT
from linucb_check.arithmetic.comparison import middle
from linucb_check.arithmetic.floats import SAFETY, SMALLEST, FloatArray, Floats, gamma, in_range, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.pairs import Pair
from linucb_check.enclose.efforts import Effort, restarts
from linucb_check.enclose.enclosures import Enclosures, StateValue, freshnesses, states_used
from linucb_check.enclose.fresh_eliminations import against_gauss_jordan, fresh_log_dets
from linucb_check.enclose.identities import ACCEPTED_ERROR, Eliminated, Near
from linucb_check.enclose.stretch_queries import StretchQueries, can_screen
from linucb_check.model.anchor import Anchor
from linucb_check.model.block import Block
from linucb_check.model.prefix_sums import enclosed_b, grams_at
from linucb_check.trace.batch import Flags, Indices, Numbers

_MOST_FADING = 3  # the logarithm of the factor by which a stretch's discounts may shrink its first state
_MOST_GROWTH = 1e7  # of a stretch whose last state Gauss–Jordan can still confirm in floats
_CELLS = 1 << 18  # of the matrices that are factorised together


def _stacked(matrices: Sequence[Any]) -> Any:
    if isinstance(matrices[0], Pair):
        return Pair(_stacked([x.hi for x in matrices]), _stacked([x.lo for x in matrices]))
    return matrices[0][None] if len(matrices) == 1 else np.array(matrices)


class InStretches:
    """For some rounds of a block, as `InBatch` is. Its arrays have an entry for each state of the block."""

    def __init__(
        self, block: Block, rounds: Indices, effort: Effort, holds_last: bool = True, most_error: float = math.inf
    ) -> None:
        """With `holds_last`, the state after the block's last round also gets a full Gauss–Jordan.

        If the opening states err by over `most_error` the pass `is_abandoned`, since later ones are seldom better.
        """
        self._block, self._rounds, self._effort, count = block, rounds, effort, len(block.rows)
        self._made, self._continues = block.made_by(rounds), np.append(~restarts(block), False)
        self._firsts, self._stops = self._cover()
        self.is_screened = not effort.is_sharp and can_screen(block, len(self._firsts))
        self._queries = {freshness: StretchQueries(block, freshness) for freshness in freshnesses(block)}
        self._log_ratios, self._squared_errors = Interval.unknown((count,)), Interval.unknown((count,))
        self._logged: list[tuple[StateValue, Indices, Interval]] = []
        self._is_covered, self._certified = np.zeros((2, count), bool)
        self._first_errors, self._row_errors = np.zeros((2, count))
        self._factors = np.full((2, ERROR_FACTORS, count), np.nan)
        self._inverse_error, self._fresh_log_ratios, self._fresh_errors = np.full((3, count), np.nan)
        self._next_forms = np.full((4, count), np.nan)  # of the update that leads on from each state
        self._last = int(block.after[-1]) if holds_last and rounds[-1] == block.size - 1 else -1
        self._disagreement = 0.0, 0.0  # with Gauss–Jordan, of the inverse and of the determinant
        self.has_eliminated, chunks = False, self._chunks()
        opening = next(chunks)
        self.is_abandoned = bool((opening[0].det_error[:, 0] > most_error).all())
        for chunk in () if self.is_abandoned else chain([opening], chunks):
            self._measure(*chunk)
        self._certified &= self._in_range()

    def _cover(self) -> tuple[Indices, Indices]:
        """Return the first state of each stretch, and the one after its last. They hold all that the rounds use."""
        block, breaks = self._block, np.flatnonzero(~self._continues)
        longest, most = int(np.diff(breaks).max()), self._effort.length(block.d)
        length = math.ceil(longest / math.ceil(longest / most))
        wanted = np.arange(len(block.rows)) if len(self._rounds) == block.size else states_used(block, self._rounds)
        limits = np.minimum(wanted + length, breaks[np.searchsorted(breaks, wanted, "right")])
        if (keeps := block.leading.keeps) is not None:
            faded = np.cumsum(-np.log(nearest_floats(keeps).clip(1e-3)))
            limits = np.minimum(limits, np.searchsorted(faded, faded[wanted] + _MOST_FADING))
        following, places = np.searchsorted(wanted, limits), [0]
        while places[-1] < len(wanted):
            places.append(following[places[-1]])
        return wanted[places[:-1]], wanted[np.array(places[1:]) - 1] + 1

    def _chunks(self) -> Iterator[tuple[Stretches, Indices, Indices, dict[int, Any]]]:
        """Yield some stretches, their first states, their stops, and the Gram matrices that were taken of them."""
        block, changes, firsts, stops = self._block, self._block.leading.in_floats(), self._firsts, self._stops
        summed = np.union1d(firsts, self._ends)
        if "V" in block.batch.logged:
            summed = np.union1d(summed, self._logging("V", firsts[0], stops[-1]))
        grams = zip(summed.tolist(), grams_at(block, summed, self._effort.splits), strict=True)
        step = max(1, _CELLS // max(block.d, int((stops - firsts).max())) ** 2)
        idle: dict[tuple[Anchor, ...], Stretches] = {}  # arms that were never played share an anchor
        for start in range(0, len(firsts), step):
            first, stop = firsts[start : start + step], stops[start : start + step]
            found = dict(islice(grams, int(np.diff(np.searchsorted(summed, [first[0], stop[-1]]))[0])))
            lanes = block.lane_of_state[first]
            anchors = tuple(block.anchors[lane] for lane in lanes.tolist())
            is_idle = (block.starts[lanes + 1] - block.starts[lanes] == 1).all()
            if not is_idle or anchors not in idle:
                following = first[:, None] + np.arange(1, (stop - first).max())
                border = changes[following * (following < stop[:, None])]  # change 0 is an anchor's, and does nothing
                matrices, errors = zip(*(found[state] for state in first.tolist()), strict=True)
                stretches = Stretches(
                    _stacked(matrices),
                    np.array(errors),
                    Border(border.rows, border.weights, border.keeps),
                    self._effort.splits,
                    self._effort.is_sharp,
                )
                idle = {anchors: stretches} if is_idle else idle
            yield idle[anchors] if is_idle else stretches, first, stop, found

    @cached_property
    def _leads_on(self) -> Flags:
        """Which stretches are followed by the next after one update."""
        is_update = np.append(self._block.leading.factors("weights") > 0, False) & self._continues
        return np.append(self._firsts[1:] == self._stops[:-1], False) & is_update[self._stops]

    @cached_property
    def _ends(self) -> Indices:
        """The states that are factorised afresh, since no later stretch does it."""
        is_judged = np.zeros(len(self._block.rows) + 1, int)
        is_judged[self._made.states + 1] = 1
        is_judged = np.cumsum(is_judged)
        ends = self._stops[~self._leads_on & (is_judged[self._stops] > is_judged[self._firsts])] - 1
        return ends if self._last < 0 else np.union1d(ends, self._last)

    def _logging(self, name: str, first: int, stop: int) -> Indices:
        states = self._block.states_logging(name)
        states = states[(first <= states) & (states < stop)]
        return states[states < self._stops[np.searchsorted(self._firsts, states, "right") - 1]]

    def _measure(self, stretches: Stretches, firsts: Indices, stops: Indices, grams: dict[int, Any]) -> None:
        block, lanes = self._block, self._block.lane_of_state[firsts]
        own, positions = at = np.nonzero(np.arange((stops - firsts).max()) < (stops - firsts)[:, None])
        states, lam = firsts[own] + positions, Interval.lift(block.settings.lam_or_one)
        self._log_ratios[states] = stretches.log_dets(lam)[at]
        if block.theta_star is not None:
            self._squared_errors[states] = stretches.squared_distances(nearest_floats(block.theta_star)[lanes])[at]
        factors = stretches.error_factors()
        self._factors[:, :, states] = factors[:, own, positions]
        is_covered = stretches.x[at] ** 2 >= SMALLEST  # (U) unless it is exactly 0
        if not is_covered.all():
            is_covered |= ~block.is_rewarded[states]
        self._certified[states] = (stretches.certified & np.isfinite(factors[..., -1]).all(axis=0))[own] & is_covered
        self._is_covered[states], self._inverse_error[states] = True, stretches.inverse_error[at]
        self._first_errors[states] = np.maximum(stretches.det_error, stretches.omega)[own, 0]
        self._row_errors[states] = (stretches.omega - stretches.omega[:, :1])[at]
        self._keep_logged(stretches, firsts, stops, grams)
        self._hold_against_fresh_eliminations(stretches, firsts, stops, grams)
        singles = stretches.error_factors(single=True) if self.is_screened else None
        for k, (lane, first, stop) in enumerate(zip(lanes.tolist(), firsts.tolist(), stops.tolist(), strict=True)):
            forms, single = stretches.forms(k), None if singles is None else stretches.single_forms(k)
            if singles is not None and single is not None:
                self._factors[1, :, first:stop] = singles[:, k, : stop - first]
            for queries in self._queries.values():
                queries.answer(forms, single, lane, range(first, stop))
            if not block.is_plain and (count := int(self._continues[first + 1 : stop + 1].sum())):
                learned = nearest_floats(block.rows[first + 1 : first + 1 + count, None, :-1])
                self._next_forms[:, first : first + count] = np.array(forms.of(np.arange(count), learned))[..., 0]

    def _keep_logged(self, stretches: Stretches, firsts: Indices, stops: Indices, grams: dict[int, Any]) -> None:
        """Enclose θ̂, W and V, in the states where they are logged."""
        for name in ("theta", "W", "V"):
            if name not in self._block.batch.logged or not len(states := self._logging(name, firsts[0], stops[-1])):
                continue
            own = np.searchsorted(firsts, states, "right") - 1
            if name == "theta":
                self._logged.append(("theta", states, stretches.thetas(own, states - firsts[own])))
            elif name == "W":
                for k in np.unique(own).tolist():
                    self._logged.append(("W", states[own == k], stretches.inverses(k, states[own == k] - firsts[k])))
            else:
                matrices, errors = zip(*(grams[state] for state in states.tolist()), strict=True)
                V = np.array([x.hi if isinstance(x, Pair) else x for x in matrices])[:, :-1, :-1]
                roots = np.sqrt(SAFETY * np.array(errors)[:, :-1])
                radius = roots[:, :, None] * roots[:, None] + TO_FLOAT * abs(V)
                self._logged.append(("V", states, Interval.around(V, radius)))

    def _hold_against_fresh_eliminations(
        self, stretches: Stretches, firsts: Indices, stops: Indices, grams: dict[int, Any]
    ) -> None:
        first_log_det = self._block.d * (
            math.log(self._block.settings.lam_or_one.numerator) - math.log(self._block.settings.lam_or_one.denominator)
        )
        if len(which := np.flatnonzero(np.isin(stops - 1, self._ends))):
            last = _stacked([grams[state - 1][0] for state in stops[which].tolist()])
            self._fresh_log_ratios[stops[which] - 1] = fresh_log_dets(stretches, which, last) - first_log_det
            self._fresh_errors[stops[which] - 1] = gamma(self._block.d, Floats.unit) * stretches.conditioning[which]
        k = int(np.searchsorted(firsts, self._last, "right")) - 1
        if firsts[0] <= self._last < stops[-1] and self._certified[self._last] and stretches.growth[k] <= _MOST_GROWTH:
            gram, log_det = _stacked([grams[self._last][0]]), middle(self._log_ratios[self._last]) + first_log_det
            self._disagreement = against_gauss_jordan(stretches, k, self._last - firsts[k], gram, log_det)
            self.has_eliminated = True

    def _in_range(self) -> Flags:
        """(U)"""
        block, covered = self._block, np.ones(len(self._block.rows), bool)
        if block.theta_star is not None:
            covered &= in_range(block.theta_star).all()
        if not block.is_plain:
            covered &= in_range(block.rows[:, :-1])
        return covered

    @cached_property
    def _scores(self) -> dict[Any, tuple[Interval, Interval]]:
        means = self._block.offers.means if self.is_screened and self._block.theta_star is not None else None
        return {key: q.scores(self._factors, self._log_ratios.hi, means) for key, q in self._queries.items()}

    def _learned_as_scored(self, is_scored: Flags) -> tuple[Indices, Indices, Numbers]:
        """Return the rounds whose lane learns the played action next, the states that this makes, and any discount."""
        block, every = self._block, np.arange(self._block.size)
        first = block.states_before("fresh", slice(None))[block.lane, every] + 1
        keeps = block.leading.factors("keeps").take(first, mode="clip")
        states = np.minimum(first + (keeps != 1), len(block.rows))
        is_same = block.rows.take(states, axis=0, mode="clip")[:, :-1] == block.batch.actions[every, block.batch.chosen]
        rounds = np.flatnonzero(is_scored & self._continues[first] & self._continues[states] & is_same.all(axis=1))
        return rounds, states[rounds], keeps[rounds]

    @cached_property
    def _gains(self) -> Near[FloatArray]:
        """The w·u of the change that made each state, from the width that was scored for its action."""
        block, widths = self._block, Interval(*np.zeros((2, len(self._block.rows))))
        played = self._scores["fresh"][1].pick(block.batch.chosen)
        if block.is_plain:
            widths[block.after] = played
        else:  # an action that is learned late is scored again, in the state that it meets
            following = np.flatnonzero(self._continues)
            widths[following] = enclosed_forms(self._next_forms, self._factors[0])[1][following - 1]
            rounds, states, keeps = self._learned_as_scored(np.isfinite(played.hi))
            widths[states] = played[rounds] / Interval.lift(keeps).sqrt()
        low, high = widths.lo**2, widths.hi**2
        error = np.where(high > 0, (high - low) / (high + low), 0) + TO_FLOAT
        return Near((low + high) / 2 * nearest_floats(block.leading.factors("weights")), error, Floats())

    @cached_property
    def _growths(self) -> tuple[FloatArray, FloatArray]:
        """The log(1 + w·u) or d·log γ of the change that made each state, and how far off it may be."""
        value, error, keeps = self._gains.value, self._gains.error, self._block.leading.keeps
        found = np.log1p(value) + (0 if keeps is None else self._block.d * np.log(nearest_floats(keeps).clip(1e-3)))
        spread = abs(np.log1p(value * (1 + error)) - np.log1p(value * np.maximum(1 - error, 0)))
        is_known = np.isfinite(found + spread)
        return np.where(is_known, found, 0), np.where(is_known, spread, 1000)  # finite, since they are summed

    @cached_property
    def _other_log_ratios(self) -> tuple[FloatArray, FloatArray]:
        """Each state's log(D/λ^d) without its pivots, and how far off it may be.

        It is that of a fresh factorisation at the end of its stretch, less the growth that the scored widths give.
        """
        ratios, (grown, errors) = self._log_ratios, np.cumsum(self._growths, axis=1)
        ends = self._stops - 1 + self._leads_on
        at_end = np.where(self._leads_on, middle(ratios)[ends], self._fresh_log_ratios[ends])
        at_end_error = (ratios.hi - ratios.lo + errors)[ends] + np.where(self._leads_on, 0, self._fresh_errors[ends])
        own = np.searchsorted(self._firsts, np.arange(len(grown)), "right") - 1
        return (at_end - grown[ends])[own] + grown, at_end_error[own] - errors

    @cached_property
    def is_contradicted(self) -> bool:
        """Whether the sides of an identity differ by more than rounding explains. That can only be a fault of ours."""
        after, before, (growths, growth_errors) = self._made.states, self._made.earlier, self._growths
        ratios, (others, other_errors) = middle(self._log_ratios), self._other_log_ratios
        errors = self._log_ratios.hi - self._log_ratios.lo + ACCEPTED_ERROR
        of_step = abs(ratios[after] - ratios[before] - growths[after]) - growth_errors[after]
        is_wrong = (of_step > errors[after] + errors[before]) & self._made.is_update & self._certified[before]
        is_wrong |= (abs(ratios - others) > errors + other_errors)[after]
        at_last = errors[self._last] + self._inverse_error[self._last] + np.nan_to_num(self._fresh_errors[self._last])
        is_held = not self.has_eliminated or np.max(self._disagreement) <= at_last
        return bool((is_wrong & self._certified[after]).any()) or not is_held

    @cached_property
    def certified_rounds(self) -> Flags:
        """Among the rounds that were asked for."""
        block, certified = self._block, self._certified & (not self.is_contradicted)
        return block.rounds_within(certified, self._rounds) & block.offers.covered[self._rounds]

    @property
    def errors_by_source(self) -> tuple[FloatArray, FloatArray]:
        """In each round, the largest relative error of its stretches' first states, and that which their rows add."""
        block, rounds = self._block, self._rounds
        states = np.vstack(
            [block.states_before("held", rounds), block.states_before("fresh", rounds), block.after[rounds]]
        )
        return self._first_errors[states].max(axis=0), self._row_errors[states].max(axis=0)

    def narrow(self, enclosures: Enclosures) -> None:
        if self.is_contradicted:
            return
        block, states, certified = self._block, np.flatnonzero(self._is_covered), self.certified_rounds
        found: dict[StateValue, Interval] = {"log_ratio": self._log_ratios[states]}
        if block.theta_star is not None:
            found["squared_error"] = self._squared_errors[states]
        enclosures.take_states(block, states, found, self._certified[states])
        for name, some, values in self._logged:
            moved = Interval(np.moveaxis(values.lo, 0, -1), np.moveaxis(values.hi, 0, -1))
            enclosures.take_states(block, some, {name: moved}, self._certified[some])
        if "b" in block.batch.logged:
            enclosures.narrow_states("b", np.arange(len(block.rows)), enclosed_b(block))
        if not block.is_plain:
            enclosures.take_gains(self._made, self._made_gains(), certified)
        for freshness, scores in self._scores.items():
            own = scores if len(self._rounds) == block.size else [part.take(self._rounds) for part in scores]
            enclosures.take_scores(freshness, self._rounds, own, certified)

    def _made_gains(self) -> Near[FloatArray]:
        gains, made = self._gains, self._made
        return Near(np.where(made.is_update, gains.value[made.states], 0), gains.error[made.states], Floats())

    def eliminated(self) -> Eliminated:
        """Each determinant is divided by that of the earlier state, as the pivots give it."""
        after, before, floats = self._made.states, self._made.earlier, Floats()
        ratios, (of_inverse, of_det) = middle(self._log_ratios), self._disagreement
        error = (self._log_ratios.hi - self._log_ratios.lo) / 2 + TO_FLOAT
        by_pivots = np.exp(ratios[after] - ratios[before])
        return Eliminated(
            missing_pivots=np.where(by_pivots > 0, 0.0, 1.0),
            inverse_residual=np.maximum(self._inverse_error[after], of_inverse),
            pivot_product=Near(by_pivots, error[after] + of_det, floats),
            det=Near(np.exp(self._other_log_ratios[0][after] - ratios[before]), np.zeros(len(after)), floats),
            det_before=Near(np.ones(len(after)), error[before], floats),
            gain=self._made_gains(),
            mismatch=Near.mismatch,
            det_uses_gains=True,
        )
