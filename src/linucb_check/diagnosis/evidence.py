"""One pass over a trace keeps what the diagnosis needs: a bounded excerpt around the first failure."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.floats import FloatArray, Floats
from linucb_check.model.anchor import first_anchors
from linucb_check.model.block import as_features
from linucb_check.model.changes import Changes, Schedule, joined
from linucb_check.trace import Run
from linucb_check.trace.batch import Batch, Flags, Indices, Logged
from linucb_check.trace.kind import Kind

MOST_PROBES = 600  # of each field
_EXCERPT_NUMBERS = 2**22  # features held in the excerpt
_FAR_NUMBERS = 2**24  # and in one that goes on towards the end of the run
_MATRIX_NUMBERS = 2**21  # entries of the matrices that one replay inverts


@dataclass(frozen=True)
class Excerpt:
    """Consecutive rounds in float64. The rounds before them survive only as sums."""

    start: int  # how many rounds came before
    before: FloatArray  # (blocks, d + 2, d + 2): their Gram matrices of [features, 1, reward], without λI
    kept: FloatArray  # (blocks,): the product of their discounts
    changes: Changes | None  # of those matrices, with rounds counted from `start`; None if the run so far is prompt
    actions: FloatArray
    count: Indices
    available: Flags
    chosen: Indices
    reward: FloatArray
    update: Flags
    radius: FloatArray  # as logged, or 0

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
    replays: dict[Any, Any] = field(default_factory=dict)  # a cache

    def take(self, which: Indices) -> "Probes":
        logged = {name: Logged(old.present[which], old.values[which]) for name, old in self.logged.items()}
        return Probes(self.rows[which], {name: new for name, new in logged.items() if new.present.any()})

    def only(self, names: set[str]) -> "Probes":
        return Probes(self.rows, {name: logged for name, logged in self.logged.items() if name in names})


def breadth(features: int, blocks: int) -> int:
    """How many rounds one replay can afford to compare."""
    entries = blocks * (features + 2) ** 2
    return int(np.clip(_MATRIX_NUMBERS // entries, np.clip(4 * _MATRIX_NUMBERS // entries, 4, 24), MOST_PROBES))


def gather(trace: Run, failure: int, *, far: int = 0, first_index: int = 0) -> tuple[Excerpt, Probes]:
    """Read up to a little past round `failure`. Raises OverflowError for a number that float64 cannot hold.

    With `far`, go on to that round as memory allows, and probe as many rounds again, evenly spread. `first_index` is
    what the log calls the first action.
    """
    settings, features = trace.settings, trace.features
    blocks = settings.lanes
    before, kept, limit = _first_sums(trace), np.ones(blocks), breadth(features, blocks)
    schedule, kind, changes = Schedule(settings), Kind.declared(settings), []
    parts: list[dict[str, NDArray[Any]]] = []
    seen: dict[str, list[tuple[Indices, NDArray[Any]]]] = defaultdict(list)
    start = stop = refreshed = stride = 0
    for batch in (_renumbered(batch, first_index) for batch in trace.batches()):
        if not stop:
            reach = int(np.clip(_EXCERPT_NUMBERS // batch.actions[0].size // 2, limit, 8192))
            start, stop = max(failure - 1 - reach, 0), failure + reach
            if far:
                stop = max(stop, min(far, start + _FAR_NUMBERS // batch.actions[0].size))
                stride = max((min(far, stop) - failure) // limit, 1)
        low, high = np.clip([start - batch.start, stop - batch.start], 0, len(batch))
        made, kind = schedule.during(as_features(batch, "last")).in_floats(), kind.including(batch)
        earlier = made[made.rounds < start]
        for lane in np.unique(earlier.lanes):
            own = earlier[earlier.lanes == lane]
            before[lane], kept[lane] = own.roughly_applied(before[lane]), kept[lane] * own.factors("keeps").prod()
        changes.append(replace(made, rounds=made.rounds - start)[(made.rounds >= start) & (made.rounds < stop)])
        if batch.update[:low].any():
            refreshed = batch.start + 1 + int(np.flatnonzero(batch.update[:low])[-1])
        if low < high:
            parts.append(_columns(batch, slice(low, high)))
            for name, logged in _observations(batch, settings.policy == "linucb").items():
                rows = low + np.flatnonzero(logged.present[low:high])
                is_full = sum(int((kept_rows + start >= failure).sum()) for kept_rows, _ in seen[name]) >= 2 * limit
                rows = rows[_probed(batch.start + rows, failure - 1, 0 if is_full else limit, stride)]
                seen[name].append((batch.start + rows - start, logged.at(rows).astype(float)))
        if batch.start + len(batch) >= stop:
            break
    columns = {key: _join([part[key] for part in parts]) for key in parts[0]}
    excerpt = Excerpt(start, before, kept, None if kind.is_prompt else joined(changes), **columns)
    # A round whose scores date from before the excerpt cannot be replayed.
    earliest = 0 if refreshed == start else 1 + int(np.argmax(np.append(excerpt.update, True)))
    return excerpt, _probes(seen, earliest, failure - 1 - start, limit, stride)


def _renumbered(batch: Batch, first_index: int) -> Batch:
    if not first_index:
        return batch
    slate = None if batch.slate is None else np.maximum(batch.slate - first_index, -1)
    return replace(batch, chosen=np.maximum(batch.chosen - first_index, 0), slate=slate)


def model_columns(features: int, intercept: str) -> Indices:
    """Which entries of a row [features, 1, reward] a model uses."""
    plain = list(range(features))
    return np.array({"first": [features, *plain], "last": [*plain, features]}.get(intercept, plain))


def _first_sums(trace: Run) -> FloatArray:
    settings, sums = trace.settings, np.zeros((trace.settings.lanes, trace.features + 2, trace.features + 2))
    if trace.layout.first_energies:
        used = np.append(model_columns(trace.features, settings.intercept), -1)
        sums[:, used[:, None], used] = [anchor.lifted(Floats()) for anchor in first_anchors(trace.layout)]
        sums[:, used[:-1], used[:-1]] -= float(settings.lam_or_one)
        if settings.intercept == "none":  # the column of ones then only counts the updates
            sums[:, -2, -2] = sums.any(axis=(1, 2))
    return sums


def _columns(batch: Batch, rows: slice) -> dict[str, NDArray[Any]]:
    radius = np.zeros(rows.stop - rows.start)
    for name, power in (("beta", 0.5), ("radius", 1)):
        if logged := batch.logged.get(name):
            radius = np.where(logged.present[rows], logged.values[rows].astype(float) ** power, radius)
    numbers = {name: getattr(batch, name)[rows].astype(float) for name in ("actions", "reward")}
    numbers["reward"] = numbers["reward"].reshape(len(radius), -1)[:, 0]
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


def _join(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate rounds. Those with fewer actions repeat their first."""
    if parts[0].ndim == 1:
        return np.concatenate(parts)
    columns = np.arange(max(part.shape[1] for part in parts))
    return np.concatenate([part[:, np.where(columns < part.shape[1], columns, 0)] for part in parts])


def _probes(
    seen: dict[str, list[tuple[Indices, NDArray[Any]]]], earliest: int, failure: int, limit: int, stride: int
) -> Probes:
    kept = {}
    for name, parts in seen.items():
        rows, values = np.concatenate([part[0] for part in parts]), _join([part[1] for part in parts])
        usable = np.flatnonzero(rows >= earliest)
        usable = usable[_probed(rows[usable], failure, limit, stride)]
        if len(usable):
            kept[name] = rows[usable], np.log(values[usable]) if name == "det" else values[usable]
    union = np.unique(np.concatenate([np.zeros(0, np.intp), *(rows for rows, _ in kept.values())]))
    logged = {}
    for name, (rows, values) in kept.items():
        present, spread = np.isin(union, rows), np.zeros((len(union), *values.shape[1:]))
        spread[present] = values
        logged[name] = Logged(present, spread)
    return Probes(union, logged)
