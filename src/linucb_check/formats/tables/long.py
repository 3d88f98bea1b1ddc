"""The `round` column: the order of the rounds, and the long layout's rows gathered into them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.tables.cells import distinct, numbers, read_label
from linucb_check.formats.tables.dates import Dates
from linucb_check.formats.tables.table import Cells, Table
from linucb_check.formats.text import CUT_OFF_REMEDY
from linucb_check.trace.batch import Flags, Indices, Numbers
from linucb_check.trace.chunk import (
    LEARNING_FIELDS,
    PER_ACTION_FIELDS,
    SLATE_FIELDS,
    Chunk,
    Column,
    RoundError,
    joined,
    located,
    refuse,
)
from linucb_check.trace.layout import Layout, offer_past_limit
from linucb_check.trace.numbers import shown


class RoundNames:
    """Follows the round column from block to block."""

    def __init__(self, table: Table, column: int, must_rise: bool) -> None:
        self.table, self.column, self.must_rise = table, column, must_rise
        self.name = table.names[column].strip()
        self.first: Any = None
        self.last: Any = None
        self.numeric, self.dates = True, Dates()

    def beginnings(self, cells: Cells, opens_file: bool = False) -> Flags:
        """Which rows begin a round. Numbers and dates must not fall; other names are taken in the table's order."""
        if self.numeric:
            try:
                names, present = numbers(cells, self.name, self.table.mark)
            except RoundError:
                if self.last is not None:
                    raise
                self.numeric = False
        if not self.numeric:
            labels, codes = distinct(cells, self.name, read_label)
            names = np.array(labels, dtype=object)[codes]
            present = np.array([label is not None for label in labels])[codes]
        if not (present := present & (names == names)).all():
            raise RoundError(int(present.argmin()), f"column {self.name} is empty. Every row needs its round.")
        if self.last is None:
            self.first = names[0]
        elif opens_file and self.numeric and names[0] == self.first:  # each file counts its rounds afresh
            self.last = None
        before = np.concatenate([names[:1] if self.last is None else self.last, names[:-1]])
        begins = names != before
        begins[0] |= self.last is None
        if self.must_rise and (row := self._first_fall(names, before, begins)) is not None:
            raise RoundError(
                row,
                f"{self.name} falls from {shown(before[row])} to {shown(names[row])}. Sort the rows by it, or pass "
                "--time. If a new run starts here, give that its own file. If each row is a round, in order, pass "
                "--round ''.",
            )
        self.last = names[-1:]
        return begins

    def _first_fall(self, names: Numbers, before: Numbers, begins: Flags) -> int | None:
        if self.numeric:
            return next(iter(np.flatnonzero(names < before)[:1].tolist()), None)
        fall = self.dates.first_fall(names[begins])
        return None if fall is None else int(np.flatnonzero(begins)[fall])

    def cut_line_began_a_round(self) -> bool:
        cells = self.table.open_cells
        return self.column < len(cells) and bool(self.beginnings([cells[self.column]])[0])


def gather(rows: Iterable[Chunk], names: RoundNames, layout: Layout, notes: dict[str, str]) -> Iterator[Chunk]:
    """Rounds from chunks of rows, in which `begins` marks a round's first row and `chosen` the rows played."""
    table, start = names.table, 0
    waiting: list[Chunk] = []  # the rows of a round that may go on
    for chunk in rows:
        firsts = np.flatnonzero(chunk.columns["begins"].values)
        if len(firsts):
            low, high = int(firsts[0]), int(firsts[-1])
            # The round that spans two chunks goes alone, so that only its rows are copied.
            for parts in ([*waiting, chunk.part(0, low)], [chunk.part(low, high)]):
                if any(part.size for part in parts):
                    rounds = _rounds(joined(parts), start, layout)
                    yield rounds
                    start += rounds.size
            waiting = []
        waiting.append(chunk.part(int(firsts[-1]), chunk.size) if len(firsts) else chunk)
        if problem := offer_past_limit(sum(part.size for part in waiting), layout.features):
            with located(start, waiting[0].lines):
                raise RoundError(0, problem)
    if not waiting:
        return
    last = joined(waiting)
    unmarked = not last.filled("chosen", False).any()
    if table.whole_rounds and (unmarked or (table.open_line and not names.cut_line_began_a_round())):
        notes["cut round"] = f"Round {start + 1} may not be whole, and was left out."
        return
    try:
        yield _rounds(last, start, layout)
    except InputError as error:
        if unmarked and start and last.lines is not None:
            raise InputError(f"{error} Is the file cut off in this last round? {CUT_OFF_REMEDY}") from None
        raise


def noting_slates(chunks: Iterable[Chunk], layout: Layout, notes: dict[str, str]) -> Iterator[Chunk]:
    """A second mark may be a mistake, so the report says where it was taken for a slate."""
    slates, first, has_rivals = 0, 0, False
    for chunk in chunks:
        if (several := chunk.lengths("chosen") > 1).any():
            slates, first = slates + int(several.sum()), first or chunk.start + int(several.argmax()) + 1
            notes["slates"] = f"Rounds with several chosen rows were read as slates: {slates:,}, from round {first:,}."
        has_rivals |= bool((chunk.lengths("chosen") < chunk.lengths("actions")).any())
        yield chunk
    if slates and not has_rivals and layout.settings.policy != "any":
        raise InputError(
            "every row is marked as chosen, so no choice would have a rival. Mark only the rows played or, if the "
            "others were not logged, pass --policy any."
        )


def _rounds(rows: Chunk, start: int, layout: Layout) -> Chunk:
    firsts = np.flatnonzero(rows.columns["begins"].values)
    counts = np.diff(firsts, append=rows.size)
    lines = None if rows.lines is None else rows.lines[firsts]
    with located(start, lines):
        order = _arm_order(rows, firsts, counts) if "arm" in rows.columns else slice(None)
        marks = rows.filled("chosen", 0)
        played = np.flatnonzero(marks)
        sizes = np.diff(np.searchsorted(played, firsts), append=len(played))
        refuse(sizes == 0, lambda t: f"0 of its {counts[t]} rows are marked as chosen. Mark one.")
        rounds = np.repeat(np.arange(len(firsts)), sizes)  # of the rows played
        if len(played) > len(firsts):
            played = played[np.lexsort((marks[played], rounds))]
            _refuse_unclear_slates(rows, played, sizes, counts, layout)
        leading = played[np.cumsum(sizes) - sizes]
        indices = rows.columns["arm"].values[played] if "arm" in rows.columns else played - firsts[rounds]
        columns = {"actions": Column(counts, rows.columns["context"].values[order]), "chosen": Column(sizes, indices)}
        if "reward" in rows.columns:
            columns["reward"] = _rewards(rows, played, rounds)
        for name in rows.columns.keys() & PER_ACTION_FIELDS:
            lengths = np.add.reduceat(rows.lengths(name), firsts)
            columns[name] = Column(lengths, rows.filled(name, 0)[order][rows.has(name)[order]])
        for name in rows.columns.keys() - {"begins", "id", "arm", "context", *SLATE_FIELDS, *PER_ACTION_FIELDS}:
            column = rows.columns[name]
            source = _row_with(column.present, leading, firsts)
            if name in LEARNING_FIELDS and len(played) > len(firsts):
                source = _agreeing_row(name, column, played, rounds, source)
            present = column.present[source]
            all_used = np.count_nonzero(present) == len(column.values)
            values = column.values if all_used else column.values[column.starts[source[present]]]
            columns[name] = Column(present.astype(np.intp), values)
    return Chunk(start, len(firsts), columns, lines)


def _refuse_unclear_slates(rows: Chunk, played: Indices, sizes: Indices, counts: Indices, layout: Layout) -> None:
    """A marked row without a reward is more likely a stray mark, unless rewards are known to go missing."""
    if layout.settings.missing_reward is None and layout.settings.weight and "weight" not in rows.columns:
        rewarded = np.add.reduceat(rows.has("reward")[played], np.cumsum(sizes) - sizes, dtype=np.intp)
        refuse(
            (rewarded > 0) & (rewarded < sizes),
            lambda t: (
                f"{sizes[t]} of its {counts[t]} rows are marked as chosen, but not all have a reward. Mark one or, if "
                "it is a slate, give each its reward or pass --missing-reward."
            ),
        )


def _rewards(rows: Chunk, played: Indices, rounds: Indices) -> Column:
    if "id" in rows.columns:  # rows with one id were joined to one reward, which lists the slate's
        own = np.diff(rows.columns["id"].values[played], prepend=-1) != 0
        played, rounds = played[own], rounds[own]
    taken = rows.columns["reward"].take(played)
    gaps = ~taken.present & (np.bincount(rounds, taken.lengths) > 0)[rounds]
    lengths = np.bincount(rounds, taken.lengths + gaps).astype(np.intp)
    return Column(lengths, np.insert(taken.values, taken.starts[gaps], np.nan))


def _agreeing_row(name: str, column: Column, played: Indices, rounds: Indices, otherwise: Indices) -> Indices:
    """For each round a row played that has the field, where those all agree."""
    rounds, played = rounds[column.present[played]], played[column.present[played]]
    source, values = otherwise.copy(), column.filled(0)
    source[rounds] = played
    if (wrong := values[played] != values[source[rounds]]).any():
        raise RoundError(
            int(rounds[wrong.argmax()]),
            f"its chosen rows differ in {name}, but a slate has one {name}. Give them the same"
            f"{', or their rewards the same time' * (name == 'delay')}.",
        )
    return source


def _row_with(present: Flags, played: Indices, firsts: Indices) -> Indices:
    """A value of the whole round stands on the chosen row, or else on any."""
    other = np.maximum.reduceat(np.where(present, np.arange(len(present)), -1), firsts)
    return np.where(present[played] | (other < 0), played, other)


def _arm_order(rows: Chunk, firsts: Indices, counts: Indices) -> Indices:
    arms, rounds = rows.columns["arm"].values, np.repeat(np.arange(len(firsts)), counts)
    order = np.lexsort((arms, rounds))
    if (wrong := arms[order] != np.arange(rows.size) - firsts[rounds]).any():
        raise RoundError(
            int(rounds[wrong.argmax()]),
            "the disjoint model needs one row for each arm in every round. Flag an arm that was not on offer in a "
            "column, and name that with --available-column.",
        )
    return order
