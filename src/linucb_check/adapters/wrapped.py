"""What every adapter shares: a stand-in that forwards to the model, and the trace of what passed through it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from importlib.metadata import version
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from linucb_check.adapters.ledger import Ledger, Round
from linucb_check.errors import InputError
from linucb_check.recorder import trace_of_rounds
from linucb_check.trace import Trace
from linucb_check.trace.settings import parse_settings

if TYPE_CHECKING:
    from linucb_check.report import Report


class Wrapped(ABC):
    """Everything but `trace` and `audit` is the model's own, and returns what the model returns."""

    __slots__ = ("_arms", "_ledger", "_model", "_notes", "_settings")
    _library: ClassVar[str]
    _tested: ClassVar[str]  # the versions whose private attributes the adapter knows

    def __init__(self, model: Any, settings: Mapping[str, Any]) -> None:
        self._model, self._ledger = model, Ledger()
        self._arms: dict[Hashable, int] = {}
        self._notes: dict[str, None] = {}
        own = self._read_settings()
        if self._is_trained():
            raise InputError(
                f"this {type(model).__name__} has already learned from data that was not recorded. "
                "Wrap it before its first update, and train it through the wrapper."
            )
        self._settings = parse_settings({**own, **settings})

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name) or name.startswith("__"):  # copying asks for these of an empty object
            raise AttributeError(name)
        return getattr(self._model, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._model, name, value)

    def __repr__(self) -> str:
        return f"<{self._library} {type(self._model).__name__}, {len(self._ledger.rounds)} rounds recorded>"

    def trace(self) -> Trace:
        """The run so far. A round is a row that the model learned from; one that it did not choose is `forced`."""
        if not self._ledger.rounds:
            raise InputError("no round has been recorded. Train the object that wrap() returned, not the model itself.")
        rounds, settings, notes = self._ledger.rounds, dict(self._settings), list(self._notes)
        if settings.get("model") == "disjoint":
            settings["arms"] = len(self._arms)
            if any(r.prediction and len(r.prediction.offer) < len(self._arms) for r in rounds):
                notes.append("A choice among only some of the arms is not judged.")
        return trace_of_rounds([self._fields(round) for round in rounds], settings, tuple(notes))

    def audit(self, arithmetic: str = "auto", **options: Any) -> "Report":
        """`linucb_check.audit` of the run so far."""
        from linucb_check.auditing import audit

        return audit(self.trace(), arithmetic, **options)

    @abstractmethod
    def _read_settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def _is_trained(self) -> bool: ...

    @abstractmethod
    def _state(self, arm: Hashable) -> dict[str, Any]:
        """Copies of the arm's V, b, W and θ̂, as far as the library keeps them."""

    def _read(self, owner: Any, path: str) -> Any:
        try:
            return attrgetter(path)(owner)
        except AttributeError:
            raise InputError(
                f"in {self._library} {version(self._library)}, {type(owner).__name__} has no `{path}`, which the "
                f"adapter reads. It knows {self._tested}: install that, or record the run with linucb_check.Recorder."
            ) from None

    def _note(self, text: str) -> None:
        self._notes[f"{self._library} {text}"] = None

    def _meet(self, arms: Iterable[Hashable]) -> None:
        for arm in arms:
            self._arms.setdefault(arm, len(self._arms))

    def _key(self, features: Any) -> Hashable:
        return np.asarray(features, float).tobytes()

    def _predicted(self, contexts: Any, arms: Sequence[Hashable], offer: Sequence[Hashable], scores: Any) -> None:
        self._meet(offer := tuple(offer))
        for row, (context, arm) in enumerate(zip(contexts, arms, strict=True)):
            self._ledger.expect(self._key(context), arm, offer, None if scores is None else np.array(scores[row]))

    def _learn(self, call: Any, arms: Sequence[Hashable], features: Any, rewards: Any, afresh: bool = False) -> Any:
        """Make the `call` that has the model learn these rows in one batch. With `afresh`, it forgets all others."""
        known = self._ledger.rounds
        trained = {round.arm for round in known} if len(arms) > 1 else set()
        # Within a batch the audit expects the state from before it. So each arm's last batch is checked in its next.
        before = {arm: self._state(arm) for arm in trained.intersection(arms)}
        result = call()
        rounds = [Round(*row, update=False) for row in zip(arms, features, rewards, strict=True)]
        if afresh and known:
            if list(map(self._row, known)) == list(map(self._row, rounds[: len(known)])):
                del rounds[: len(known)]  # a refit on a longer history goes on with the same run
            else:
                self._note("was fitted anew on other data. The trace starts there.")
                self._ledger, before = Ledger(), {}
        self._meet(arms)
        start = len(self._ledger.rounds)
        for round in rounds:
            round.update = round is rounds[-1]
            round.state_after = start + len(rounds) * round.update
            round.state = self._state(round.arm) if round.update else before.pop(round.arm, {})
            self._ledger.add(self._key(round.features), round)
        return self if result is self._model else result

    def _row(self, round: Round) -> tuple[Any, ...]:
        return round.arm, self._key(round.features), round.reward

    def _fields(self, round: Round) -> dict[str, Any]:
        state = round.state if self._ledger.is_refresh(round.state_after) else {}
        fields, prediction = {"reward": round.reward, "update": round.update, **state}, round.prediction
        if self._settings.get("model") != "disjoint":
            return fields | {"action": round.features, "actions": None if prediction is None else prediction.offer}
        fields |= {"context": round.features, "chosen": self._arms[round.arm], "forced": True}
        if prediction is not None and len(prediction.offer) == len(self._arms):
            fields["forced"] = prediction.arm != round.arm
            if prediction.scores is not None:
                fields["scores"] = prediction.scores[np.argsort([self._arms[arm] for arm in prediction.offer])]
        return fields


def rows(matrix: Any, dtype: Any = None) -> Any:
    """A dense copy of an array, a data frame or a scipy matrix."""
    return np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype, ndmin=2)


def from_upper(triangle: Any) -> Any:
    return np.triu(triangle) + np.triu(triangle, 1).T
