"""What a model did, in the order in which it did it. An arm is a number here, and None is the shared model."""

from dataclasses import dataclass, field
from typing import Any

from linucb_check.adapters.states import State

Arm = int | None


@dataclass(slots=True)
class Decision:
    features: Any  # the context; in the shared model, a row for each action
    chosen: tuple[int, ...]  # the best first
    offer: tuple[int, ...] | None  # None in the shared model
    scores: Any = None
    is_implied: bool = False  # the model gave only its scores, and `chosen` is the best of them


@dataclass(slots=True)
class Update:
    """V ← discount·V + weight·AAᵀ and b ← discount·b + weight·X·A, for one arm."""

    arm: Arm
    features: Any
    reward: Any
    weight: float = 1
    discount: float = 1
    offer: tuple[int, ...] | None = None  # the arms that there were. None if this is no play, but a part of forgetting


@dataclass(slots=True)
class Reading:
    """What the library held. It is there to be checked."""

    arm: Arm
    state: State


Event = Decision | Update | Reading


@dataclass
class Ledger:
    events: list[Event] = field(default_factory=list)
    starts: dict[Arm, State] = field(default_factory=dict)  # V and b, of the arms that do not start at λI and 0
    latest: dict[Arm, State] = field(default_factory=dict)  # each arm's last reading
    decisions: int = 0

    def decide(self, decision: Decision) -> None:
        self.events.append(decision)
        self.decisions += 1

    def read(self, arm: Arm, state: State) -> None:
        self.events.append(Reading(arm, state))
        self.latest[arm] = state

    def updates(self) -> list[Update]:
        return [event for event in self.events if isinstance(event, Update)]
