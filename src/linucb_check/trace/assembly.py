"""From a chunk to a `Batch`: the rules that tie a round's fields to one another and to the settings."""

import numpy as np

from linucb_check.trace.batch import ActionSet, Batch, Flags, Indices, Logged, Numbers
from linucb_check.trace.chunk import LOGGED_FIELDS, Chunk, Column, RoundError, located, refuse
from linucb_check.trace.layout import Layout, offer_past_limit
from linucb_check.trace.learning import learning, slate_of
from linucb_check.trace.numbers import first_not_finite, narrowed, shown


def assemble(chunk: Chunk, layout: Layout, known_finite: bool = False) -> Batch:
    with located(chunk.start, chunk.lines):
        offer = _Offer(chunk, layout)
        if not known_finite:
            for name in ("actions", "context", "action"):
                if name in chunk.columns:
                    _refuse_not_finite(name, chunk.columns[name])
        if layout.settings.radius_rule == "logged":
            _check_radius(chunk)
        _refuse_past_the_offer(chunk, offer.count, offer.offered | layout.settings.has_arms)
        slate = slate_of(chunk, offer.offered)
        actions, count, chosen = offer.played(chunk.filled("chosen", 0) if slate is None else slate[:, 0].clip(0))
        if slate is not None:
            slate = np.column_stack([chosen, slate[:, 1:]])
        learned = learning(chunk, layout.settings, slate)
        logged = {
            name: Logged(column.present, narrowed(column.values if name in ("V", "W") else column.filled(0)))
            for name, column in chunk.columns.items()
            if name in LOGGED_FIELDS and name != "scores"
        }
        available = _available(
            chunk, offer.offered, count, chosen[:, None] if slate is None else slate, actions.shape[1]
        )
        if (scored := chunk.has("scores") & offer.offered).any():
            scores = _by_action("scores", chunk.columns["scores"], scored, count, actions.shape[1])
            if available is not None:
                scores = np.where(available, scores, scores[np.arange(chunk.size), chosen, None])
            logged["scores"] = Logged(scored, narrowed(scores))
    return Batch(
        start=chunk.start,
        actions=actions,
        count=count,
        chosen=chosen,
        offered=offer.offered,
        forced=chunk.filled("forced", False),
        update=chunk.filled("update", True),
        available=available,
        sets=offer.sets(),
        logged=logged,
        slate=slate,
        **learned,
    )


def _refuse_not_finite(name: str, column: Column) -> None:
    values = column.values
    if (cell := first_not_finite(values)) is not None:
        index = column.round_of(cell // (values.size // len(values)))
        raise RoundError(index, f"{name} holds {values.flat[cell]}, but must be finite. Correct or remove the round.")


def _refuse_past_the_offer(chunk: Chunk, count: Indices, indexed: Flags) -> None:
    if (column := chunk.columns.get("chosen")) is None:
        return
    chosen, counts = column.values, np.repeat(count, column.lengths)
    if (past := (chosen >= counts) & np.repeat(indexed, column.lengths)).any():
        item = past.argmax()
        index, size = chosen[item], counts[item]
        message = f"chosen is {index}, but with {size} actions it must be from 0 to {size - 1}."
        if index == size and chosen.all():
            message += " The indices seem to count from 1, as in R, Julia and MATLAB. Subtract 1 from each."
        elif index == size:
            message += " If the indices count from 1, subtract 1."
        raise RoundError(column.round_of(item), message)


def _check_radius(chunk: Chunk) -> None:
    refuse(~(chunk.has("radius") | chunk.has("beta")), "radius_rule logged needs a radius or a beta in every round.")
    for name in ("radius", "beta"):
        if name in chunk.columns:
            _refuse_not_finite(name, chunk.columns[name])
            refuse(chunk.filled(name, 0) < 0, f"{name} is negative, but radius_rule logged needs it at least 0.")


def _padded(starts: Indices, lengths: Indices, width: int) -> Indices:
    """Where each round's items are, with its first one repeated to fill `width`."""
    positions = np.arange(width)
    return starts[:, None] + positions * (positions < lengths[:, None])


def _by_action(name: str, column: Column, rounds: Flags, count: Indices, width: int) -> Numbers:
    """(n, width), with zeros outside those rounds."""
    refuse(
        rounds & (column.lengths != count),
        lambda t: f"{name} has {column.lengths[t]} numbers for {count[t]} actions. Log one for each, or none.",
    )
    if rounds.all() and (count == width).all():
        return column.values.reshape(-1, width)
    values = np.zeros((len(count), width), column.values.dtype)
    values[rounds] = column.values[_padded(column.starts[rounds], count[rounds], width)]
    return values


def _available(chunk: Chunk, offered: Flags, count: Indices, played: Indices, width: int) -> Flags | None:
    if not (flagged := chunk.has("available")).any():
        return None
    refuse(flagged & ~offered, "available needs the offered actions, or a context. Log those, or leave it out.")
    available = _by_action("available", chunk.columns["available"], flagged, count, width) | ~flagged[:, None]
    barred = ~np.take_along_axis(available, played, axis=1) & (played >= 0)
    refuse(
        np.asarray(barred.any(axis=1)),
        lambda t: (
            f"chosen is {played[t][barred[t]][0]}, but available says that this action was not on offer. Correct one."
        ),
    )
    return None if available.all() else available


class _Offer:
    """Where each round's actions come from: its own, the standing set, a context, or the played vector alone."""

    def __init__(self, chunk: Chunk, layout: Layout) -> None:
        self.chunk, self.layout = chunk, layout
        own, context, own_set = chunk.has("actions"), chunk.has("context"), chunk.has("action_set")
        refuse(own & context, "there are both actions and context. Keep one.")
        refuse((own | context) & own_set, "there are both actions and action_set. Keep one.")
        silent = ~(own | context | own_set)
        self.standing = silent & (layout.actions is not None)
        self.compact = own_set | (silent & (layout.action_set is not None))
        self.offered = own | context | self.standing
        self.sources = {"actions": own, "standing": self.standing, "context": context, "action": ~self.offered}

        played, indexed, lengths = chunk.has("action"), chunk.has("chosen"), chunk.lengths("actions")
        refuse(self.compact & ~played, "action is missing. With an action_set, give the vector played.")
        refuse(self.compact & chunk.has("scores"), "scores cannot go with a compact action_set. Leave them out.")
        refuse(~self.offered & ~played, "there are no features. Give actions, context or action.")
        refuse(~indexed & ~played, "chosen is missing. Give the index played, or the vector played as action.")
        if problem := offer_past_limit(int(lengths.max()), layout.features):
            raise RoundError(int(lengths.argmax()), problem)
        if arms := layout.settings.arms:
            refuse(own & (lengths != arms), lambda t: f"actions has {lengths[t]} rows, but there are {arms} arms.")
            self.count = np.full(chunk.size, arms, np.intp)
        else:
            refuse(context, "a context belongs to the disjoint model. Pass --model disjoint and --arms.")
            self.count = np.where(self.standing, layout.standing_count, np.maximum(lengths, 1))

    def sets(self) -> list[ActionSet | None] | None:
        if not self.compact.any():
            return None
        sets = np.full(self.chunk.size, None)
        sets[self.compact] = self.layout.action_set
        if "action_set" in self.chunk.columns:
            sets[self.chunk.has("action_set")] = self.chunk.columns["action_set"].values
        return sets.tolist()

    def played(self, chosen: Indices) -> tuple[Numbers, Indices, Indices]:
        """The padded actions, how many each round has, and the index played."""
        chunk, count, disjoint = self.chunk, self.count, self.layout.settings.has_arms
        actions, indexed = self._actions(), chunk.has("chosen")
        if disjoint:
            refuse(~indexed & ~self.offered, "chosen is missing. The disjoint model needs the arm played.")
        elif not self.offered.all():
            chosen = chosen * self.offered
        both = chunk.has("action") & self.offered
        if not both.any():
            return actions, count, chosen

        vector, rounds = chunk.columns["action"].filled(0), np.arange(chunk.size)
        refuse(
            both & indexed & (actions[rounds, chosen] != vector).any(axis=1),
            lambda t: f"action is {shown(vector[t])}, which is not the chosen action {chosen[t]}. Keep one of the two.",
        )
        sought = both & ~indexed
        if not sought.any():
            return actions, count, chosen
        matches = (actions == vector[:, None]).all(axis=2)
        if disjoint:
            refuse(sought & (matches.sum(axis=1) != 1), "action does not tell which arm was played. Give chosen.")
        chosen = np.where(sought, matches.argmax(axis=1), chosen)
        new = sought & ~matches.any(axis=1)
        if new.any():  # the played action always counts as offered
            refuse(new & chunk.has("scores"), "action is none of actions, so scores lacks its score. Add it to both.")
            spare = actions[:, : int((count[new] == actions.shape[1]).any())]
            actions = np.concatenate([actions, spare], axis=1, dtype=np.result_type(actions, vector))
            actions[new, count[new]] = vector[new]
            actions, chosen, count = narrowed(actions), np.where(new, count, chosen), count + new
        return actions, count, chosen

    def _actions(self) -> Numbers:
        size, features = self.chunk.size, self.layout.features
        shape = (size, int(self.count.max()), features)
        starts, lengths, pools = np.zeros(size, np.intp), np.zeros(size, np.intp), list[Numbers]()
        for name, rounds in self.sources.items():
            if not rounds.any():
                continue
            if name == "standing":
                assert self.layout.actions is not None
                if rounds.all():
                    return np.broadcast_to(self.layout.actions, shape)
                values, first, length = self.layout.actions, np.zeros(size, np.intp), self.count
            else:
                column = self.chunk.columns[name]
                if rounds.all() and len(column.values) == size * shape[1]:
                    return narrowed(column.values).reshape(shape)
                if rounds.all() and len(column.values) == size:
                    return np.broadcast_to(narrowed(column.values)[:, None], shape)
                values, first, length = column.values, column.starts, column.lengths
            starts[rounds], lengths[rounds] = first[rounds] + sum(map(len, pools)), length[rounds]
            pools.append(values)
        return narrowed(np.concatenate(pools)[_padded(starts, lengths, shape[1])])
