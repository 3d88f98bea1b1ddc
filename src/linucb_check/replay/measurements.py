"""Gauss–Jordan on a block's states in floats or pairs, with the residuals from which its error is bounded.

Nothing here is trusted to be accurate: `certificate` turns these numbers into proofs.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from linucb_check.elimination import Array, gauss_jordan, symmetric_pivots
from linucb_check.replay.block import Block, View
from linucb_check.replay.enclosures import LOGGED_ARRAYS, views
from linucb_check.replay.prefix_sums import chunk_size, rounded_grams
from linucb_check.trace.batch import Indices


def solve(arithmetic: Any, gram: Array) -> tuple[Array, Array, Array]:
    """Y ≈ W, exactly symmetric; θ̃ ≈ θ̂; and the pivots."""
    elimination = gauss_jordan(gram[:-1, :-1], arithmetic)
    Y = arithmetic.symmetrise(elimination.inverse)
    return Y, arithmetic.apply(Y, gram[:-1, -1]), elimination.pivots


class Queries:
    """⟨θ̃, a⟩ and aᵀYa for each action of some rounds. A query is one lane in one round; lanes vary slowest."""

    def __init__(self, arithmetic: Any, block: Block, view: View, rounds: Indices) -> None:
        self._arithmetic, self._block, self._rounds = arithmetic, block, rounds
        self.states = block.states_before(view, rounds).ravel()
        self._order = np.argsort(self.states, kind="stable")
        self._sorted_states = self.states[self._order]
        width = 1 if block.disjoint else block.batch.actions.shape[1]
        self._step = max(16, 4 * arithmetic.cells // ((width + block.d) * (block.d + 1)))
        self.estimate, self.variance = np.empty((2, width, len(self.states)))
        # The played action's aᵀYa, kept to full precision. When disjoint, each lane's.
        self.played = arithmetic.lift(np.zeros(len(self.states)))

    def answer(self, states: Indices, weights: Array) -> None:
        """Serve the queries on `states`, whose [Y | θ̃] are `weights`."""
        arithmetic, batch = self._arithmetic, self._block.batch
        first, last = np.searchsorted(self._sorted_states, [states[0], states[-1] + 1])
        for start in range(first, last, self._step):
            part = slice(start, min(start + self._step, last))
            queries, position = self._order[part], np.searchsorted(states, self._sorted_states[part])
            lanes, columns = np.divmod(queries, len(self._rounds))
            rounds, where, run = self._rounds[columns], _as_slice(queries), _as_slice(position)
            if self._block.disjoint:
                vectors, played = batch.actions[rounds, lanes][:, None], np.zeros_like(rounds)
            else:
                vectors, played = batch.actions[_as_slice(rounds)], batch.chosen[rounds]
            A = arithmetic.lift(vectors.transpose(1, 2, 0))
            images = arithmetic.product(A, weights[..., run] if run is not position else arithmetic.take(weights, run))
            variance = arithmetic.dot(images[:, :-1], A)
            self.estimate[:, where] = arithmetic.approximate(images[:, -1])
            self.variance[:, where] = arithmetic.approximate(variance)
            self.played[where] = variance[played, np.arange(len(queries))]


def _as_slice(index: Indices) -> Any:
    """Consecutive indices as a slice, which numpy does not copy."""
    consecutive = index[-1] - index[0] == len(index) - 1 and (index[1:] > index[:-1]).all()
    return slice(index[0], index[-1] + 1) if consecutive else index


class Measurements:
    """`of[name]` has one entry for each of `states`. With s = √diag V̂:

    residual   max_i Σ_j |V̂Y − I|_ij·s_j/s_i     amplification  sᵀ|Y|s
    misfit     ρᵀYρ for ρ = b̂ − V̂θ̃                theta_size     sᵀ|θ̃|
    distance   zᵀV̂z for z = θ̃ − θ*                distance_size  sᵀ|z|            star_size  sᵀ|θ*|
    """

    def __init__(self, arithmetic: Any, block: Block, rounds: Indices, states: Indices) -> None:
        self._arithmetic, self._block = arithmetic, block
        self.chunk = chunk_size(arithmetic.cells, block.d)
        self.queries = {view: Queries(arithmetic, block, view, rounds) for view in views(block)}
        self._star = None if block.theta_star is None else arithmetic.lift(np.ascontiguousarray(block.theta_star.T))
        parts = defaultdict(list)
        for chunk, gram in rounded_grams(arithmetic, block, states):
            for name, value in self._measure(chunk, gram).items():
                parts[name].append(value)
        self.pivots, self.other_pivots = (arithmetic.join(parts.pop(name), -1) for name in ("pivots", "other_pivots"))
        self.of = {name: np.concatenate(values, axis=-1) for name, values in parts.items()}

    def _measure(self, states: Indices, gram: Array) -> dict[str, Any]:
        arithmetic, block = self._arithmetic, self._block
        rough, apply = arithmetic.approximate, arithmetic.apply

        def form(matrix: Array, vector: Array) -> Any:
            return rough(apply(apply(matrix, vector)[None], vector)[0])

        def size(vector: Array) -> Any:
            return np.einsum("in,in->n", s, abs(rough(vector)))

        V, b, diagonal = gram[:-1, :-1], gram[:-1, -1], np.arange(block.d)
        Y, theta, pivots = solve(arithmetic, gram)
        weights = arithmetic.for_products(arithmetic.join([Y, theta[:, None]], 1))
        for queries in self.queries.values():
            queries.answer(states, weights)

        s = np.sqrt(rough(V)[diagonal, diagonal])
        residual = arithmetic.product(V, weights[:, :-1])
        residual[diagonal, diagonal] -= arithmetic.lift(np.ones(1))
        found = {
            "pivots": pivots,
            "other_pivots": symmetric_pivots(V, arithmetic),
            "s": s,
            "reward_squares": rough(gram[-1, -1]).copy(),
            "residual": (arithmetic.weigh(residual, s) / s).max(axis=0),
            "amplification": np.einsum("in,in->n", s, arithmetic.weigh(Y, s)),
            "misfit": form(Y, b - apply(V, theta)),
            "theta_size": size(theta),
        }
        if self._star is not None:
            star = self._star[:, block.lane_of_state[states]] if block.disjoint else self._star[:, :1]
            z = theta - star
            found |= {"distance": form(V, z), "distance_size": size(z), "star_size": size(star)}
        for name, value in zip(LOGGED_ARRAYS, (V, b, Y, theta), strict=True):
            if name in block.batch.logged:
                found[name] = rough(value).copy()
                found["W_diagonal"] = rough(Y)[diagonal, diagonal]
        return found
