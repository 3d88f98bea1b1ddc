"""Play a script with someone's learner, and write down what it does."""

import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.errors import InputError
from linucb_check.formats import Trace
from linucb_check.testing.learners import faulty_learner
from linucb_check.testing.scenarios import FREE, SCENARIOS, Script

_STATE = ("V", "b", "W", "det", "logdet", "theta")
_RADII = ("radius", "beta")


class LearnerError(Exception):
    """The learner raised an exception, or chose no arm."""

    def __init__(self, message: str, chosen: list[int], dtype: str) -> None:
        super().__init__(message)
        self.chosen = chosen  # the last is of the round in which it happened
        self.dtype = dtype


@dataclass(frozen=True)
class Subject:
    """The code under test, and what is declared about it."""

    make_learner: Callable[..., Any]
    model: str
    intercept: str
    dtype: str | None

    def play(self, script: Script) -> Trace:
        learner = self._make(script.arguments)
        scores, state = getattr(learner, "scores", None), _state_reader(learner)
        chosen: list[int] = []
        logged: dict[str, list[Any]] = {}

        def log(name: str, t: int, value: Any) -> None:
            if value is not None and t < len(script):
                logged.setdefault(name, [None] * len(script))[t] = _copied(name, value)

        def call(method: str, function: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                problem = f"{method}() raised {type(error).__name__}: {error}"
                raise LearnerError(problem, chosen, self._dtype(logged)) from error

        learned = 0
        with np.errstate(all="ignore"):  # a NaN is a finding, which the audit reports
            for t, (offer, forced) in enumerate(zip(script.offers, script.forced.tolist(), strict=True)):
                chosen.append(max(forced, 0))
                selected, arms = call("select", learner.select, offer.copy()), script.arguments["arms"]
                if not _is_arm(selected, arms):
                    problem = f"select() returned {selected!r}, which is not an index from 0 to {arms - 1}"
                    raise LearnerError(problem, chosen, self._dtype(logged))
                chosen[t] = int(selected) if forced == FREE else forced
                if callable(scores):
                    log("scores", t, call("scores", scores, offer.copy()))
                if not script.update[t]:
                    continue
                for s in range(learned, t + 1):
                    reward = float(script.rewards[s, chosen[s]])
                    call("update", learner.update, chosen[s], script.offers[s].copy(), reward)
                learned = t + 1
                for name, value in _validated(call("state", state, chosen[t])).items():
                    log(name, t + (name in _RADII), value)  # a radius is that of the next choice
        return self._trace(script, chosen, logged)

    def _make(self, arguments: dict[str, Any]) -> Any:
        try:
            learner = self.make_learner(**arguments)
        except Exception as error:
            raise InputError(
                f"{factory_call(arguments)} raised {type(error).__name__}: {error}. "
                "The factory must take these keywords and return a new learner, "
                f"as in `lambda {', '.join(arguments)}: MyLearner(...)`."
            ) from error
        for method in ("select(offer)", "update(chosen, offer, reward)"):
            if not callable(getattr(learner, method.partition("(")[0], None)):
                raise InputError(
                    f"the factory returned a {type(learner).__name__}, which has no method {method}. "
                    "Wrap your learner in a class that has."
                )
        return learner

    def _dtype(self, logged: dict[str, list[Any]]) -> str:
        """Choices alone do not show the type, so they get the wider tolerance."""
        kinds = {value.dtype for values in logged.values() for value in values if value is not None}
        return self.dtype or ("float32" if not kinds or np.dtype(np.float32) in kinds else "float64")

    def _trace(self, script: Script, chosen: list[int], logged: dict[str, list[Any]]) -> Trace:
        settings = {name: value for name, value in script.arguments.items() if name not in ("dim", "arms")}
        disjoint = {"context": script.offers, "arms": script.arguments["arms"]}
        try:
            return Trace(
                **(disjoint if self.model == "disjoint" else {"actions": script.offers}),
                chosen=chosen,
                reward=script.rewards[np.arange(len(script)), chosen],
                forced=script.forced != FREE,
                update=script.update,
                **logged,
                **settings,
                model=self.model,
                intercept=self.intercept,
                dtype=self._dtype(logged),
            )
        except InputError as error:
            raise InputError(f"what scores() or state() returned does not fit the run: {error}") from None


def factory_call(arguments: dict[str, Any]) -> str:
    return f"make_learner({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"


def _copied(name: str, value: Any) -> NDArray[Any]:
    """Learners update their arrays in place."""
    try:
        return np.array(value)
    except ValueError as error:
        raise InputError(f"`{name}` from scores() or state() is not an array: {error}") from None


def _is_arm(selected: Any, arms: int) -> bool:
    try:
        return 0 <= operator.index(selected) < arms
    except TypeError:
        return False


def _state_reader(learner: Any) -> Callable[[int], Any]:
    """`state` may take the arm that was just updated, or nothing."""
    state = getattr(learner, "state", None)
    if not callable(state):
        return lambda _: {}
    return state if inspect.signature(state).parameters else lambda _: state()


def _validated(state: Any) -> Mapping[str, Any]:
    if not isinstance(state, Mapping) or state.keys() - {*_STATE, *_RADII}:
        got = f"the keys {list(state)}" if isinstance(state, Mapping) else f"a {type(state).__name__}"
        raise InputError(f"state() returned {got}. Return a dict with any of {', '.join(_STATE + _RADII)}.")
    return state


def faulty_trace(cause: str) -> Trace:
    """Sixty rounds of a faulty learner in the shared model with a fixed α, with its scores and state logged."""
    script = SCENARIOS["plain"].script(0, "shared", "fixed", "none")
    return Subject(faulty_learner(cause), "shared", "none", None).play(script)
