"""Pair a model's predictions with the updates that follow them, whenever those come, to make the rounds of a trace."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

State = dict[str, Any]


@dataclass(frozen=True)
class Prediction:
    learned: int  # how many rounds the model had learned from
    arm: int | None  # None in the shared model
    offer: Any  # the arms that it chose among; in the shared model, their features
    scores: Any = None


@dataclass
class Round:
    """One row that the model learned from."""

    arm: int | None
    features: Any
    reward: Any
    update: bool = True
    prediction: Prediction | None = None


class Ledger:
    def __init__(self) -> None:
        self.rounds: list[Round] = []
        self._waiting: defaultdict[Hashable, list[Prediction]] = defaultdict(list)
        self._held = 0  # the latest state that a round's prediction was made in
        self.updates: Counter[int | None] = Counter()
        self._states: dict[tuple[int | None, int], State] = {}  # by arm, and how many updates it had

    def expect(self, key: Hashable, arm: int | None, offer: Any, scores: Any = None) -> bool:
        """Note a prediction for the features that `key` stands for. False if it only repeats the last one."""
        made = self._waiting[key]
        made.append(Prediction(len(self.rounds), arm, offer, scores))
        return len(made) < 2 or made[-2].learned != len(self.rounds)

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
        self.updates[round.arm] += 1

    def keep_state(self, arm: int | None, state: State) -> None:
        self._states[arm, self.updates[arm]] = state

    def states(self, batched: bool = True) -> Iterator[State]:
        """For each round, the state that its arm held after it, if that was kept and no earlier round has it."""
        left, fresh, held, changed = dict(self._states), Counter[int | None](), dict[int | None, int](), set()
        for round in self.rounds:
            fresh[round.arm] += 1
            changed.add(round.arm)
            while changed and (round.update or not batched):
                arm = changed.pop()
                held[arm] = fresh[arm]
            yield left.pop((round.arm, held.get(round.arm, 0)), {})

    def hides_states(self) -> bool:
        """Whether batches leave no round to show some state in."""
        return sum(map(bool, self.states())) < len(self._states)

    def _take(self, key: Hashable, arm: int | None) -> Prediction | None:
        """The latest prediction that a trace can hold: of this arm if there is one, else for the sake of its scores."""
        made, other = self._waiting.get(key, []), None
        for index in reversed(range(len(made))):
            learned = made[index].learned
            if learned and not self.rounds[learned - 1].update:  # the audit does not know that state as a held one
                continue
            if made[index].arm == arm:
                return made.pop(index)
            if learned == len(self.rounds):
                other = made[index]
        return other
