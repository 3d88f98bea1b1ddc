"""One pass over a trace keeps what the diagnosis needs: a bounded excerpt around the first failure."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.sums import Past
from linucb_check.diagnosis.systems import MOST_STACKED
from linucb_check.model.block import distinct_actions
from linucb_check.model.changes import Changes, Schedule, joined
from linucb_check.trace import Run
from linucb_check.trace.batch import Batch, Flags, Indices, Logged
from linucb_check.trace.kind import Kind

MATRICES = {"V", "W"}
MOST_PROBES = 600  # of each field
_LEAST_PROBES = 24  # unless memory forbids
_EXCERPT_NUMBERS = 2**22  # features held in the excerpt
_FAR_NUMBERS = 2**24  # and in one that goes on towards the end of the run
_MATRIX_NUMBERS = 2**21  # entries of the matrices that one replay inverts
_LOGGED_NUMBERS = 3 * 2**21  # and of the logged ones that it is compared with

_Seen = list[tuple[Indices, NDArray[Any]]]  # the rows of a field, with their values, batch by batch


@dataclass(frozen=True)
class Excerpt:
    """Consecutive rounds in floats. The rounds before them survive only as sums."""

    start: int  # how many rounds came before
    before: Past  # their Gram matrices
    kept: FloatArray  # (blocks,): the product of their discounts
    changes: Changes | None  # of those matrices, with rounds counted from `start`; None if the run so far is prompt
    actions: FloatArray
    count: Indices
    available: Flags
    chosen: Indices
    reward: FloatArray
    update: Flags
    radius: FloatArray  # as logged, or 0
    work: list[int] = field(default_factory=list)  # the cost of its replays so far

    @property
    def rounds(self) -> Indices:
        return self.start + 1 + np.arange(len(self.chosen))

    def offered(self, rows: Indices) -> Flags:
        return (np.arange(self.actions.shape[1]) < self.count[rows, None]) & self.available[rows]


@dataclass(frozen=True)
class Probes:
    """The rounds of the excerpt in which a replay is compared with the log."""

    rows: Indices
    logged: dict[str, Logged]  # `choice` is a field too, and `det` is held as its logarithm
    arms: Indices | None = None  # if given, no other arm's score is compared
    features: Indices | None = None  # likewise, no other row or column of a matrix
    replays: dict[Any, Any] = field(default_factory=dict)  # a cache

    def take(self, which: Indices) -> "Probes":
        logged = {name: Logged(old.present[which], old.values[which]) for name, old in self.logged.items()}
        return Probes(self.rows[which], {name: new for name, new in logged.items() if new.present.any()})

    def only(self, names: set[str]) -> "Probes":
        return replace(self, logged={name: log for name, log in self.logged.items() if name in names}, replays={})


def breadth(features: int, blocks: int) -> int:
    """How many rounds one replay can afford to compare."""
    entries = blocks * (features + 2) ** 2
    least = _LEAST_PROBES if features > MOST_STACKED else np.clip(4 * _MATRIX_NUMBERS // entries, 4, _LEAST_PROBES)
    return int(np.clip(_MATRIX_NUMBERS // entries, least, MOST_PROBES))


def gather(
    trace: Run, failure: int, *, far: int = 0, first_index: int = 0, near: Excerpt | None = None
) -> tuple[Excerpt, Probes]:
    """Read up to a little past round `failure`. Raises OverflowError for a number that float64 cannot hold.

    With `far`, go on to that round as memory allows, and probe as many rounds again, evenly spread. `first_index` is
    what the log calls the first action. `near` is an earlier reading around that failure, whose past is shared.
    """
    settings, features = trace.settings, trace.features
    past, kept = (near.before, near.kept) if near else (Past.declared(trace.layout, features), np.ones(settings.lanes))
    limit = breadth(features, settings.lanes)
    schedule, kind, changes = Schedule(settings), Kind.declared(settings), []
    parts: list[dict[str, NDArray[Any]]] = []
    seen: dict[str, _Seen] = defaultdict(list)
    start = stop = span = refreshed = 0
    for batch in (_renumbered(batch, first_index) for batch in trace.batches()):
        if not stop:
            offer = features * (1 if settings.has_arms else batch.actions.shape[1])
            reach = int(np.clip(_EXCERPT_NUMBERS // offer // 2, limit, 8192))
            start, stop = max(failure - 1 - reach, 0), failure + reach
            if far:
                stop = max(stop, min(far, start + _FAR_NUMBERS // batch.actions[0].size))
                span = max(min(far, stop) - failure, 1)
        low, high = np.clip([start - batch.start, stop - batch.start], 0, len(batch))
        made, kind = schedule.during(batch.part(0, high)).in_floats(), kind.including(batch)
        made = replace(made, rows=np.insert(made.rows, -1, 1, axis=1))
        earlier = made[made.rounds < (0 if near else start)]
        for lane in np.unique(earlier.lanes).tolist():
            past.add(lane, own := earlier[earlier.lanes == lane])
            kept[lane] *= own.factors("keeps").prod()
        changes.append(replace(made, rounds=made.rounds - start)[(made.rounds >= start) & (made.rounds < stop)])
        if batch.update[:low].any():
            refreshed = batch.start + 1 + int(np.flatnonzero(batch.update[:low])[-1])
        if low < high:
            parts.append(_columns(batch, slice(low, high)))
            # A round whose scores date from before the excerpt cannot be replayed.
            updates = np.concatenate([*(part["update"] for part in parts), [True]])
            low = max(low, 0 if refreshed == start else start - batch.start + 1 + int(np.argmax(updates)))
            for name, logged in _observations(batch, settings.policy == "linucb").items():
                room = _LOGGED_NUMBERS // (features**2 * len(MATRICES & batch.logged.keys())) if name in MATRICES else 0
                most = int(np.clip(room, 4, limit)) if name in MATRICES else limit
                new = low + np.flatnonzero(logged.present[low:high])
                rows = np.concatenate([*(rows for rows, _ in seen[name]), batch.start - start + new])
                rows = rows[_probed(rows, failure - 1 - start, most, span and max(span // most, 1))]
                new = new[np.isin(batch.start - start + new, rows)]
                seen[name] = [
                    *_among(seen[name], rows),
                    (batch.start - start + new, np.asarray(logged.at(new), float)),
                ]
        if batch.start + len(batch) >= stop:
            break
    columns: dict[str, Any] = {key: _join([part[key] for part in parts]) for key in parts[0]}
    return Excerpt(start, past, kept, None if kind.is_prompt else joined(changes), **columns), _probes(seen)


def _renumbered(batch: Batch, first_index: int) -> Batch:
    if not first_index:
        return batch
    slate = None if batch.slate is None else np.maximum(batch.slate - first_index, -1)
    return replace(batch, chosen=np.maximum(batch.chosen - first_index, 0), slate=slate)


def _columns(batch: Batch, rows: slice) -> dict[str, NDArray[Any]]:
    radius = np.zeros(rows.stop - rows.start)
    for name, power in (("beta", 0.5), ("radius", 1)):
        if logged := batch.logged.get(name):
            radius = np.where(logged.present[rows], logged.values[rows].astype(float) ** power, radius)
    actions = batch.actions[rows]
    if actions.dtype == object:
        actions = np.broadcast_to(distinct_actions(actions).astype(float), actions.shape)
    numbers = {"actions": actions, "reward": batch.reward[rows].astype(float).reshape(len(radius), -1)[:, 0]}
    available = np.ones(numbers["actions"].shape[:2], bool) if batch.available is None else batch.available[rows]
    return (
        numbers
        | {"available": available}
        | {name: getattr(batch, name)[rows] for name in ("count", "chosen", "update")}
        | {"radius": radius}
    )


def _observations(batch: Batch, judges_choices: bool) -> dict[str, Logged]:
    logged = dict(batch.logged)
    if "scores" in logged:
        logged["scores"] = Logged(logged["scores"].present & batch.offered, logged["scores"].values)
    if judges_choices:
        is_single = True if batch.slate is None else batch.slate[:, 1] < 0
        logged["choice"] = Logged(batch.offered & ~batch.forced & (batch.count > 1) & is_single, batch.chosen)
    return logged


def _probed(rows: Indices, failure: int, limit: int, stride: int) -> Flags:
    """At most `limit` of the sorted rows, most of them from the failure on; then one in each `stride`, and the last."""
    places = np.arange(len(rows)) - max(int(np.searchsorted(rows, failure)) - limit // 4, 0)
    is_sampled = np.diff((rows - failure) // stride, append=np.inf) > 0 if stride else False
    return (places >= 0) & ((places < limit) | is_sampled)


def _among(seen: _Seen, rows: Indices) -> _Seen:
    masks = ((np.isin(own, rows), own, values) for own, values in seen)
    return [(own, values) if kept.all() else (own[kept], values[kept]) for kept, own, values in masks if kept.any()]


def _widened(part: NDArray[Any], width: int) -> NDArray[Any]:
    """Rounds with fewer actions repeat their first."""
    columns = np.arange(width)
    return part if part.shape[1] == width else part[:, np.where(columns < part.shape[1], columns, 0)]


def _join(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate rounds. One context for all arms, or one offer for all rounds, stays a broadcast view if it can."""
    if len(parts) == 1 or parts[0].ndim == 1:
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
    width = max(part.shape[1] for part in parts)
    if not any(part.strides[1] for part in parts):
        contexts = np.concatenate([part[:, :1] for part in parts])
        return np.broadcast_to(contexts, (len(contexts), width, *contexts.shape[2:]))
    return np.concatenate([_widened(part, width) for part in parts])


def _probes(seen: dict[str, _Seen]) -> Probes:
    """It empties `seen` as it goes, so that no matrix is held twice."""
    union = np.unique(np.concatenate([np.zeros(0, np.intp), *(rows for parts in seen.values() for rows, _ in parts)]))
    logged = {}
    for name, parts in seen.items():
        if any(len(rows) for rows, _ in parts):
            shape = max(values.shape[1:] for _, values in parts)
            logged[name] = log = Logged(np.zeros(len(union), bool), np.zeros((len(union), *shape)))
            while parts:
                rows, values = parts.pop()
                places, values = np.searchsorted(union, rows), _widened(values, shape[0]) if shape else values
                log.present[places], log.values[places] = True, np.log(values) if name == "det" else values
    return Probes(union, logged)
