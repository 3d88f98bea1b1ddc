"""What every adapter shares: a stand-in that forwards to the model, and the trace of what passed through it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from importlib.metadata import version
from inspect import ismethod
from itertools import chain
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from linucb_check.adapters.ledger import Ledger, Round, State
from linucb_check.auditing import audit
from linucb_check.errors import InputError
from linucb_check.formats import Trace
from linucb_check.recorder import trace_of_rounds
from linucb_check.report.report import Report
from linucb_check.trace.settings import parse_settings
from linucb_check.trace.source import is_single_precision


class Wrapped(ABC):
    """Everything but `trace` and `audit` is the model's own, and returns what the model returns."""

    __slots__ = ("_arms", "_earlier", "_is_single", "_ledger", "_made", "_met", "_model", "_notes", "_settings")
    _library: ClassVar[str]
    _tested: ClassVar[str]  # the versions whose private attributes the adapter knows

    def __init__(self, model: Any, settings: Mapping[str, Any]) -> None:
        self._model, self._ledger = model, Ledger()
        self._earlier: list[Ledger] = []  # the runs that a fit on other data ended
        # Each arm's number. One that is removed and added again starts afresh, and so gets a new one.
        self._arms: dict[Hashable, int] = {}
        self._met = self._made = 0  # arms, and predictions
        self._is_single = False  # whether any features came in float32, or coarser
        self._notes: dict[str, None] = {}
        own = self._read_settings()
        self._follow_arms()
        if self._is_trained():
            raise InputError(
                f"this {type(model).__name__} has already learned from data that was not recorded. "
                "Wrap it before its first update, and train it through the wrapper."
            )
        self._settings = parse_settings({**own, **settings})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For the library's own `isinstance` checks."""
        return type(self._model)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (type(self),), self.__getstate__()

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name) or name.startswith("__"):  # copying asks for these of an empty object
            raise AttributeError(name)
        if not ismethod(found := getattr(self._model, name)):
            return found

        @wraps(found)
        def method(*arguments: Any, **keywords: Any) -> Any:
            result = found(*arguments, **keywords)
            self._follow_arms()
            return self if result is self._model else result

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            setattr(self._model, name, value)

    def __repr__(self) -> str:
        return f"<{self._library} {type(self._model).__name__}, {len(self._ledger.rounds)} rounds recorded>"

    def trace(self) -> Trace:
        """The run so far. A round is a row that the model learned from; one that it did not choose is `forced`."""
        return self._trace(self._ledger)

    def audit(self, arithmetic: str = "auto", **options: Any) -> Report:
        """`linucb_check.audit` of the run so far. If that finds no fault, what one trace cannot hold is audited too."""
        report = audit(self.trace(), arithmetic, **options)
        options.pop("require", None)
        others = (audit(trace, arithmetic, **options) for trace in self._other_traces())
        return next((found for found in chain([report], others) if found.status == "fail"), report)

    def _other_traces(self) -> Iterator[Trace]:
        for ledger in (self._ledger, *self._earlier):
            if ledger is not self._ledger:
                yield self._trace(ledger, note="This is the run that a later fit on other data ended.")
            if ledger.hides_states():
                yield self._trace(ledger, choices=False, note="This is the run's states alone, without its choices.")

    def _trace(self, ledger: Ledger, choices: bool = True, note: str | None = None) -> Trace:
        if not ledger.rounds:
            raise InputError("no round has been recorded. Train the object that wrap() returned, not the model itself.")
        settings: dict[str, Any] = {"dtype": "float32"} if self._is_single else {}
        settings |= self._settings | ({"arms": self._met} if self._settings.get("model") == "disjoint" else {})
        rounds = ledger.rounds if choices else [Round(r.arm, r.features, r.reward) for r in ledger.rounds]
        fields = [self._fields(round, state) for round, state in zip(rounds, ledger.states(choices), strict=True)]
        return trace_of_rounds(fields, settings, (*self._notes, *([note] if note else [])), self._unshown())

    def _unshown(self) -> str | None:
        rounds = (round for ledger in (self._ledger, *self._earlier) for round in ledger.rounds)
        judged = sum(p is not None and (p.arm == r.arm or p.scores is not None) for r in rounds for p in [r.prediction])
        if 2 * judged >= self._made:
            return None
        return (
            f"only {judged:,} of the model's {self._made:,} predictions could be judged. One is judged when the model "
            "learns from its context and arm before it learns from a later prediction, and without being fitted anew."
        )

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

    def _labels(self) -> Iterable[Hashable] | None:
        """The model's arms now, if it keeps a list of them."""
        return None

    def _follow_arms(self) -> None:
        if (labels := self._labels()) is not None:
            labels = list(labels)
            self._arms = {label: self._arms[label] for label in labels if label in self._arms}
            self._meet(labels)

    def _meet(self, labels: Iterable[Hashable]) -> None:
        for label in labels:
            if label is not None and label not in self._arms:
                self._arms[label], self._met = self._met, self._met + 1

    def _key(self, features: Any) -> Hashable:
        """Once any features have come in float32, a context is the same one in either precision."""
        self._is_single |= is_single_precision(features)
        with np.errstate(all="ignore"):
            return np.asarray(features, np.float32 if self._is_single else float).tobytes()

    def _expect(self, features: Any, label: Hashable, offer: Any, scores: Any = None) -> None:
        self._made += self._ledger.expect(self._key(features), self._arms.get(label), offer, scores)

    def _predicted(self, contexts: Any, labels: Sequence[Hashable], offer: Sequence[Hashable], scores: Any) -> None:
        self._meet(offer)
        arms = [self._arms[label] for label in offer]
        for row, (context, label) in enumerate(zip(contexts, labels, strict=True)):
            self._expect(context, label, arms, None if scores is None else np.array(scores[row]))

    def _learn(self, call: Any, labels: Sequence[Hashable], features: Any, rewards: Any, afresh: bool = False) -> Any:
        """Make the `call` that has the model learn these rows in one batch. With `afresh`, it forgets all others."""
        result = call()
        self._meet(labels)
        known = self._ledger.rounds
        rounds = [Round(self._arms.get(label), *row) for label, *row in zip(labels, features, rewards, strict=True)]
        if afresh and known:
            if list(map(self._row, known)) == list(map(self._row, rounds[: len(known)])):
                del rounds[: len(known)]  # a refit on a longer history goes on with the same run
            else:
                self._note("was fitted anew on other data. The trace starts there.")
                self._earlier += [self._ledger] * any(round.prediction for round in known)
                self._ledger = Ledger()
        for round in rounds:
            self._ledger.add(self._key(round.features), round)
        for label in dict.fromkeys(labels):
            self._ledger.keep_state(self._arms.get(label), self._state(label))
        return self if result is self._model else result

    def _row(self, round: Round) -> tuple[Any, ...]:
        return round.arm, self._key(round.features), round.reward

    def _fields(self, round: Round, state: State) -> dict[str, Any]:
        fields, prediction = {"reward": round.reward, "update": round.update, **state}, round.prediction
        if round.arm is None:
            return fields | {"action": round.features, "actions": None if prediction is None else prediction.offer}
        fields |= {"context": round.features, "chosen": round.arm, "forced": True}
        if prediction is not None and round.arm in prediction.offer:
            fields["forced"] = prediction.arm != round.arm
            if len(prediction.offer) < self._met:
                fields["available"] = np.isin(np.arange(self._met), prediction.offer)
            if prediction.scores is not None:
                fields["scores"] = np.zeros(self._met, prediction.scores.dtype)
                fields["scores"][prediction.offer] = prediction.scores
        return fields


def rows(matrix: Any, dtype: Any = None) -> Any:
    """A dense copy of an array, a data frame or a scipy matrix."""
    return np.array(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype, ndmin=2)


def from_upper(triangle: Any) -> Any:
    return np.triu(triangle) + np.triu(triangle, 1).T
