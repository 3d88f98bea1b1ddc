"""LinUCB exactly as the theorem states it, on counting numbers, with the audit's own elimination."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from linucb_check.arithmetic.elimination import gauss_jordan
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.arithmetic.scalars import Objects, Scalars, elementwise
from linucb_check.experiments.cost.counting import Counted, Counts
from linucb_check.model.learner import Learner
from linucb_check.model.radius import FloatRadius

SETTINGS = {"lam": 1, "delta": 0.05, "m2": 0.5, "sigma": 1}


class TextbookLearner(Learner):
    """The state before round 1 is given, and costs nothing."""

    def __init__(self, dim: int) -> None:
        super().__init__(FloatRadius.of(**SETTINGS), *self.untrained(1, dim, SETTINGS["lam"]))
        self.tallies = {part: Counts() for part in ("elimination", "update", "scoring")}
        self._tally, self._first_det = Counts(), SETTINGS["lam"] ** dim
        self._V, self._b, self._W, self._theta = (self._numbers(x[0]) for x in (self.V, self.b, self.W, self.theta))

    def scores(self, offer: FloatArray) -> FloatArray:
        with self._charge("scoring"):
            scores = [self._theta @ a + self.radius * (a @ (self._W @ a)).sqrt() for a in self._numbers(offer)]
            max(scores)
        return _values(scores)

    def learn(self, lane: int, action: FloatArray, reward: float) -> None:
        a = self._numbers(action)
        with self._charge("update"):
            self._V, self._b = self._V + a[:, None] * a, self._b + a * reward
        with self._charge("elimination"):
            done = gauss_jordan(self._V, Scalars())
            det: Any = math.prod(done.pivots, start=done.sign)
            self._W = done.inverse
        with self._charge("update"):
            self._theta, growth = self._W @ self._b, (det / self._first_det).log()
            radius = self._rule(growth)
        self.W[0], self.theta[0], self._growth[0] = _values(self._W), _values(self._theta), growth.value
        self.radius = getattr(radius, "value", radius)

    def _numbers(self, values: FloatArray) -> Objects:
        return elementwise(lambda value: Counted(value, self._tally), values)

    @contextmanager
    def _charge(self, part: str) -> Iterator[None]:
        self._tally.clear()
        yield
        self.tallies[part] += self._tally


def _values(numbers: Any) -> FloatArray:
    return elementwise(lambda number: number.value, numbers).astype(float)
