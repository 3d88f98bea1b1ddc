"""The ridge regressions of a replay, and what they say about the offers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from linucb_check.allowance.estimates import RoundingEstimate, score_errors
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.systems import Lazy, OneAtATime, Stack, Stacked, groups
from linucb_check.trace.batch import Flags, Indices

_UPDATES_APART = 8  # the factor within which large states of a lane share an estimate of their rounding


@dataclass(frozen=True)
class Models:
    """A stack of ridge regressions, one for each Gram matrix."""

    shown: Stacked | OneAtATime  # the V that is logged
    used: Stacked | OneAtATime  # the V whose inverse is W: the same, but for one fault
    b: FloatArray
    lanes: Indices
    older: Indices  # the place in the stack of each model before its latest update
    updates: FloatArray
    kept: FloatArray  # the product of the discounts so far
    singular: Flags  # no inverse exists, and W is a stand-in
    ridge: float
    diagonal: FloatArray  # of V
    squares: FloatArray  # ΣA_i²
    reward_norm: FloatArray  # √ΣX²
    estimates: dict[float, RoundingEstimate] = field(default_factory=dict)  # a cache

    @property
    def is_stacked(self) -> bool:
        return isinstance(self.shown, Stacked)

    @property
    def V(self) -> Stack:
        return self.shown.V

    @property
    def W(self) -> Stack:
        return self.used.W

    @property
    def logdet(self) -> Stack:
        return self.shown.logdet

    @property
    def conditioning(self) -> Lazy:
        """‖V‖/λ, with the least eigenvalue of V for λ if that is less."""

        def of_state(state: int) -> float:
            V, W = (abs(matrices[np.array([state])]).sum(axis=2).max() for matrices in (self.V, self.W))
            return float(V * np.maximum(W, 1 / self.ridge))

        return Lazy(of_state)

    @property
    def mass(self) -> FloatArray:
        """At least Σ|X||A|."""
        return np.sqrt(self.squares) * self.reward_norm[:, None]

    def corner(self, name: str, states: Indices, features: Indices | None) -> FloatArray:
        """Return `V` or `W` of those states: whole, or the rows and columns of some features."""
        if features is None:
            return getattr(self, name)[states]
        units = np.tile(features[:, None] == np.arange(self.b.shape[1]), (len(states), 1, 1)).astype(float)
        return (self.shown if name == "V" else self.used).times(name, states, units)[..., features]

    def rounding(
        self,
        epsilon: float,
        states: Indices,
        needed: Flags,
        measure: Callable[[RoundingEstimate, Indices, Any], FloatArray],
    ) -> FloatArray:
        """Return `measure(estimate, places in it, places in states)` for all the states, or 0 where it is not needed.

        An estimate costs O(d³), so large states take that of a later one in their lane.
        """
        if self.is_stacked:
            if epsilon not in self.estimates:
                self.estimates[epsilon] = self._estimate(epsilon, np.arange(len(self.b)))
            return measure(self.estimates[epsilon], states, slice(None))
        ages = np.log1p(self.updates[states].clip(0)) // np.log(_UPDATES_APART)
        keys = np.where(self.updates[states] > 0, self.lanes[states] + (self.lanes.max() + 1) * ages, -1)
        parts = []
        for _, places in groups(np.where(needed, keys, -2).astype(np.intp)):
            if (places & needed).any():
                estimate = self._estimate(epsilon, states[places].max(keepdims=True))
                parts.append((places, measure(estimate, np.zeros(1, np.intp), places)))
        found = np.zeros((len(states), *parts[0][1].shape[1:]))
        for places, part in parts:
            found[places] = part
        return found

    def _estimate(self, epsilon: float, states: Indices) -> RoundingEstimate:
        V, b, mass, updates = (values[states] for values in (self.V, self.b, self.mass, self.updates))
        return RoundingEstimate.of(epsilon, V, b, mass, updates, self.ridge)


@dataclass(frozen=True)
class Outlook:
    """What the models say about the offers of m rounds: (m, K) arrays unless noted."""

    models: Models
    index: Indices  # (m, blocks): the place in the stack of each round's models
    features: FloatArray  # (m, K, d)
    mean: FloatArray
    variance: FloatArray  # aᵀWa
    trained: Flags
    singular: Flags
    rounds: Indices  # (m,): the first round that saw these models
    _errors: dict[float, FloatArray] = field(default_factory=dict)  # a cache, with NaN where nothing was needed yet

    def rounding(self, epsilon: float, needed: Flags) -> FloatArray:
        """Return (3, m, K): aᵀWa, and what rounding can do to ⟨θ̂, a⟩ and to √(aᵀWa), at least where it is needed."""
        offers = self.features.reshape(self.index.size, -1, self.features.shape[2])

        def measure(estimate: RoundingEstimate, at: Indices, places: Any) -> FloatArray:
            u, u_error = estimate.forms(at, offers[places])
            return np.stack([u, *score_errors(u, u_error, estimate.mean_factor[at, None])], axis=-1)

        errors = self._errors.setdefault(epsilon, np.full((*offers.shape[:2], 3), np.nan))
        is_new = np.isnan(errors[:, 0, 0]) & (needed.reshape(len(offers), -1).any(axis=1) | self.models.is_stacked)
        if is_new.any():
            errors[is_new] = self.models.rounding(epsilon, self.index.ravel(), is_new, measure)[is_new]
        return np.nan_to_num(errors).reshape(len(self.index), -1, 3).transpose(2, 0, 1)
