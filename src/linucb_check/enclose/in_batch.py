"""Enclose many rounds at once in floats or pairs: propose an inverse for each state, and certify it."""

from dataclasses import replace
from functools import cached_property
from typing import Generic

import numpy as np

from linucb_check.arithmetic.certificate import (
    Certificate,
    Measurements,
    Proposer,
    form,
    scaled_product,
    weighted_size,
)
from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.arithmetic.floats import SMALLEST, FloatArray, in_range
from linucb_check.arithmetic.interval import Interval
from linucb_check.enclose.enclosures import (
    LOGGED_ARRAYS,
    Enclosures,
    StateValue,
    freshnesses,
    matrix_states,
    states_used,
)
from linucb_check.enclose.identities import Eliminated, Near
from linucb_check.enclose.queries import Queries
from linucb_check.model.block import Block
from linucb_check.model.prefix_sums import gram_errors, rounded_grams
from linucb_check.trace.batch import Flags, Indices


class InBatch(Generic[A]):
    def __init__(
        self, arithmetic: Batched[A], propose: Proposer, block: Block, rounds: Indices, every_array: bool = False
    ) -> None:
        self._arithmetic, self._block, self._rounds = arithmetic, block, rounds
        self._states, self._made = states_used(block, rounds), block.made_by(rounds)
        self._position = np.zeros(len(block.rows), np.intp)
        self._position[self._states] = np.arange(len(self._states))
        self._queries = {freshness: Queries(arithmetic, block, freshness, rounds) for freshness in freshnesses(block)}
        self._star = None if block.theta_star is None else arithmetic.lift(np.ascontiguousarray(block.theta_star.T))
        self._distances: list[list[FloatArray]] = []
        wanted = (name for name in LOGGED_ARRAYS if every_array or name in block.batch.logged)
        self._logged: dict[StateValue, list[FloatArray]] = {name: [] for name in wanted}
        self._kept = {} if every_array else matrix_states(block)
        self._next_forms: list[A] = []  # AᵀYA, for the A that leads on from each state
        parts = [self._measure(propose, *chunk) for chunk in rounded_grams(arithmetic, block, self._states)]
        measured = Measurements.joined(arithmetic, parts)
        eta, squares = gram_errors(arithmetic, block, self._states, np.vstack([measured.s**2, measured.reward_squares]))
        self._proof = Certificate(arithmetic, replace(measured, reward_squares=self._not_tiny(squares)), eta)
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
        if not self._block.is_plain:
            following = arithmetic.lift(self._block.rows[(states + 1) % len(self._block.rows), :-1].T)
            self._next_forms.append(form(arithmetic, proposal.inverse, following))
        computed = gram[:-1, :-1], gram[:-1, -1], proposal.inverse, proposal.theta
        for name, values in zip(LOGGED_ARRAYS, computed, strict=True):
            if name in self._logged:
                self._logged[name].append(rough(values).compress(self._is_kept(name, states), axis=-1))
        return measured

    def _is_kept(self, name: StateValue, states: Indices) -> Flags:
        return np.isin(states, self._kept[name]) if name in self._kept else np.ones(len(states), bool)

    def _not_tiny(self, reward_squares: FloatArray) -> FloatArray:
        """(U) An x² that is not exactly 0 must be in range. One that has faded is raised, as any upper bound serves."""
        block = self._block
        if reward_squares.min() >= SMALLEST:
            return reward_squares
        is_tiny = block.is_rewarded[self._states] & (reward_squares < SMALLEST)
        return np.where(is_tiny, SMALLEST if block.is_long else np.nan, reward_squares)

    def _in_range(self) -> Flags:
        """(U) The states whose θ* and last action make underflow negligible. A plain block's are among its offers."""
        block, covered = self._block, np.ones(len(self._states), bool)
        if block.theta_star is not None:
            covered &= in_range(block.theta_star).all()
        if not block.is_plain:
            covered &= in_range(block.rows[self._states, :-1])
        return covered

    @cached_property
    def certified_rounds(self) -> Flags:
        certified = np.ones(len(self._block.rows), bool)
        certified[self._states] = self._certified
        return self._block.rounds_within(certified, self._rounds) & self._block.offers.covered[self._rounds]

    @cached_property
    def _gains(self) -> Near[A]:
        """Of each state that was made."""
        arithmetic, block, made = self._arithmetic, self._block, self._made
        earlier = self._position[made.earlier]
        if block.is_plain:
            u = self._queries["fresh"].played[block.lane[self._rounds] * len(self._rounds) + made.owners]
            return Near(u, self._proof.omega[earlier], arithmetic)
        u = arithmetic.join(self._next_forms, -1)[earlier]
        u[~made.is_update] = 0
        weights = arithmetic.lift(block.leading.factors("weights")[made.states])
        return Near(u, self._proof.omega[earlier], arithmetic) * Near(weights, np.full(1, arithmetic.unit), arithmetic)

    def narrow(self, enclosures: Enclosures) -> None:
        block, proof = self._block, self._proof
        found: dict[StateValue, Interval] = {"log_ratio": proof.log_det(block.first_determinant)}
        if self._distances:
            found["squared_error"] = proof.squared_distance(*np.concatenate(self._distances, axis=-1))
        enclosures.take_states(block, self._states, found, self._certified)
        for name, parts in self._logged.items():
            kept = np.flatnonzero(self._is_kept(name, self._states))
            entries = proof.entries(name, np.concatenate(parts, axis=-1), kept)
            enclosures.take_states(block, self._states[kept], {name: entries}, self._certified[kept])
        if not block.is_plain:
            enclosures.take_gains(self._made, self._gains, self.certified_rounds)
        for freshness, queries in self._queries.items():
            scores = proof.scores(queries.estimate, queries.variance, self._position[queries.states])
            by_round = [x.reshape(-1, len(self._rounds)) for x in scores]
            enclosures.take_scores(freshness, self._rounds, by_round, self.certified_rounds)

    def eliminated(self) -> Eliminated:
        """Meaningful in `certified_rounds` only."""
        arithmetic, block, proof = self._arithmetic, self._block, self._proof
        after, before = self._position[self._made.states], self._position[self._made.earlier]
        product, exponent = scaled_product(arithmetic, proof.measured.pivots)

        def determinant(mantissa: A, power: Indices, error: FloatArray, states: Indices) -> Near[A]:
            scaled = arithmetic.scale(mantissa[states], (power[states] - proof.exponent[after]).astype(np.int32))
            return Near(scaled, error[states], arithmetic)

        nonzero = (abs(arithmetic.approximate(proof.measured.pivots)) > 0).sum(axis=0)
        return Eliminated(
            missing_pivots=(block.d - nonzero[after]).astype(float),
            inverse_residual=proof.omega[after],
            pivot_product=determinant(product, exponent, np.zeros(len(exponent)), after),
            det=determinant(proof.det, proof.exponent, proof.det_error, after),
            det_before=determinant(proof.det, proof.exponent, proof.det_error, before),
            gain=self._gains,
            mismatch=Near.mismatch,
        )
