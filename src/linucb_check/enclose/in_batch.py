"""Enclose many rounds at once in floats or pairs: propose an inverse for each state, and certify it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np

from linucb_check.arithmetic.certificate import Certificate, Measurements, Proposer, form, scaled_product, weighted_size
from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.arithmetic.floats import SAFETY, SMALLEST, FloatArray, gamma, in_range, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.enclose.enclosures import LOGGED_ARRAYS, Enclosures, StateValue, freshnesses, states_used
from linucb_check.enclose.identities import Eliminated
from linucb_check.enclose.queries import Queries
from linucb_check.model.block import Block
from linucb_check.model.prefix_sums import chunk_size, rounded_grams, roundings
from linucb_check.trace.batch import Flags, Indices


@dataclass(frozen=True)
class _Near(Generic[A]):
    """A positive number within a relative `error` of `value`."""

    value: A
    error: FloatArray
    arithmetic: Batched[A]

    def __mul__(self, other: "_Near[A]") -> "_Near[A]":
        error = self.error + other.error + self.error * other.error + 2 * self.arithmetic.unit
        return _Near(self.value * other.value, error, self.arithmetic)

    def __radd__(self, constant: int) -> "_Near[A]":
        total = self.value + self.arithmetic.lift(np.full(1, float(constant)))
        return _Near(total, self.error + 2 * self.arithmetic.unit, self.arithmetic)

    def mismatch(self, other: "_Near[A]") -> FloatArray:
        rough = self.arithmetic.approximate
        seen = abs(rough(self.value - other.value) / rough(other.value))
        return SAFETY * (seen + self.error + other.error + 3 * self.arithmetic.unit)


class InBatch(Generic[A]):
    def __init__(self, arithmetic: Batched[A], propose: Proposer, block: Block, rounds: Indices) -> None:
        self._arithmetic, self._block, self._rounds = arithmetic, block, rounds
        self._states = states_used(block, rounds)
        self._position = np.zeros(len(block.rows), np.intp)
        self._position[self._states] = np.arange(len(self._states))
        self._queries = {freshness: Queries(arithmetic, block, freshness, rounds) for freshness in freshnesses(block)}
        self._star = None if block.theta_star is None else arithmetic.lift(np.ascontiguousarray(block.theta_star.T))
        self._distances: list[list[FloatArray]] = []
        self._logged: dict[StateValue, list[FloatArray]] = {n: [] for n in LOGGED_ARRAYS if n in block.batch.logged}
        parts = [self._measure(propose, *chunk) for chunk in rounded_grams(arithmetic, block, self._states)]
        eta = gamma(roundings(block, chunk_size(arithmetic.cells, block.d)), arithmetic.unit)  # (G)
        self._proof = Certificate(arithmetic, Measurements.joined(arithmetic, parts), eta)
        self._certified = self._proof.certified & self._in_range()

    def _measure(self, propose: Proposer, states: Indices, gram: A) -> Measurements[A]:
        arithmetic, rough = self._arithmetic, self._arithmetic.approximate
        proposal = propose(arithmetic, gram)
        weights = arithmetic.for_products(arithmetic.join([proposal.inverse, proposal.theta[:, None]], 1))
        for queries in self._queries.values():
            queries.answer(states, weights)
        measured = Measurements.of(arithmetic, gram, proposal, weights[:, :-1])
        if self._star is not None:
            star = self._star[:, self._block.lane_of_state[states]] if self._block.lanes > 1 else self._star[:, :1]
            z = proposal.theta - star
            sizes = (weighted_size(arithmetic, measured.s, vector) for vector in (z, star))
            self._distances.append([rough(form(arithmetic, gram[:-1, :-1], z)), *sizes])
        computed = gram[:-1, :-1], gram[:-1, -1], proposal.inverse, proposal.theta
        for name, values in zip(LOGGED_ARRAYS, computed, strict=True):
            if name in self._logged:
                self._logged[name].append(rough(values).copy())
        return measured

    def _in_range(self) -> Flags:
        """(U) The states whose rewards and θ* make underflow negligible."""
        block, covered = self._block, self._proof.measured.reward_squares >= SMALLEST
        if not covered.all():
            at_anchor = [anchor.gram.integers[-1, -1] != 0 for anchor in block.anchors]
            covered |= block.lane_sums((block.rows[:, -1] != 0).astype(float), at_anchor)[self._states] == 0
        if block.theta_star is not None:
            covered &= in_range(block.theta_star, (nearest_floats(block.theta_star) ** 2).sum(axis=1)).all()
        return covered

    @cached_property
    def certified_rounds(self) -> Flags:
        block, rounds = self._block, self._rounds
        certified = block.offers.covered[rounds]
        if self._certified.all():
            return certified
        used = [queries.states.reshape(block.lanes, -1) for queries in self._queries.values()]
        used += [block.after[None, rounds], block.held_after[None, rounds]]
        return certified & self._certified[self._position[np.concatenate(used)]].all(axis=0)

    def narrow(self, enclosures: Enclosures) -> None:
        block, proof = self._block, self._proof
        untouched = np.zeros(len(block.rows), bool)  # V = λI, and the ratio is 1 by definition
        untouched[block.starts[:-1]] = [anchor.gram.count == 0 for anchor in block.anchors]
        found: dict[StateValue, Interval] = {
            "log_ratio": proof.log_det(block.first_determinant).where(~untouched[self._states], 0)
        }
        if self._distances:
            found["squared_error"] = proof.squared_distance(*np.concatenate(self._distances, axis=-1))
        found |= {name: proof.entries(name, np.concatenate(parts, axis=-1)) for name, parts in self._logged.items()}
        for name, interval in found.items():
            enclosures.narrow_states(name, self._states, _or_unknown(interval, self._certified))
        for freshness, queries in self._queries.items():
            scores = proof.scores(queries.estimate, queries.variance, self._position[queries.states])
            by_round = (_or_unknown(x.reshape(-1, len(self._rounds)), self.certified_rounds) for x in scores)
            enclosures.narrow_scores(freshness, self._rounds, *by_round)

    def eliminated(self) -> Eliminated:
        """Meaningful in `certified_rounds` only."""
        arithmetic, block, rounds, proof = self._arithmetic, self._block, self._rounds, self._proof
        after, before = self._position[block.after[rounds]], self._position[block.after[rounds] - 1]
        product, exponent = scaled_product(arithmetic, proof.measured.pivots)
        u = self._queries["fresh"].played[block.lane[rounds] * len(rounds) + np.arange(len(rounds))]

        def determinant(mantissa: A, power: Indices, error: FloatArray, states: Indices) -> _Near[A]:
            scaled = arithmetic.scale(mantissa[states], (power[states] - proof.exponent[after]).astype(np.int32))
            return _Near(scaled, error[states], arithmetic)

        nonzero = (abs(arithmetic.approximate(proof.measured.pivots)) > 0).sum(axis=0)
        return Eliminated(
            missing_pivots=(block.d - nonzero[after]).astype(float),
            inverse_residual=proof.omega[after],
            pivot_product=determinant(product, exponent, np.zeros(len(exponent)), after),
            det=determinant(proof.det, proof.exponent, proof.det_error, after),
            det_before=determinant(proof.det, proof.exponent, proof.det_error, before),
            u=_Near(u, proof.omega[before], arithmetic),
            mismatch=_Near.mismatch,
        )


def _or_unknown(found: Interval, certified: Flags) -> Interval:
    return found if certified.all() else found.where(certified, Interval.unknown(()))
