"""The scores of a block's offers under proposed inverses, in plain floats. A certificate bounds their errors."""

from typing import Any, Generic

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.model.block import Block, Freshness
from linucb_check.trace.batch import Indices


class Queries(Generic[A]):
    """⟨θ̃, a⟩ and aᵀYa for each action of some rounds. A query is one lane in one round; lanes vary slowest."""

    def __init__(self, arithmetic: Batched[A], block: Block, freshness: Freshness, rounds: Indices) -> None:
        self._arithmetic, self._block, self._rounds = arithmetic, block, rounds
        self.states = block.states_before(freshness, rounds).ravel()
        self._order = np.argsort(self.states, kind="stable")
        self._sorted_states = self.states[self._order]
        width = block.lane_width
        self._step = max(16, 4 * arithmetic.cells // ((width + block.d) * (block.d + 1)))
        self.estimate, self.variance = np.empty((2, width, len(self.states)))
        # The played action's aᵀYa, kept to full precision. Of the other lanes, any action's.
        self.played = arithmetic.lift(np.zeros(len(self.states)))

    def answer(self, states: Indices, weights: A) -> None:
        """Serve the queries on `states`, whose [Y | θ̃] are `weights`."""
        arithmetic, batch = self._arithmetic, self._block.batch
        first, last = np.searchsorted(self._sorted_states, [states[0], states[-1] + 1])
        for start in range(first, last, self._step):
            part = slice(start, min(start + self._step, last))
            queries, position = self._order[part], np.searchsorted(states, self._sorted_states[part])
            lanes, columns = np.divmod(queries, len(self._rounds))
            rounds, where, run = self._rounds[columns], _as_slice(queries), _as_slice(position)
            by_lane, played = self._block.by_lane(batch.actions), batch.chosen[rounds] % self._block.lane_width
            vectors = by_lane[_as_slice(rounds), 0] if self._block.lanes == 1 else by_lane[rounds, lanes]
            offers = arithmetic.lift(vectors.transpose(1, 2, 0))
            images = arithmetic.product(
                offers, weights[..., run] if run is not position else arithmetic.take(weights, run)
            )
            variance = arithmetic.dot(images[:, :-1], offers)
            self.estimate[:, where] = arithmetic.approximate(images[:, -1])
            self.variance[:, where] = arithmetic.approximate(variance)
            self.played[where] = variance[played, np.arange(len(queries))]


def _as_slice(index: Indices) -> Any:
    """Consecutive indices as a slice, which numpy does not copy."""
    consecutive = index[-1] - index[0] == len(index) - 1 and (index[1:] > index[:-1]).all()
    return slice(index[0], index[-1] + 1) if consecutive else index
