"""The reference LinUCB, in floats."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from linucb_check.arithmetic.ellipsoid_peak import Floats
from linucb_check.errors import InputError
from linucb_check.simulation.selectors import Belief
from linucb_check.trace.settings import Settings


def radius_rule(settings: Settings) -> Callable[[float], float]:
    """√β as a function of log(D/D_0)."""
    if settings.alpha is not None:
        alpha = float(settings.alpha)
        return lambda growth: alpha
    assert settings.delta is not None
    assert settings.m2 is not None
    prior = math.sqrt(settings.lam) * float(settings.m2)
    surprise = 2 * (math.log(settings.delta.denominator) - math.log(settings.delta.numerator))
    sigma = float(settings.sigma)
    return lambda growth: max(1.0, prior + sigma * math.sqrt(surprise + growth))


class Learner:
    """Keeps a factor S of W = SSᵀ (Potter's update), which loses half as many digits as Sherman–Morrison."""

    def __init__(self, settings: Settings, blocks: int, dim: int, *, keep_sums: bool) -> None:
        lam = float(settings.lam)
        self._rule = radius_rule(settings)
        self._disjoint = settings.model == "disjoint"
        self._first_logdet = dim * math.log(lam)
        # [S | θ̂] of each block, so that one product gives an action's width and mean.
        self._state = np.tile(np.eye(dim, dim + 1) / math.sqrt(lam), (blocks, 1, 1))
        self._sums = np.tile(np.eye(dim, dim + 1) * lam, (blocks, 1, 1)) if keep_sums else None  # [V | b]
        self._growth = [0.0] * blocks
        self._total_growth = 0.0
        self.radius = self._rule(0.0)

    def choose(self, offer: Floats) -> tuple[int, Floats]:
        """The first maximiser of U, and U of each row, or of each arm for a context."""
        seen = (offer[..., None, :] @ self._state)[:, 0] if self._disjoint else offer.dot(self._state[0])
        spread = seen[:, :-1]
        scores = seen[:, -1] + self.radius * np.sqrt(np.vecdot(spread, spread))
        return int(scores.argmax()), scores

    def belief(self, block: int = 0) -> Belief:
        return Belief(self._state[block, :, -1].copy(), self._state[block, :, :-1].copy(), self.radius)

    def update(self, block: int, action: Floats, reward: float) -> None:
        state = self._state[block]
        seen = action.dot(state)
        spread = seen[:-1]
        u = float(spread.dot(spread))
        gain = state[:, :-1].dot(spread)
        root = math.sqrt(1 + u)
        seen[-1] = (seen[-1] - reward) * (1 + 1 / root)
        state -= gain[:, None] * (seen / (1 + u + root))
        step = math.log1p(u)
        self._growth[block] += step
        self._total_growth += step
        self.radius = self._rule(self._total_growth)
        if self._sums is not None:
            self._sums[block] += np.outer(action, np.append(action, reward))

    def state(self, name: str, block: int) -> Any:
        """The value that a trace logs under this name after an update."""
        if name in ("V", "b"):
            assert self._sums is not None
            return (self._sums[block, :, :-1] if name == "V" else self._sums[block, :, -1]).copy()
        if name in ("theta", "W"):
            return getattr(self.belief(block), name)
        logdet = self._first_logdet + self._growth[block]
        if name == "det" and abs(logdet) > 700:
            raise InputError(
                f"the determinant reaches e^{logdet:.0f}, which no float holds. Log logdet in place of det."
            )
        return logdet if name == "logdet" else math.exp(logdet)
