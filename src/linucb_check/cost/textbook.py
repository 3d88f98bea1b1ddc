"""LinUCB exactly as the theorem states it, on counting numbers, with the audit's own elimination."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from linucb_check.arithmetic.ellipsoid_peak import Floats
from linucb_check.arithmetic.scalars import Objects, Scalars, elementwise
from linucb_check.cost.counting import Counted, Tally
from linucb_check.elimination import gauss_jordan
from linucb_check.simulation import Belief

SETTINGS = {"lam": 1, "delta": 0.05, "m2": 0.5, "sigma": 1}


class TextbookLearner:
    """The state before round 1 is given, and costs nothing."""

    def __init__(self, dim: int) -> None:
        self.tallies = {part: Tally() for part in ("elimination", "update", "scoring")}
        self._tally = Tally()
        self._prior = math.sqrt(SETTINGS["lam"]) * SETTINGS["m2"]
        self._surprise = 2 * math.log(1 / SETTINGS["delta"])
        self._first_det = SETTINGS["lam"] ** dim
        self.V, self.W = self._numbers(np.eye(dim) * SETTINGS["lam"]), self._numbers(np.eye(dim) / SETTINGS["lam"])
        self.b, self.theta = self._numbers(np.zeros(dim)), self._numbers(np.zeros(dim))
        self.det: Any = Counted(self._first_det, self._tally)
        self._set_radius()

    def choose(self, offer: Floats) -> tuple[int, Floats]:
        with self._charge("scoring"):
            scores = [self.theta @ a + self.radius * (a @ (self.W @ a)).sqrt() for a in self._numbers(offer)]
            chosen = max(range(len(scores)), key=scores.__getitem__)
        return chosen, _values(scores)

    def update(self, block: int, action: Floats, reward: float) -> None:
        a = self._numbers(action)
        with self._charge("update"):
            self.V, self.b = self.V + a[:, None] * a, self.b + a * reward
        with self._charge("elimination"):
            done = gauss_jordan(self.V, Scalars())
            self.W, self.det = done.inverse, math.prod(done.pivots, start=done.sign)
        with self._charge("update"):
            self.theta = self.W @ self.b
            self._set_radius()

    def belief(self) -> Belief:
        return Belief(_values(self.theta), np.linalg.cholesky(_values(self.W)), self.radius)

    def state(self, name: str, block: int) -> Floats:
        return _values(getattr(self, name))

    def _set_radius(self) -> None:
        rho = self._prior + SETTINGS["sigma"] * (self._surprise + (self.det / self._first_det).log()).sqrt()
        self.radius: float = rho.value if rho > 1 else 1.0

    def _numbers(self, values: Floats) -> Objects:
        return elementwise(lambda value: Counted(value, self._tally), values)

    @contextmanager
    def _charge(self, part: str) -> Iterator[None]:
        self._tally.clear()
        yield
        self.tallies[part] += self._tally


def _values(numbers: Any) -> Floats:
    return elementwise(lambda number: number.value, numbers).astype(float)
