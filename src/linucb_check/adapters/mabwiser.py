"""mabwiser: a `MAB` with a linear learning policy."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from mabwiser.mab import MAB, LearningPolicy

from linucb_check.adapters.wrapped import Wrapped
from linucb_check.errors import InputError


def wrap(model: Any, settings: Mapping[str, Any]) -> Wrapped:
    linear = LearningPolicy.LinUCB, LearningPolicy.LinTS, LearningPolicy.LinGreedy
    if not isinstance(model, MAB) or not isinstance(model.learning_policy, linear) or model.neighborhood_policy:
        raise InputError("of mabwiser, wrap a MAB with LinUCB, LinTS or LinGreedy, and no neighborhood policy.")
    if model.learning_policy.scale:
        raise InputError(
            "with scale=True, mabwiser standardises each arm's contexts by statistics that keep changing, which is "
            "not LinUCB on any fixed features. Scale the contexts yourself, and pass scale=False."
        )
    return _Mab(model, settings)


class _Mab(Wrapped):
    _library, _tested = "mabwiser", "2.7.4"

    @property
    def _is_linucb(self) -> bool:
        return isinstance(self._model.learning_policy, LearningPolicy.LinUCB)

    def _read_settings(self) -> dict[str, Any]:
        policy = self._model.learning_policy
        rule = {"alpha": policy.alpha} if self._is_linucb else {"policy": "any"}
        return {"model": "disjoint", "lam": policy.l2_lambda, **rule}

    def _labels(self) -> list[Hashable]:
        return self._model.arms

    def _regressions(self) -> Any:
        return self._read(self._model, "_imp.arm_to_model")

    def _is_trained(self) -> bool:
        matrices = (self._read(regression, "A") for regression in self._regressions().values())
        lam = self._model.learning_policy.l2_lambda
        return any(V is not None and (lam * np.eye(len(V)) != V).any() for V in matrices)

    def _state(self, arm: Hashable) -> dict[str, Any]:
        regression, names = self._regressions()[arm], {"V": "A", "b": "Xty", "W": "A_inv", "theta": "beta"}
        return {name: np.array(self._read(regression, attribute)) for name, attribute in names.items()}

    def fit(self, decisions: Any, rewards: Any, contexts: Any = None) -> Any:
        return self._fit(self._model.fit, decisions, rewards, contexts, afresh=True)

    def partial_fit(self, decisions: Any, rewards: Any, contexts: Any = None) -> Any:
        return self._fit(self._model.partial_fit, decisions, rewards, contexts, afresh=False)

    def _fit(self, method: Any, decisions: Any, rewards: Any, contexts: Any, afresh: bool) -> Any:
        arms = list(decisions)
        features = np.array(contexts, ndmin=1)
        if features.ndim == 1:  # a pandas Series is one context, or one feature of many
            features = features[None] if len(arms) == 1 else features[:, None]
        kept = [row for row, arm in enumerate(arms) if arm in self._arms]  # the library ignores the others
        learned = [arms[row] for row in kept], features[kept], np.asarray(rewards)[kept].tolist()
        return self._learn(lambda: method(decisions, rewards, contexts), *learned, afresh)

    def predict(self, contexts: Any = None) -> Any:
        chosen = self._model.predict(contexts)
        if self._is_linucb:  # its scores draw on no randomness, so asking for them changes nothing
            self._scored(contexts, self._model.predict_expectations(contexts), chosen)
        return chosen

    def predict_expectations(self, contexts: Any = None) -> Any:
        expectations = self._model.predict_expectations(contexts)
        if self._is_linucb:
            self._scored(contexts, expectations, None)
        return expectations

    def _scored(self, contexts: Any, expectations: Any, chosen: Any) -> None:
        if isinstance(expectations, dict):  # a single context's results come without a list
            expectations, chosen = [expectations], None if chosen is None else [chosen]
        arms = self._model.arms
        scores = np.array([[row[arm] for arm in arms] for row in expectations])
        chosen = [arms[best] for best in scores.argmax(axis=1)] if chosen is None else chosen
        self._predicted(np.reshape(np.asarray(contexts), (len(scores), -1)), chosen, arms, scores)
        if self._settings["lam"] != 1 and self._model.cold_arms:
            self._note("scores an arm that has no data with W = λI, where LinUCB has I/λ.")

    def warm_start(self, *arguments: Any, **keywords: Any) -> Any:
        self._note("copies one arm's state to another in warm_start(), which LinUCB does not.")
        return self._model.warm_start(*arguments, **keywords)


class Learner:
    """mabwiser's LinUCB, for `check_implementation(Learner, model="disjoint")`."""

    def __init__(self, dim: int, arms: int, lam: float, alpha: float) -> None:
        self.mab = MAB(list(range(arms)), LearningPolicy.LinUCB(alpha=alpha, l2_lambda=lam))
        self.mab.fit([], [], np.empty((0, dim)))

    def scores(self, context: Any) -> list[float]:
        return list(self.mab.predict_expectations(context[None]).values())

    def select(self, context: Any) -> int:
        return self.mab.predict(context[None])

    def update(self, chosen: int, context: Any, reward: float) -> None:
        self.mab.partial_fit([chosen], [reward], context[None])
