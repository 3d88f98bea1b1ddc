"""Pair a model's predictions with the updates that follow them, whenever those come, to make the rounds of a trace."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Prediction:
    learned: int  # how many rounds the model had learned from
    arm: Hashable
    offer: Any  # the arms that it chose among; in the shared model, their features
    scores: Any = None


@dataclass
class Round:
    """One row that the model learned from."""

    arm: Hashable  # None in the shared model
    features: Any
    reward: Any
    state: dict[str, Any] = field(default_factory=dict)
    state_after: int = 0  # how many rounds the model had learned from when `state` was read
    update: bool = True
    prediction: Prediction | None = None


class Ledger:
    def __init__(self) -> None:
        self.rounds: list[Round] = []
        self._waiting: defaultdict[Hashable, list[Prediction]] = defaultdict(list)
        self._held = 0  # the latest state that a round's prediction was made in

    def expect(self, key: Hashable, arm: Hashable, offer: Any, scores: Any = None) -> None:
        """Note a prediction for the features that `key` stands for."""
        self._waiting[key].append(Prediction(len(self.rounds), arm, offer, scores))

    def add(self, key: Hashable, round: Round) -> None:
        now = len(self.rounds)
        round.prediction = prediction = self._take(key, round.arm)
        if prediction is not None and prediction.learned > self._held:
            self._held = prediction.learned
            fresh = ((key, [p for p in made if p.learned >= self._held]) for key, made in self._waiting.items())
            self._waiting = defaultdict(list, {key: made for key, made in fresh if made})
        # The prediction was made without the rounds since then. To the audit that is a batch.
        for earlier in range(now - 1, (now if prediction is None else prediction.learned) - 1, -1):
            if not self.rounds[earlier].update and self.rounds[earlier].prediction is not None:
                break  # it was the same state, and has marked the rest
            self.rounds[earlier].update = False
        self.rounds.append(round)

    def is_refresh(self, learned: int) -> bool:
        """Whether the audit knows the state after that many rounds as one that the model held."""
        return not learned or self.rounds[learned - 1].update

    def _take(self, key: Hashable, arm: Hashable) -> Prediction | None:
        """The latest prediction that a trace can hold: of this arm if there is one, else for the sake of its scores."""
        made, other = self._waiting.get(key, []), None
        for index in reversed(range(len(made))):
            learned = made[index].learned
            if not self.is_refresh(learned):
                continue
            if made[index].arm == arm:
                return made.pop(index)
            if learned == len(self.rounds):
                other = made[index]
        return other
