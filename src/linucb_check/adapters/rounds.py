"""A ledger's events as the rounds of a trace.

Each decision is a round. An update joins the decision that it answers, with the delay that it had. One that answers
none, or that the fields of that round cannot express, is a `forced` round of its own.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from linucb_check.adapters.ledger import Arm, Decision, Event, Reading, Update
from linucb_check.adapters.states import State, in_full
from linucb_check.errors import InputError


@dataclass(slots=True)
class _Round:
    index: int
    decision: Decision
    changes: int  # how many updates came before it
    rewards: list[Any]
    is_forced: bool
    weight: float = 0
    delay: int = 0
    discount: float = 1
    state: State | None = None

    @property
    def arm(self) -> Arm:
        """The one whose state the round can log."""
        return None if self.decision.offer is None else self.decision.chosen[0]


class Rounds:
    def __init__(self, events: Iterable[Event], arms: int, features: int, is_single: bool, every_state: bool) -> None:
        """With `every_state` no update is delayed, and a reading that no round can log gets one of its own."""
        self._arms, self._features, self._every_state = arms, features, every_state
        self._dtype = np.float32 if is_single else np.float64  # a context is then the same one in either precision
        self._rounds: list[_Round] = []
        self._waiting: defaultdict[Hashable, list[tuple[_Round, int]]] = defaultdict(list)
        self._unlogged: dict[Arm, State] = {}  # the readings that still hold
        self._flags: dict[tuple[int, ...], Any] = {}
        self._changes = 0
        self.hides_states = False
        with np.errstate(over="ignore"):
            for event in events:
                if isinstance(event, Decision):
                    self._decide(event)
                elif isinstance(event, Update):
                    self._learn(event)
                else:
                    self._read(event)
        self._log_state()
        self.hides_states |= bool(self._unlogged)

    def _key(self, arm: Arm, features: Any) -> Hashable:
        return arm, np.asarray(features, self._dtype).tobytes()

    def _open(self, decision: Decision, is_forced: bool) -> _Round:
        self._log_state()
        round = _Round(len(self._rounds), decision, self._changes, [None] * len(decision.chosen), is_forced)
        self._rounds.append(round)
        return round

    def _open_forced(self, arm: Arm, features: Any, offer: tuple[int, ...] | None) -> _Round:
        """Without an `offer` it has no rival, and so adds nothing to the regret."""
        if arm is not None:
            return self._open(Decision(features, (arm,), offer if offer and arm in offer else (arm,)), True)
        return self._open(Decision([features], (0,), None) if offer is None else Decision(features, (), None), True)

    def _log_state(self) -> None:
        if self._rounds and (last := self._rounds[-1]).arm in self._unlogged:
            last.state = self._unlogged.pop(last.arm)

    def _read(self, reading: Reading) -> None:
        self.hides_states |= reading.arm in self._unlogged
        last = self._rounds[-1] if self._rounds else None
        if self._every_state and (last is None or last.arm != reading.arm or last.state is not None):
            self._open_forced(reading.arm, np.zeros(self._features), None)
        self._unlogged[reading.arm] = reading.state
        if self._every_state:
            self._log_state()

    def _decide(self, decision: Decision) -> None:
        features, chosen, offer = decision.features, decision.chosen, decision.offer
        if offer is not None and not all(arm in offer for arm in chosen):
            raise InputError(f"round {len(self._rounds) + 1}: the model chose an arm that was not on offer.")
        keys = [self._key(None, features[i]) if offer is None else self._key(i, features) for i in chosen]
        if (waiting := self._waiting[keys[0]]) and self._restates(waiting[-1][0], decision):
            if not decision.is_implied:
                waiting[-1][0].decision = decision
            return
        round = self._open(decision, False)
        for place, key in enumerate(keys):
            self._waiting[key].append((round, place))

    def _restates(self, round: _Round, decision: Decision) -> bool:
        """Asking for a choice and for its scores is one decision."""
        made = round.decision
        is_alike = round.changes == self._changes and (made.chosen, made.offer) == (decision.chosen, decision.offer)
        if decision.offer is None:
            is_alike = is_alike and np.array_equal(made.features, decision.features)
        return is_alike and (made.is_implied or decision.is_implied) and np.array_equal(made.scores, decision.scores)

    def _learn(self, update: Update) -> None:
        answered = None if update.offer is None or self._every_state else self._answered(update)
        if answered is None or not self._can_join(answered[0], update):
            answered = self._open_forced(update.arm, update.features, None if answered else update.offer), 0
        round, place = answered
        round.rewards[place : place + 1] = [update.reward]
        round.weight, round.discount, round.delay = update.weight, update.discount, len(self._rounds) - 1 - round.index
        self.hides_states |= self._unlogged.pop(update.arm, None) is not None
        self._changes += 1

    def _answered(self, update: Update) -> tuple[_Round, int] | None:
        if waiting := self._waiting.get(self._key(update.arm, update.features)):
            return waiting.pop()
        if not self._rounds or not (last := self._rounds[-1]).decision.is_implied or last.changes != self._changes:
            return None
        scored = last.decision
        if update.arm is None or update.arm not in (scored.offer or ()):
            return None
        if self._key(last.arm, update.features) != (key := self._key(last.arm, scored.features)):
            return None
        # The caller took the model's scores, and then played another arm.
        self._waiting[key].pop()
        last.decision, last.is_forced = Decision(scored.features, (update.arm,), scored.offer, scored.scores), True
        return last, 0

    def _can_join(self, round: _Round, update: Update) -> bool:
        """A round has one weight and one delay, and its discount comes at once, before any update."""
        delay = len(self._rounds) - 1 - round.index
        if update.discount != 1:
            return not delay and round.changes == self._changes and len(round.rewards) == 1
        is_unanswered = all(reward is None for reward in round.rewards)
        return is_unanswered or (round.weight, round.delay) == (update.weight, delay)

    def settings(self) -> dict[str, Any]:
        """Those that the rounds' fields rely on."""
        found: dict[str, Any] = {}
        if any(round.discount != 1 for round in self._rounds):
            found |= {"discount_lam": True, "discount_arms": "played"}
        if any(round.weight and any(reward is None for reward in round.rewards) for round in self._rounds):
            found["missing_reward"] = "skip"
        return found

    def fields(self, width: int) -> list[dict[str, Any]]:
        """`width` is the size of a state."""
        return [self._offered(round) | _learned(round) | in_full(round.state or {}, width) for round in self._rounds]

    def _offered(self, round: _Round) -> dict[str, Any]:
        decision = round.decision
        if not decision.chosen:
            return {"action": decision.features}
        fields = {"chosen": _one_or_all(list(decision.chosen)), "forced": round.is_forced}
        if (offer := decision.offer) is None:
            return fields | {"actions": decision.features}
        fields["context"] = decision.features
        if len(offer) < self._arms:
            if offer not in self._flags:
                self._flags[offer] = np.isin(np.arange(self._arms), offer)
            fields["available"] = self._flags[offer]
        if decision.scores is not None:
            fields["scores"] = np.zeros(self._arms, decision.scores.dtype)
            fields["scores"][list(offer)] = decision.scores
        return fields


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _learned(round: _Round) -> dict[str, Any]:
    given = {"weight": (round.weight, 1), "delay": (round.delay, 0), "discount": (round.discount, 1)}
    fields = {name: value for name, (value, usual) in given.items() if value != usual}
    return fields | {"reward": _one_or_all(round.rewards) if round.weight else None}


def with_ranks(events: Iterable[Event]) -> Iterator[Event]:
    """A slate may come in any order, and a ranking may not: in place of the decisions, one for each place in it."""
    for event in events:
        if not isinstance(event, Decision):
            yield event
        elif event.offer is not None:
            for place, arm in enumerate(event.chosen[:-1]):
                rest = tuple(other for other in event.offer if other not in event.chosen[:place])
                yield Decision(event.features, (arm,), rest)
