"""A table as the source of a trace."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.tables.arms import loosely
from linucb_check.formats.tables.cells import (
    Label,
    distinct,
    listed_column,
    listed_numbers,
    nested,
    numbers,
    read_label,
)
from linucb_check.formats.tables.joining import Joined
from linucb_check.formats.tables.long import RoundNames, gather, noting_slates
from linucb_check.formats.tables.plan import Plan, at_rows, numbered_blocks
from linucb_check.formats.tables.roles import folded, listed
from linucb_check.formats.tables.table import Cells, Rows, Table
from linucb_check.formats.tables.totals import Sums
from linucb_check.trace.batch import Flags, Indices, Numbers
from linucb_check.trace.chunk import LOGGED_FIELDS, PER_ACTION_FIELDS, Chunk, Column, RoundError, refuse
from linucb_check.trace.columns import checked_column
from linucb_check.trace.layout import Layout
from linucb_check.trace.learning import NO_REWARD
from linucb_check.trace.numbers import first_not_finite, shown
from linucb_check.trace.source import COMPUTED_FIELDS, Source

_CHUNK_CELLS = 2**21


class Tabular(Source):
    plan: Plan
    numeric: list[int]

    def __init__(self, table: Table, options: Mapping[str, Any], joined: Joined | None = None) -> None:
        super().__init__(table.file)
        self.table, self.options, self.joined = table, options, joined
        if joined:
            self.notes["rewards"], self.doubts, self.unshown = joined.note, dict(joined.doubts), joined.unshown
        self.is_ours = table.header is not None and not table.is_keyed
        if table.header is not None:
            self.read_header(table.header)

    def under(self, settings: Mapping[str, Any]) -> tuple[Source, Mapping[str, Any]]:
        bound = copy(self)
        by_name = (self.is_ours or self.table.is_keyed) and "weight" in self.field_names
        bound.plan = plan = Plan(self.table, self.options, settings, self.is_ours, by_name)
        bound.counts_arms = plan.per_arm
        bound.first_round = plan.first_round
        bound.first_line = None if plan.first.lines is None else plan.first.lines[0]
        bound.rounds_hint = self.table.rows_hint and max(1, round(self.table.rows_hint / plan.rows_a_round))
        bound.notes = {"table": _description(plan)} | self.notes
        bound.doubts = dict(self.doubts)
        if self.table.is_keyed:  # these keys have their roles by their names alone
            bound.doubt_fields({*plan.roles.taken.values()} - {*(self.joined.columns if self.joined else ())})
        computed = [column for column in plan.roles.features if column not in plan.categories]
        computed += [column for field, column in plan.nested.items() if field in COMPUTED_FIELDS]
        computed += [columns[0] for field, columns in plan.flat.items() if field in COMPUTED_FIELDS]
        bound.single_precision = any(map(plan.shows_single_precision, computed))
        bound.numeric = plan.numeric_columns()
        del plan.first
        found: dict[str, Any] = {}
        if plan.arms and plan.disjoint:
            found["arms"] = len(plan.arms.labels)
        if plan.arms and not plan.arms.are_indices:
            found["arm_labels"] = [str(label) for label in plan.arms.labels]
        return bound, found

    def chunks(self, layout: Layout) -> Iterator[Chunk]:
        roles = self.plan.roles
        names = None if roles.round is None else RoundNames(self.table, roles.round, "time" not in roles.keys)
        rows = self._rows(layout, names)
        if names and self.plan.long:
            rows = gather(rows, names, layout, self.notes)
            rows = rows if self.is_ours else noting_slates(rows, layout, self.notes)
        yield from rows
        if comments := sorted(self.table.comments):
            self.notes["comments"] = f"Lines that start with # were left out as comments: {listed(comments)}."
        if line := self.table.open_line:
            if self.table.whole_rounds:
                self.notes["cut"] = f"Line {line} has no line end, and was left out."
            elif len(self.table.names) - 1 in roles.used() and not self.table.is_keyed:
                self.notes["cut"] = f"Line {line} has no line end. If a crash cut it short, pass --whole-rounds."

    def _rows(self, layout: Layout, names: RoundNames | None) -> Iterator[Chunk]:
        plan, roles = self.plan, self.plan.roles
        lookup = plan.arms.lookup() if plan.arms else {}
        step = max(1, _CHUNK_CELLS // max(layout.features, len(roles.features)))  # one-hot columns widen a block
        sums = Sums()
        for start, block in numbered_blocks(self.table, [*roles.used(), *plan.totals.patterns], self.numeric):
            for low in range(0, block.size, step):
                part = block if block.size <= step else block.part(low, low + step)
                with at_rows(self.table, part, start + low):
                    plan.totals.refuse(part)
                    columns = self._columns(part, layout, lookup, names)
                if self.joined:
                    columns |= self.joined.part(start + low, start + low + part.size, plan.long)
                chunk = Chunk(start + low, part.size, columns, part.lines)
                if plan.vector and names is None and not self.is_ours:
                    sums.add(chunk, plan.vector)
                yield chunk
        sums.refuse()

    def _columns(
        self, block: Rows, layout: Layout, lookup: Mapping[Label, int], names: RoundNames | None
    ) -> dict[str, Column]:
        plan, one = self.plan, np.ones(block.size, np.intp)
        columns = {field: nested(block.columns[c], plan.name(c), field, layout) for field, c in plan.nested.items()}
        if plan.vector:
            features = self._features(block).reshape(-1, layout.features)
            columns[plan.vector] = Column(one * (len(features) // block.size), features)
        if plan.long:
            _refuse_gaps(columns["context"].present, plan.name(plan.roles.features[0]))
        for field, sources in plan.flat.items():
            columns[field] = self._flat(block, field, sources, layout)
        if (reward := plan.roles.reward) is not None:
            columns["reward"] = self._rewards(block, reward, layout)
        if plan.offered is not None:
            columns["available"] = _flagged(self._labelled(block, plan.offered, lookup), max(lookup.values()) + 1)
        if names:
            begins = names.beginnings(block.columns[names.column], block.opens_file)
            if plan.long:
                columns["begins"] = Column(one, begins)
            elif not begins.all():
                raise RoundError(
                    int(begins.argmin()),
                    f"{names.name} repeats, though the rows above are a round each. Remove the repeated row, or "
                    "ignore the column with --round ''.",
                )
        if plan.arm is not None:
            columns["arm"] = Column(one, self._indices(block, plan.arm, lookup))
        if (chosen := plan.roles.chosen) is not None:
            if plan.long:
                columns["chosen"] = Column(one, self._marks(block, chosen))
            elif plan.arms:
                columns["chosen"] = self._labelled(block, chosen, lookup)
                _refuse_gaps(columns["chosen"].present | ("action" in plan.nested), plan.name(chosen))
            else:
                indices = listed_numbers(block.columns[chosen], plan.name(chosen), self.table.mark)
                columns["chosen"] = checked_column("chosen", indices)
        return columns

    def _rewards(self, block: Rows, column: int, layout: Layout) -> Column:
        plan, settings = self.plan, layout.settings
        rewards = listed_numbers(block.columns[column], plan.name(column), self.table.mark)
        # Refused here as well, where a line that is cut off can be told from one with no reward.
        if not (plan.long or settings.missing_reward or not settings.weight or "weight" in plan.flat):
            refuse(~rewards.present, f"column {plan.name(column)} has no value, so the {NO_REWARD}")
        return rewards

    def _numbers(self, block: Rows, column: int, nan_is_gap: bool = True) -> tuple[Numbers, Flags]:
        values, present = numbers(block.columns[column], self.plan.name(column), self.table.mark)
        if nan_is_gap and (gaps := values != values).any():
            return np.where(gaps, 0, values), present & ~gaps
        return values, present

    def _features(self, block: Rows) -> Numbers:
        parts, owners = list[Numbers](), list[int]()
        for column in self.plan.roles.features:
            if categories := self.plan.categories.get(column):
                codes = self._indices(block, column, {label: index for index, label in enumerate(categories)})
                parts += list(np.arange(len(categories))[:, None] == codes)
            else:
                values, present = self._numbers(block, column, nan_is_gap=False)
                _refuse_gaps(present, self.plan.name(column))
                parts.append(values)
            owners += [column] * (len(parts) - len(owners))
        is_exact = any(part.dtype == object for part in parts)
        features = np.empty((block.size, len(parts)), object if is_exact else np.float64)
        for position, part in enumerate(parts):
            features[:, position] = part.astype(np.float64) if part.dtype == bool else part
        if (cell := first_not_finite(features)) is not None:
            row, position = divmod(cell, len(parts))
            name = self.plan.name(owners[position])
            raise RoundError(row, f"column {name} is {features[row, position]}, but must be finite. Correct the cell.")
        return features

    def _flat(self, block: Rows, field: str, columns: list[int], layout: Layout) -> Column:
        parts = [self._numbers(block, column, nan_is_gap=field not in LOGGED_FIELDS) for column in columns]
        present = np.logical_or.reduce([present for _, present in parts])
        for column, (_, filled) in zip(columns, parts, strict=True):
            _refuse_gaps(filled | ~present, self.plan.name(column), f"Log all of {field} or none, and NaN as nan")
        values = np.stack([values for values, _ in parts], axis=1) if len(parts) > 1 else parts[0][0]
        values = values if present.all() else values.take(np.flatnonzero(present), axis=0)
        if self.table.nan_marks_gaps and not self.plan.long and (values != values).any():
            self.notes["nan"] = "NaN in a logged column is a finding. To mark it as not logged, use convert_dtypes()."
        lengths = present * (len(columns) if field in PER_ACTION_FIELDS else 1)
        return checked_column(field, Column(lengths, values.reshape(-1, *layout.item_shape(field))))

    def _marks(self, block: Rows, column: int) -> Numbers:
        """In a file of ours, the marks of a slate count up in its order."""
        marks, _ = self._numbers(block, column)
        if (wrong := (marks != 0) & ~(marks >= 1 if self.is_ours else marks == 1)).any():
            row = int(wrong.argmax())
            raise RoundError(
                row,
                f"column {self.plan.name(column)} is {shown(marks[row])}, but where the round repeats it must mark "
                "the row played with 1 or true. If each row is a round, pass --round ''.",
            )
        return marks

    def _labelled(self, block: Rows, column: int, lookup: Mapping[Label, int]) -> Column:
        """The arm, or the list of arms, in each row."""
        with self.plan.arms_listed(column, block.columns[column], lookup) as (lengths, items):
            indices = self._looked_up(items, column, lookup)
        arms = listed_column(lengths, indices, indices >= 0, -1)
        if (gaps := arms.values < 0).any():
            raise RoundError(
                arms.round_of(gaps.argmax()), f"column {self.plan.name(column)} lists an arm with no name."
            )
        return arms

    def _indices(self, block: Rows, column: int, lookup: Mapping[Label, int]) -> Indices:
        indices = self._looked_up(block.columns[column], column, lookup)
        _refuse_gaps(indices >= 0, self.plan.name(column))
        return indices

    def _looked_up(self, cells: Cells, column: int, lookup: Mapping[Label, int]) -> Indices:
        """−1 in the gaps."""

        def index(cell: Any) -> int:
            if (label := read_label(cell)) is None:
                return -1
            if (found := lookup.get(label, lookup.get(loosely(label)))) is None:
                known = self.plan.categories.get(column) or (self.plan.arms.labels if self.plan.arms else [])
                raise InputError(f"{shown(label)} is not one of {listed(known)}; see --arms and --arm-labels")
            return found

        found, codes = distinct(cells, self.plan.name(column), index)
        return np.array(found, np.intp)[codes]


def _flagged(arms: Column, count: int) -> Column:
    """A flag for each of `count` arms, in the rounds that list some."""
    lengths = arms.lengths[arms.present]
    flags = np.zeros((len(lengths), count), bool)
    flags[np.repeat(np.arange(len(lengths)), lengths), arms.values] = True
    return Column(arms.present * count, flags.ravel())


def _refuse_gaps(present: Flags, name: str, remedy: str = "Fill it in, or remove the round") -> None:
    if not present.all():
        raise RoundError(
            int(present.argmin()), f"column {name} has no value: it is empty, or marked as missing. {remedy}."
        )


def _description(plan: Plan) -> str:
    roles, table = plan.roles, plan.table
    layout = "a row for each offered action" if plan.long else "a row for each round"
    sentences = [
        f"Read as {table.description}{' and decimal commas' * (table.mark.sure and table.mark.sign == ',')}: {layout}."
    ]
    if roles.by_position:
        sentences.append(f"Positions count from {roles.first_position}.")
    if roles.features:
        names = [
            f"{roles.names[c]} ({len(plan.categories[c])} one-hot)" if c in plan.categories else roles.names[c]
            for c in roles.features
        ]
        kind = "Played vector" if plan.vector == "action" else "Features, arm by arm" if plan.per_arm else "Features"
        sentences.append(f"{kind}: {listed(names)}.")
    named = {"chosen": roles.chosen, "reward": roles.reward, "round": roles.round}
    sentences += [
        f"{role.capitalize()}: {plan.name(column)}."
        for role, column in named.items()
        if column is not None and folded(roles.names[column]) != role
    ]
    fields = [*plan.flat, *plan.nested, *["available"] * (plan.offered is not None)]
    if others := [field for field in fields if not (plan.long and field == "context")]:
        sentences.append(f"Also read: {', '.join(others)}.")
    if plan.arms:
        sentences.append(plan.arms.reading)
    elif plan.long and plan.disjoint:
        sentences.append("The rows of a round are the arms, in order.")
    if unused := roles.unused():
        sentences.append(f"Ignored columns: {listed(unused)}.")
    return " ".join(sentences)
