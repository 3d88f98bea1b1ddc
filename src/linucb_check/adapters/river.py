"""river: `bandit.LinUCBDisjoint`. Its contexts are dicts, whose features may first appear in any round."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from river.bandit import LinUCBDisjoint
from river.linear_model import BayesianLinearRegression

from linucb_check.adapters.ledger import Ledger, Round, State
from linucb_check.adapters.wrapped import Wrapped
from linucb_check.errors import InputError
from linucb_check.formats import Trace
from linucb_check.trace.numbers import exact


def wrap(model: Any, settings: Mapping[str, Any]) -> Wrapped:
    if not isinstance(model, LinUCBDisjoint):
        raise InputError(f"of river, wrap bandit.LinUCBDisjoint, not {type(model).__name__}.")
    return _Policy(model, settings)


class _Policy(Wrapped):
    """Each arm is a Bayesian regression with precision alpha·I + beta·ΣAAᵀ, which is beta·V for λ = alpha/beta."""

    __slots__ = ("_columns",)
    _library, _tested = "river", "0.27 and 0.28"

    def _read_settings(self) -> dict[str, Any]:
        model = self._model
        self._read(BayesianLinearRegression(), "_idx")  # refuse an older river now, and not after an update
        self._note("has the bonus α·√(1 + aᵀWa), where LinUCB has α·√(aᵀWa).")
        if model.smoothing is not None:
            self._note("forgets old rounds under smoothing, which LinUCB does not.")
        return {"model": "disjoint", "lam": exact(model.alpha) / exact(model.beta), "alpha": model.beta**-0.5}

    def _is_trained(self) -> bool:
        return any(self._read(self._model, "_counts").values())

    def _state(self, arm: Hashable) -> dict[str, Any]:
        regression, beta = self._read(self._model, "_bayes_lin_regs")[arm], self._model.beta
        names = list(self._read(regression, "_idx"))
        used, theta = slice(len(names)), np.array([regression.predict_one({name: 1.0}) for name in names])
        # Of its two matrices, the one that its choices come from.
        if self._model.smoothing is None:
            return {"names": names, "theta": theta, "W": self._read(regression, "_ss_inv_arr")[used, used] * beta}
        return {"names": names, "theta": theta, "V": self._read(regression, "_ss_arr")[used, used] / beta}

    def _key(self, features: Any) -> Hashable:
        return frozenset(zip(features, map(super()._key, features.values()), strict=True))

    def pull(self, arm_ids: Any, context: Any = None) -> Any:
        arm = self._model.pull(arm_ids, context=context)
        self._meet(arm_ids)
        if self._read(self._model, "_counts")[arm] >= self._model.burn_in:
            self._predicted([context], [arm], list(dict.fromkeys(arm_ids)), None)
        return arm

    def update(self, arm_id: Any, context: Any, *reward_args: Any, **reward_kwargs: Any) -> Any:
        def call() -> Any:
            return self._model.update(arm_id, context, *reward_args, **reward_kwargs)

        return self._learn(call, [arm_id], [dict(context or {})], reward_args[:1])

    def _trace(self, ledger: Ledger, choices: bool = True, note: str | None = None) -> Trace:
        names = dict.fromkeys(name for round in ledger.rounds for name in round.features)
        self._columns = {name: column for column, name in enumerate(names)}
        return super()._trace(ledger, choices, note)

    def _fields(self, round: Round, state: State) -> dict[str, Any]:
        """A missing feature is 0, and one that an arm has not met has the state of the prior, as in river."""
        d, lam = len(self._columns), self._model.alpha / self._model.beta
        used = [self._columns[name] for name in state.get("names", ())]
        prior = {"V": np.eye(d) * lam, "W": np.eye(d) / lam, "theta": np.zeros(d)}
        whole = {name: padded for name, padded in prior.items() if name in state}
        for name, padded in whole.items():
            padded[np.ix_(*[used] * padded.ndim)] = state[name]
        context = np.array([round.features.get(name, 0) for name in self._columns], float)
        return super()._fields(replace(round, features=context), whole)


class Learner:
    """river's LinUCBDisjoint, for `check_implementation(Learner, model="disjoint")`."""

    def __init__(self, dim: int, arms: int, lam: float, alpha: float) -> None:
        self.arms, self.policy = range(arms), LinUCBDisjoint(alpha=lam / alpha**2, beta=alpha**-2, seed=0)

    def select(self, context: Any) -> int:
        return self.policy.pull(self.arms, context=dict(enumerate(context)))

    def update(self, chosen: int, context: Any, reward: float) -> None:
        self.policy.update(chosen, dict(enumerate(context)), reward)
