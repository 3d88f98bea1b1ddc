"""bayesianbandits has no LinUCB. Its `NormalRegressor` is the same ridge regression, so its state can be checked."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from bayesianbandits import EXP3A, ContextualAgent, LipschitzContextualAgent, NormalRegressor

from linucb_check.adapters.wrapped import Wrapped, from_upper, rows
from linucb_check.errors import InputError
from linucb_check.trace.numbers import exact


def wrap(model: Any, settings: Mapping[str, Any]) -> Wrapped:
    if not isinstance(model, ContextualAgent | LipschitzContextualAgent):
        raise InputError(
            f"of bayesianbandits, wrap a ContextualAgent or a LipschitzContextualAgent, not {type(model).__name__}."
        )
    if isinstance(model.policy, EXP3A):
        raise InputError("EXP3A weights each update by a probability that cannot be recorded. Use another policy.")
    return _Agent(model, settings)


class _Agent(Wrapped):
    """A regressor's precision is alpha·I + beta·ΣAAᵀ, which is beta·V for λ = alpha/beta."""

    _library, _tested = "bayesianbandits", "1.5.0"

    @property
    def _is_shared(self) -> bool:
        return isinstance(self._model, LipschitzContextualAgent)

    def _read_settings(self) -> dict[str, Any]:
        learners = [arm.learner for arm in self._model.arms]
        # Its subclasses learn the prior or the noise too.
        if any(type(learner) is not NormalRegressor for learner in learners):
            raise InputError("every arm's learner must be a plain NormalRegressor: only that is LinUCB's regression.")
        if len(lams := {exact(learner.alpha) / exact(learner.beta) for learner in learners}) > 1:
            raise InputError("the arms differ in alpha/beta, and a trace has one λ. Give them the same prior.")
        self._note("has no LinUCB: its upper bound is a sampled quantile. Only its state is checked.")
        if any(self._read(learner, "forgetting") is not None for learner in learners):
            self._note("forgets old rounds under `forgetting`, which LinUCB does not.")
        return {"model": "shared" if self._is_shared else "disjoint", "lam": lams.pop(), "policy": "any"}

    def _labels(self) -> list[Hashable]:
        return [arm.action_token for arm in self._model.arms]

    def _is_trained(self) -> bool:
        learners = (arm.learner for arm in self._model.arms)
        return any(hasattr(learner, "coef_") and not self._read(learner, "_prior_is_fresh") for learner in learners)

    def _state(self, arm: Hashable) -> dict[str, Any]:
        learner = self._model.learner if self._is_shared else self._model.arm(arm).learner
        V = from_upper(rows(self._read(learner, "cov_inv_"))) / learner.beta
        return {"V": V, "theta": np.array(self._read(learner, "coef_"))}

    def select_for_update(self, token: Any) -> Any:
        self._model.select_for_update(token)
        return self

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        model, token = self._model, self._model.arm_to_update.action_token
        features = rows(model.arm_featurizer.transform(X, action_tokens=[token]) if self._is_shared else X, float)
        # A row of weight w is the row √w times as long.
        roots = np.ones(len(features)) if sample_weight is None else np.sqrt(np.asarray(sample_weight, float))
        arms = [None if self._is_shared else token] * len(features)
        return self._learn(
            lambda: model.update(X, y, sample_weight), arms, features * roots[:, None], np.ravel(y) * roots
        )

    def decay(self, *arguments: Any, **keywords: Any) -> Any:
        self._note("forgets old rounds in decay(), which LinUCB does not.")
        return self._model.decay(*arguments, **keywords)
