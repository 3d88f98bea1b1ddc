"""Rounding bounds: from measured residuals to intervals that contain the true values.

proofs/rounding.md derives each bound under the label given here. They hold for any order of summation, and SAFETY
covers the rounding of the bounds themselves.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.elimination import Array
from linucb_check.replay.block import Block, View
from linucb_check.replay.enclosures import Enclosures, state_names, states_used
from linucb_check.replay.identities import Eliminated
from linucb_check.replay.measurements import Measurements
from linucb_check.replay.offers import LARGEST, SMALLEST, gamma, in_range
from linucb_check.replay.prefix_sums import roundings
from linucb_check.trace.batch import Flags, Indices

SAFETY = 1.05
TO_FLOAT = 2.0**-50  # covers turning a value into a float, and the few float operations that make its endpoints
_RESCALE_EVERY = 128


@dataclass(frozen=True)
class _Near:
    """A positive number within a relative `error` of `value`."""

    value: Array
    error: FloatArray
    arithmetic: Any

    def __mul__(self, other: "_Near") -> "_Near":
        error = self.error + other.error + self.error * other.error + 2 * self.arithmetic.unit
        return _Near(self.value * other.value, error, self.arithmetic)

    def __radd__(self, constant: int) -> "_Near":
        total = self.value + self.arithmetic.lift(np.full(1, float(constant)))
        return _Near(total, self.error + 2 * self.arithmetic.unit, self.arithmetic)

    def mismatch(self, other: "_Near") -> FloatArray:
        rough = self.arithmetic.approximate
        seen = abs(rough(self.value - other.value) / rough(other.value))
        return SAFETY * (seen + self.error + other.error + 3 * self.arithmetic.unit)


def scaled_product(arithmetic: Any, factors: Array) -> tuple[Array, Indices]:
    """∏ factors along axis 0, as a mantissa and a power of two: a determinant soon overflows a float."""
    exponents = np.frexp(arithmetic.approximate(factors))[1]
    mantissas = arithmetic.scale(factors, -exponents)
    product, exponent = mantissas[0], exponents.sum(axis=0)
    for k in range(1, len(factors)):
        product = product * mantissas[k]
        if k % _RESCALE_EVERY == 0:
            shift = np.frexp(arithmetic.approximate(product))[1]
            product, exponent = arithmetic.scale(product, -shift), exponent + shift
    return product, exponent


class Certificate:
    """The elimination of some rounds in floats or pairs, with its proof."""

    def __init__(self, arithmetic: Any, block: Block, rounds: Indices) -> None:
        self._arithmetic, self._block, self._rounds = arithmetic, block, rounds
        self._states = states_used(block, rounds)
        self._position = np.zeros(len(block.rows), np.intp)
        self._position[self._states] = np.arange(len(self._states))
        self._measured = Measurements(arithmetic, block, rounds, self._states)
        self._of = of = self._measured.of
        d = block.d

        self._eta = self._gamma(roundings(block, self._measured.chunk))  # (G)
        self._omega = SAFETY * (of["residual"] + (self._gamma(3 * d + 4) + self._eta) * of["amplification"])  # (W)
        self._x = np.sqrt(of["reward_squares"])
        unseen = (self._gamma(2 * d + 3) + self._eta) * (self._x + of["theta_size"]) * np.sqrt(of["amplification"])
        self._zeta = SAFETY * (np.sqrt(of["misfit"]) + unseen) + TO_FLOAT * self._x  # (θ)
        self._det, self._exponent = scaled_product(arithmetic, self._measured.other_pivots)
        self._det_error = SAFETY * (self._omega + self._gamma(d))  # (D)
        self._certified: Flags = (
            (self._omega * math.sqrt(d) <= 0.01)
            & (arithmetic.approximate(self._measured.other_pivots) > 0).all(axis=0)
            & np.isfinite(self._zeta)
            & self._in_range()
        )

    def _gamma(self, operations: int) -> float:
        return gamma(operations, self._arithmetic.unit)

    def _in_range(self) -> Flags:
        """(U) The states whose sizes make underflow negligible."""
        block, rewards = self._block, self._of["reward_squares"]
        covered = (self._of["s"].max(axis=0) ** 2 <= LARGEST) & (rewards <= LARGEST) & (block.settings.lam >= SMALLEST)
        if (rewards < SMALLEST).any():
            at_anchor = [anchor.gram.integers[-1, -1] != 0 for anchor in block.anchors]
            nonzero_rewards = block.lane_sums((block.rows[:, -1] != 0).astype(float), at_anchor)[self._states]
            covered &= (rewards >= SMALLEST) | (nonzero_rewards == 0)
        if block.theta_star is not None:
            covered &= in_range(block.theta_star, (nearest_floats(block.theta_star) ** 2).sum(axis=1)).all()
        return covered

    @cached_property
    def certified_rounds(self) -> Flags:
        block, rounds = self._block, self._rounds
        certified = block.offers.covered[rounds]
        if self._certified.all():
            return certified
        used = [queries.states.reshape(block.lanes, -1) for queries in self._measured.queries.values()]
        used += [block.after[None, rounds], block.held_after[None, rounds]]
        return certified & self._certified[self._position[np.concatenate(used)]].all(axis=0)

    def narrow(self, enclosures: Enclosures) -> None:
        for name in state_names(self._block):
            enclosures.narrow(name, self._states, _or_unknown(self._enclose(name), self._certified), by_state=True)
        for view in self._measured.queries:
            scores = (_or_unknown(x, self.certified_rounds) for x in self._scores(view))
            enclosures.narrow_scores(view, self._rounds, *scores)

    def _enclose(self, name: str) -> Interval:
        of = self._of
        if name == "log_ratio":
            return self._log_ratio()
        if name == "squared_error":  # (e)
            rounding = SAFETY * (self._gamma(2 * self._block.d + 2) + self._eta) * of["distance_size"] ** 2
            seen = Interval.around(of["distance"], rounding + TO_FLOAT * abs(of["distance"])).sqrt()
            shift = self._zeta + SAFETY * self._gamma(2) * (of["theta_size"] + of["star_size"])
            error = (seen + Interval(-shift, shift)).maximum(0)
            return error * error
        s, t = of["s"], np.sqrt(of["W_diagonal"])  # (entries)
        left, right, error = {
            "V": (s[:, None], s, self._eta),
            "b": (s, self._x, self._eta),
            "W": (t[:, None], t, self._omega),
            "theta": (t, 1, self._zeta),
        }[name]
        return Interval.around(of[name], left * (right * (SAFETY * error)) + TO_FLOAT * abs(of[name]))

    def _log_ratio(self) -> Interval:
        block, first = self._block, self._block.first_determinant
        shift = first.numerator.bit_length() - first.denominator.bit_length()
        ratio = self._arithmetic.approximate(self._det) / float(first / Fraction(2) ** shift)
        spread = self._det_error + TO_FLOAT
        log_ratio = Interval(ratio * (1 - spread), ratio * (1 + spread)).log(self._exponent - shift)
        untouched = np.zeros(len(block.rows), bool)  # V = λI, and the ratio is 1 by definition
        untouched[block.starts[:-1]] = [anchor.gram.count == 0 for anchor in block.anchors]
        return log_ratio.where(~untouched[self._states], 0)

    def _scores(self, view: View) -> tuple[Interval, Interval]:
        """(u) and (θ)."""
        queries, shape = self._measured.queries[view], (-1, len(self._rounds))
        position = self._position[queries.states]
        spread, root = 0.51 * self._omega[position] + TO_FLOAT, np.sqrt(queries.variance)
        least, most = root * (1 - spread), root * (1 + spread)
        error = np.multiply(most, self._zeta[position], out=root)
        estimate = Interval((queries.estimate - error).reshape(shape), (queries.estimate + error).reshape(shape))
        return estimate, Interval(least.reshape(shape), most.reshape(shape), nonnegative=True)

    def eliminated(self) -> Eliminated:
        """Meaningful in `certified_rounds` only."""
        arithmetic, block, rounds = self._arithmetic, self._block, self._rounds
        after, before = self._position[block.after[rounds]], self._position[block.after[rounds] - 1]
        product, exponent = scaled_product(arithmetic, self._measured.pivots)
        u = self._measured.queries["fresh"].played[block.lane[rounds] * len(rounds) + np.arange(len(rounds))]

        def determinant(mantissa: Array, power: Indices, error: FloatArray, states: Indices) -> _Near:
            scaled = arithmetic.scale(mantissa[states], (power[states] - self._exponent[after]).astype(np.int32))
            return _Near(scaled, error[states], arithmetic)

        nonzero = (abs(arithmetic.approximate(self._measured.pivots)) > 0).sum(axis=0)
        return Eliminated(
            missing_pivots=(block.d - nonzero[after]).astype(float),
            inverse_residual=self._omega[after],
            pivot_product=determinant(product, exponent, np.zeros(len(exponent)), after),
            det=determinant(self._det, self._exponent, self._det_error, after),
            det_before=determinant(self._det, self._exponent, self._det_error, before),
            u=_Near(u, self._omega[before], arithmetic),
            mismatch=_Near.mismatch,
        )


def _or_unknown(found: Interval, certified: Flags) -> Interval:
    return found if certified.all() else found.where(certified, Interval.unknown(()))
