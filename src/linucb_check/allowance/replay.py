"""What sound learners lose to rounding on this log, measured by replaying it in the log's dtype.

The methods that update in place go through every change. At sampled states the others solve afresh, and all are held
against a float64 solution of accurate sums. Any other state takes the largest error of the samples around it.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.allowance.carrying import in_turn
from linucb_check.allowance.methods import RunningModel, Solution, by_cholesky, by_inverse, by_pseudo_inverse
from linucb_check.allowance.rule import CAP, EPSILON, MARGIN, known, printing_errors, radius_share, score_size
from linucb_check.allowance.sizes import Sizes
from linucb_check.arithmetic.floats import FloatArray, as_num, nearest_floats
from linucb_check.arithmetic.triangular import scipy_linalg
from linucb_check.model.anchor import Anchor
from linucb_check.model.block import Block
from linucb_check.model.changes import refill
from linucb_check.model.radius import surprise
from linucb_check.trace.batch import Indices

METHODS = ("Sherman–Morrison", "recursive least squares", "an inverse", "a pseudo-inverse", "a refit by Cholesky")
_NEIGHBOURS = 2  # samples on each side of a state
_MANY_FEATURES = 64  # past which a sample costs as much as hundreds of updates
_MANY_ARMS = 16  # past which each arm has few updates in a block
_OFFERS = 256  # about so many actions are scored at a sample
_LEAP = 4  # an update whose u is above this, and far above its neighbours', is sampled


@dataclass(frozen=True)
class _Sample:
    # By quantity, (methods + 2, entries): each method's error; the largest of those that have kept their digits; and
    # the largest of all.
    errors: dict[str, FloatArray]
    logdet: float
    score_errors: FloatArray  # (2, methods, rounds, actions): the signed errors of estimates and widths, as shares


@dataclass
class _Model:
    """What the replay of one lane hands from block to block."""

    running: RunningModel | None = None  # None until the first change
    first: FloatArray | None = None  # under a window, the Gram matrix of the first state
    samples: list[_Sample] = field(default_factory=list)  # the latest few
    sampled_at: int = 0  # the number of changes at the last of them


def _gaps(changes: int, block: Block) -> tuple[int, int]:
    """Return the number of changes from a sample to the next, and the least for which a block's end is sampled."""
    if block.d > _MANY_FEATURES:
        gap = max(1, changes // 2, min(3 * changes, block.d // 8))
        return gap, min(gap // 4, block.d)
    return (max(1, changes), min(changes // 2, 64)) if block.lanes > _MANY_ARMS else (max(1, changes // 4), 0)


def _unprinted(values: FloatArray, digits: int | None) -> FloatArray:
    """Return numbers that print could have rounded to these. Equal numbers move alike, so their errors add up."""
    if digits is None:
        return values
    bits = np.ascontiguousarray(values).view(np.uint64)
    is_raised = (bits ^ (bits >> 29)) * np.uint64(0x9E3779B97F4A7C15) >> 63  # a hash
    return values + printing_errors(values, digits) * np.where(is_raised, 1, -1)


class _Sampler:
    """Takes the samples of one block."""

    def __init__(self, block: Block, sizes: Sizes, linalg: Any) -> None:
        self._block, self._sizes, self._linalg, settings = block, sizes, linalg, block.settings
        self._dtype, self._digits = "float64" if settings.dtype == "exact" else settings.dtype, settings.printed_digits
        self._changes = self._seen = block.leading.in_floats()
        if self._digits is not None:
            parts = np.split(self._changes.rows, [-1], axis=1)
            rows = np.hstack([_unprinted(part, self._digits) for part in parts])
            self._seen = replace(self._changes, rows=rows)
        self._refill = float(nearest_floats(np.array(refill(settings))))
        self._ridge = np.diag(np.append(np.full(block.d, self._refill), 0))
        self._offers = block.by_lane(np.broadcast_to(block.offers.floats, block.batch.actions.shape))
        self._first_samples: dict[Anchor, _Sample] = {}
        self._scored_in = block.states_before("fresh", slice(None))

    def along(self, lane: int, model: _Model) -> Iterator[tuple[int, _Sample]]:
        """Take the model through the lane's changes, and yield each sampled state with its sample."""
        block, counts = self._block, self._block.changes_so_far
        state, last = int(block.starts[lane]), int(block.starts[lane + 1]) - 1
        if state == last and model.samples:
            return
        gram, W = block.anchors[lane].floats, None
        if not model.samples:
            yield state, self._first_sample(lane, state)
        if model.running is None and state < last:
            true = self._solved(gram)
            model.running, W = RunningModel(gram[:-1, :-1], gram[-1, :-1], true, self._dtype), true.W
            model.first = None if block.settings.window is None else gram
        while model.running is not None and state < last:
            gap, least = _gaps(model.sampled_at, block)
            stop = min(last, state + max(1, model.sampled_at + gap - int(counts[state])))
            leap = self._leap(self._solved(gram).W if W is None else W, state, stop)
            model.running.go_through(self._linalg, self._seen[state + 1 : (leap or stop) + 1], self._refill)
            gram, earlier, state = self._gram(model, gram, state, leap or stop), state, leap or stop
            if leap or counts[state] - model.sampled_at >= least:
                true = self._solved(gram)
                W, model.sampled_at = true.W, int(counts[state])
                yield state, self._sample(lane, earlier, state, model.running, gram, true)

    def _solved(self, gram: FloatArray) -> Solution:
        return by_cholesky(self._linalg, gram[:-1, :-1], gram[-1, :-1])

    def _first_sample(self, lane: int, state: int) -> _Sample:
        """Arms that start alike share it."""
        if (anchor := self._block.anchors[lane]) not in self._first_samples:
            gram, true = anchor.floats, self._solved(anchor.floats)
            running = RunningModel(gram[:-1, :-1], gram[-1, :-1], true, self._dtype)
            self._first_samples[anchor] = self._sample(lane, state, state, running, gram, true)
        return self._first_samples[anchor]

    def _leap(self, W: Any, state: int, stop: int) -> int | None:
        """Return a state, if any, whose errors may be gone by `stop`.

        That is where a window runs nearly empty, or where one update far outweighs the others.
        """
        if self._block.settings.window is not None:
            held = self._block.updates_held[state : stop + 1]
            if held.min() < min(held[0], held[-1], 2 * self._block.d):
                return state + len(held) - 1 - int(held[::-1].argmin())
        changes = self._changes[state + 1 : stop + 1]
        gains = np.vecdot(changes.rows[:, :-1] @ W, changes.rows[:, :-1]) * changes.factors("weights")
        place = int(gains.argmax())
        is_leap = gains[place] > _LEAP and gains[place] > _LEAP**2 * np.median(gains[gains > 0])
        return state + 1 + place if is_leap else None

    def _gram(self, model: _Model, gram: FloatArray, state: int, later: int) -> FloatArray:
        """Return [[V, b], [bᵀ, x²]] of the later state. A window is summed afresh, since subtraction may cancel."""
        if model.first is None:
            return self._changes[state + 1 : later + 1].roughly_applied(gram, self._ridge)
        window = self._sizes.window
        return window.updates[window.first[later] : window.stop[later]].roughly_applied(model.first)

    def _offers_near(self, lane: int, earlier: int, state: int) -> FloatArray:
        """Return (rounds, actions, d): offers spread over the rounds since `earlier`, and as many after `state`."""
        block, count = self._block, max(4, min(_OFFERS // self._block.lane_width, 64))
        first, stop = np.searchsorted(self._scored_in[lane], [earlier, 2 * state - earlier + 1]).tolist()
        first, stop = max(0, min(first, stop - 4)), min(block.size, max(stop, first + 4))
        rounds = slice(first, stop, -((first - stop) // count))
        offers, rivals = self._offers[rounds, lane], block.offers.rivals
        return offers if rivals is None else offers * block.by_lane(rivals.T[rounds, :, None])[:, lane]

    def _sample(
        self, lane: int, earlier: int, state: int, running: RunningModel, gram: FloatArray, true: Solution
    ) -> _Sample:
        linalg, sizes, ever = self._linalg, self._sizes, self._sizes.ever
        V, b, dtype = gram[:-1, :-1], gram[-1, :-1], self._dtype
        found = [
            *running.solutions(),
            by_inverse(linalg, running.V, running.b),
            by_pseudo_inverse(linalg, running.V, running.b),
            by_cholesky(linalg, V.astype(dtype), b.astype(dtype)),
        ]
        offers = self._offers_near(lane, earlier, state)
        actions = offers.reshape(-1, len(b))
        estimate, width = _scores(true, actions)
        seen = _unprinted(actions, self._digits).astype(dtype)
        units = np.array([[estimate_unit(as_num(estimate), as_num(width), ever, state)], [width]])
        of_scores = (np.array([_scores(one, seen) for one in found]) - [estimate, width]).swapaxes(0, 1)
        of_scores = np.where(units > 0, of_scores / units, 0)

        roots, V_roots, norm = np.sqrt(true.W.diagonal()), np.sqrt(ever.V_diagonal(state)), ever.reward_norm[state]
        W_sizes, mass, of_widths = roots[:, None] * roots, ever.mass[:, state], abs(of_scores[1]).max(axis=1)
        shares = {
            "V": [(abs(running.V - V) / V_roots / V_roots[:, None]).max()],
            "b": [(abs(running.b - b) / mass).max(where=mass > 0, initial=0)],
            "W": [(abs(one.W - true.W) / W_sizes).max() for one in found],
            "theta": [(abs(one.theta - true.theta) / roots).max() / norm if norm else 0 for one in found],
            # One number may be right by luck. It sums the errors of the widths, so it takes at least theirs.
            "logdet": np.maximum([abs(one.logdet - true.logdet) for one in found], of_widths),
            "estimate": abs(of_scores[0]).max(axis=1),
            "width": of_widths,
        }
        # A method has lost its digits once its error is above the cap, which is a share of the present sizes.
        caps = dict.fromkeys(shares, CAP if self._digits is None else np.inf)
        if ever is not sizes:
            left = float((sizes.reward_norm[state] or sizes.ordinary_reward[state]) / norm) if norm else 1
            caps |= {name: caps[name] * left for name in ("b", "theta", "estimate")}
            caps["V"] *= (V.diagonal() / V_roots**2).min()
        errors, of_factor, is_broken = {}, running.loss_of_a_factor(V, true, sizes.lam), np.isnan(true.logdet)
        for name, each in shares.items():
            each = np.broadcast_to(np.maximum(each, EPSILON[dtype] / 2), len(found)).tolist()
            kept = max((share for share in each if share <= caps[name]), default=0)
            if name not in ("V", "b") and (is_broken or not all(share <= caps[name] for share in each)):
                kept = max(kept, of_factor if of_factor <= caps[name] else 0)
            each = [min(share, 1) if share == share else 0 for share in each]  # NaN says nothing of an error's size
            errors[name] = np.array([*each, kept, max(*each, kept)])[:, None]
        errors["theta"] = known(errors["theta"] * (roots if not is_broken else np.ones(len(b)) / np.sqrt(sizes.lam)))
        return _Sample(errors, true.logdet, known(of_scores).reshape(2, len(found), *offers.shape[:2]))


def _scores(solution: Solution, actions: Any) -> tuple[Any, Any]:
    return actions @ solution.theta, np.sqrt(abs(np.vecdot(actions @ solution.W, actions)))


def estimate_unit(estimate: Any, width: Any, ever: Sizes, states: Any, lift: Any = np.asarray) -> Any:
    """Return the size that the error of ⟨θ̂, a⟩ is measured on: one that changes slowly from state to state."""
    norm = ever.reward_norm[states]
    return score_size(estimate, width, 0, lift(norm), lift(norm / np.sqrt(ever.total_weight[states])))


# For each lane of a block: the sampled states, with those of earlier blocks at its anchor, and their samples.
_Samples = list[tuple[list[int], list[_Sample]]]


def _replay(block: Block, models: list[_Model] | None, sizes: Sizes | None = None) -> tuple[_Samples, list[_Model]]:
    models, found = models or [_Model() for _ in range(block.lanes)], []
    with scipy_linalg() as linalg, np.errstate(all="ignore"):
        sampler = _Sampler(block, sizes or Sizes(block), linalg)
        for lane, model in enumerate(models):
            states, samples = [int(block.starts[lane])] * len(model.samples), model.samples
            for state, sample in sampler.along(lane, model) if lane < block.lanes else ():
                states, samples = [*states, state], [*samples, sample]
            model.samples = samples[-_NEIGHBOURS - 1 :]
            found.append((states, samples))
    stale = []
    for state in block.next_states[block.lanes :].tolist():  # these never change, so they need only their samples
        states, samples = found[block.lane_of_state[state]]
        place = int(np.searchsorted(states, state, "right"))
        stale.append(_Model(samples=samples[max(place - _NEIGHBOURS, 0) : place + 1]))
    return found, models[: block.lanes] + stale


class Replay:
    """The errors that rounding explains in a block's states. The replay runs when the first is asked for.

    A result is `margin` times the error of the worst method that has kept its digits.
    With a margin above `MARGIN` the other methods count too.
    """

    def __init__(self, block: Block, sizes: Sizes) -> None:
        self._block, self._sizes, self._tables = block, sizes, dict[str, FloatArray]()
        self._method: int | None = None

    def of_method(self, method: int) -> "Replay":
        """Return a replay whose errors are those of that one of `METHODS`."""
        one = copy(self)
        vars(one).update(_method=method, _samples=self._samples)
        return one

    @cached_property
    def _samples(self) -> _Samples:
        return in_turn(self._block, _replay, self._sizes)

    @cached_property
    def _sample_of(self) -> Indices:
        """The place, among the samples of all lanes, of the last one at or before each state."""
        states = np.concatenate([states for states, _ in self._samples])
        return np.searchsorted(states, np.arange(len(self._block.rows)), "right") - 1

    def error(self, name: str, states: Indices, margin: float) -> FloatArray:
        """Return that quantity's error in the states, on the unit that `_Sampler` measured it in."""
        if name not in self._tables:
            self._tables[name] = np.array(
                [
                    np.max([one.errors[name] for one in samples[max(k + 1 - _NEIGHBOURS, 0) : k + 1 + _NEIGHBOURS]], 0)
                    for _, samples in self._samples
                    for k in range(len(samples))
                ]
            )
        row = (-1 if margin > MARGIN else -2) if self._method is None else self._method
        errors = self._tables[name][:, row].T[:, self._sample_of[states]]
        return margin * (errors if name == "theta" else errors[0])

    def V_share(self, states: Indices, margin: float) -> FloatArray:
        """Return the share of √(V_ii·V_jj) by which V_ij may be off: (d, d, states) under a window, else (states,)."""
        share, sizes = self.error("V", states, margin), self._sizes
        if sizes.ever is sizes:
            return share
        roots = known(np.sqrt(sizes.ever.V_diagonal(states) / sizes.V_diagonal(states)))
        return share * roots[:, None] * roots

    def b_error(self, states: Indices, margin: float) -> FloatArray:
        return known(self.error("b", states, margin) * self._sizes.ever.mass[:, states])

    def theta_error(self, states: Indices, margin: float) -> FloatArray:
        return known(self.error("theta", states, margin) * self._sizes.ever.reward_norm[states])

    @cached_property
    def _logdets(self) -> FloatArray:
        return known(np.array([one.logdet for _, samples in self._samples for one in samples]))[self._sample_of]

    def logdet_error(self, states: Indices, margin: float) -> FloatArray:
        """Return the determinant's relative error, which the cap limits, plus that of holding its logarithm."""
        held = margin * EPSILON[self._block.settings.dtype] / 2 * abs(self._logdets[states])
        return np.minimum(self.error("logdet", states, margin), CAP) + held

    def radius_share(self, rounds: Any, margin: float) -> FloatArray:
        """Return the relative error, in those rounds, of a radius that follows the determinant."""
        block, settings = self._block, self._block.settings
        states, formula = block.states_before("held", rounds), settings.formula
        if not (formula.ops & {"u", "rho", "log_det_ratio"} if formula else settings.delta):
            return np.zeros(states.shape[1])
        growth = known(self._logdets[states] - block.d * np.log(self._sizes.lam)).sum(axis=0).clip(0)
        if formula is not None:  # it is taken to err as its inputs do, and u errs as the determinant does
            growth = (1 if "u" in formula.ops else np.maximum(growth, 1)) / 2
        elif settings.delta is not None:
            growth = growth + surprise(settings.delta)
        return radius_share(EPSILON[settings.dtype], growth, self.logdet_error(states, margin).sum(axis=0))

    def score_errors(self, method: int) -> FloatArray:
        """Return (2, K, rounds): signed errors like that method's, as shares of each estimate's unit and each width.

        They are those of the next sample. A learner evens out its own scores, errors included, so on its log the
        errors that it had earlier would seem to favour the truly best action.
        """
        block, samples = self._block, [one for _, samples in self._samples for one in samples]
        found = np.empty((2, block.lanes, block.size, block.lane_width))
        states = block.states_before("held", slice(None))
        lasts = self._sample_of[block.starts[1:] - 1][block.lane_of_state[states]]
        for lane, places in enumerate(np.minimum(self._sample_of[states] + 1, lasts)):
            for place in np.unique(places).tolist():
                rounds, errors = np.flatnonzero(places == place), samples[place].score_errors[:, method]
                actions = np.arange(block.lane_width) % errors.shape[2]
                found[:, lane, rounds] = errors[:, rounds[:, None] % errors.shape[1], actions]
        return found.swapaxes(2, 3).reshape(2, -1, block.size)
