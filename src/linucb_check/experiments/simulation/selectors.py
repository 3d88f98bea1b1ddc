"""Choosing from a compact set."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from linucb_check.arithmetic.ellipsoid_peak import peak_from_factors
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.errors import InputError
from linucb_check.trace.batch import ActionSet


@dataclass(frozen=True)
class Belief:
    """What the learner knows when it chooses: θ̂, √β and a factor S of W = SSᵀ."""

    theta: FloatArray
    factor: FloatArray
    radius: float

    @cached_property
    def W(self) -> FloatArray:
        return self.factor @ self.factor.T

    def scores(self, actions: ArrayLike) -> FloatArray:
        """U of an action, or of each row."""
        actions = np.asarray(actions, dtype=float)
        return actions @ self.theta + self.radius * np.linalg.norm(actions @ self.factor, axis=-1)


Selector = Callable[[ActionSet, Belief], ArrayLike]


def best_action(action_set: ActionSet, belief: Belief) -> FloatArray:
    """A maximiser of U over the set."""
    data, dim = np.asarray(action_set.data, dtype=float), len(belief.theta)
    if action_set.kind in ("ball", "ellipsoid"):
        try:
            shape = data * np.eye(dim) if action_set.kind == "ball" else np.linalg.cholesky(data)
        except np.linalg.LinAlgError:
            raise InputError("the ellipsoid's Q is singular in floats. Give a rounder one, or a selector") from None
        return peak_from_factors(belief.factor, belief.theta, belief.radius, shape)[0]
    # U is convex, so it peaks at a vertex.
    if action_set.kind == "box":
        data = np.where(np.arange(2**dim)[:, None] >> np.arange(dim) & 1, data[1], data[0])
    return data[np.argmax(belief.scores(data))]


def reach(action_set: ActionSet) -> float:
    """The largest norm in the set, rounded upward."""
    data = np.asarray(action_set.data, dtype=float)
    if action_set.kind == "ball":
        return float(data)
    if action_set.kind == "ellipsoid":
        longest = np.sqrt(np.linalg.eigvalsh(data)[-1])
    else:
        longest = np.linalg.norm(np.abs(data).max(axis=0) if action_set.kind == "box" else data, axis=-1).max()
    return float(longest) * (1 + 1e-12)
