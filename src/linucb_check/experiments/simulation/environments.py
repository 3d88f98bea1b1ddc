"""What a simulated learner faces."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.trace.batch import ActionSet

NOISES = ("gaussian", "bounded", "bernoulli")

_NUMBERS_A_DRAW = 2**13


class Environment(Protocol):
    """A linear bandit. Its class, or any function, makes one from a `numpy.random.Generator`."""

    @property
    def theta_star(self) -> ArrayLike:
        """A vector, or one row an arm for the disjoint model."""

    def offer(self) -> ArrayLike | Mapping[str, Any] | ActionSet:
        """The next round's actions (K×d), context (d, disjoint model) or compact set, such as {"ball": 1}."""

    def reward(self, action: FloatArray, chosen: int | None) -> float:
        """The reward of the played features. `chosen` is their index, or None in a compact set."""


class RandomEnvironment:
    """Fresh random actions in every round, or one compact set. A longer run begins like a shorter one."""

    def __init__(
        self,
        rng: np.random.Generator,
        *,
        theta_star: FloatArray,
        arms: int,
        length: float,
        noise: str,
        noise_scale: float,
        action_set: ActionSet | None,
    ) -> None:
        self.theta_star = theta_star
        self._offer_rng, self._noise_rng = rng.spawn(2)
        self._shape = (arms, len(theta_star)) if theta_star.ndim == 1 else theta_star.shape[1:]
        self._length, self._noise, self._scale, self._action_set = length, noise, noise_scale, action_set
        self._offers: list[FloatArray] = []
        self._draws: list[float] = []

    def offer(self) -> FloatArray | ActionSet:
        if self._action_set is not None:
            return self._action_set
        if not self._offers:
            shape = (1 + _NUMBERS_A_DRAW // int(np.prod(self._shape)), *self._shape)
            # Lengths stay a little below L, so that rounding cannot take one past it.
            lengths = self._length * self._offer_rng.uniform(0.5, 0.999, (*shape[:-1], 1))
            self._offers = list(lengths * directions(self._offer_rng, shape, self._noise))
        return self._offers.pop()

    def reward(self, action: FloatArray, chosen: int | None) -> float:
        if not self._draws:
            draw = self._noise_rng.standard_normal if self._noise == "gaussian" else self._noise_rng.random
            self._draws = draw(1024).tolist()
        mean = float(action.dot(self.theta_star if self.theta_star.ndim == 1 else self.theta_star[chosen]))
        number = self._draws.pop()
        if self._noise == "gaussian":
            return mean + self._scale * number
        if self._noise == "bounded":
            return mean + self._scale * (2 * number - 1)
        # A centred coin of span 2·scale. At scale 1/2 and a mean in [0, 1], the reward is exactly 0 or 1.
        chance = min(abs(mean), 1.0)
        return 2 * self._scale * (number < chance) + (mean - 2 * self._scale * chance)


def directions(rng: np.random.Generator, shape: tuple[int, ...], noise: str) -> FloatArray:
    """Unit vectors along the last axis. For Bernoulli rewards they are positive, so that means are probabilities."""
    vectors = rng.standard_normal(shape)
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[..., None]
    return np.abs(vectors) if noise == "bernoulli" else vectors
