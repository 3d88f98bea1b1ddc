"""A table as the source of a trace."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.file import File
from linucb_check.formats.tables.arms import caseless
from linucb_check.formats.tables.cells import (
    Label,
    as_list,
    distinct,
    nested,
    numbers,
    read_label,
)
from linucb_check.formats.tables.delimited import Delimited
from linucb_check.formats.tables.long import RoundNames, gather
from linucb_check.formats.tables.plan import Plan, at_rows, numbered_blocks
from linucb_check.formats.tables.roles import HEADER_COLUMN, folded, listed, name_recogniser
from linucb_check.formats.tables.table import Frame, Parquet, Rows, Table
from linucb_check.formats.tables.totals import Sums
from linucb_check.trace.batch import Flags, Indices, Numbers
from linucb_check.trace.chunk import LOGGED_FIELDS, PER_ACTION_FIELDS, Chunk, Column, RoundError
from linucb_check.trace.columns import checked_column
from linucb_check.trace.layout import Layout
from linucb_check.trace.numbers import first_not_finite, parse_json, shown
from linucb_check.trace.source import COMPUTED_FIELDS, Source

_CHUNK_CELLS = 2**21


def read_frame(frame: Any, options: Mapping[str, Any]) -> Source:
    return Tabular(Frame(frame), options)


def read_parquet(file: File, options: Mapping[str, Any]) -> Source:
    return Tabular(Parquet(file), options)


def read_delimited(file: File, options: Mapping[str, Any], whole_rounds: bool) -> Source:
    if options.get("decimal") not in (None, "point", "comma"):
        raise InputError(f"decimal is {shown(options['decimal'])}, but must be point or comma.")
    return Tabular(Delimited(file, name_recogniser(options), options.get("decimal"), whole_rounds), options)


class Tabular(Source):
    plan: Plan
    numeric: list[int]

    def __init__(self, table: Table, options: Mapping[str, Any]) -> None:
        super().__init__(table.file)
        self.table, self.options, self.is_ours = table, options, False
        for column in [column for column, name in enumerate(table.names) if folded(name) == HEADER_COLUMN][:1]:
            [cell] = as_list(table.sample([column]).columns[column][:1])
            if isinstance(cell, str) and cell:
                try:
                    self.read_header(parse_json(cell))
                except InputError as error:
                    raise InputError(f"column {HEADER_COLUMN}: {str(error).rstrip('.')}.") from None
                self.is_ours = True

    def under(self, settings: Mapping[str, Any]) -> tuple[Source, Mapping[str, Any]]:
        bound = copy(self)
        bound.plan = plan = Plan(self.table, self.options, settings, self.is_ours)
        bound.first_round = plan.first_round
        bound.first_line = None if plan.first.lines is None else int(plan.first.lines[0])
        bound.rounds_hint = self.table.rows_hint and max(1, round(self.table.rows_hint / plan.rows_a_round))
        bound.notes = {"table": _description(plan)}
        computed = [column for column in plan.roles.features if column not in plan.categories]
        computed += [column for field, column in plan.nested.items() if field in COMPUTED_FIELDS]
        computed += [columns[0] for field, columns in plan.flat.items() if field in COMPUTED_FIELDS]
        bound.single_precision = any(map(self.table.is_single_precision, computed))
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
        names = None if roles.round is None else RoundNames(self.table, roles.round)
        rows = self._rows(layout, names)
        yield from gather(rows, names, layout, self.notes) if names and self.plan.long else rows
        if comments := sorted(self.table.comments):
            self.notes["comments"] = f"Lines that start with # were left out as comments: {listed(comments)}."
        if line := self.table.open_line:
            if self.table.whole_rounds:
                self.notes["cut"] = f"Line {line} has no line end, and was left out."
            elif len(self.table.names) - 1 in roles.used():
                self.notes["cut"] = f"Line {line} has no line end. If a crash cut it short, pass --whole-rounds."

    def _rows(self, layout: Layout, names: RoundNames | None) -> Iterator[Chunk]:
        plan, roles = self.plan, self.plan.roles
        lookup = plan.arms.lookup() if plan.arms else {}
        step = max(1, _CHUNK_CELLS // layout.features)  # one-hot columns widen a block
        sums = Sums()
        for start, block in numbered_blocks(self.table, [*roles.used(), *plan.totals.patterns], self.numeric):
            for low in range(0, block.size, step):
                part = block if block.size <= step else block.part(low, low + step)
                with at_rows(self.table, part, start + low):
                    plan.totals.refuse(part)
                    columns = self._columns(part, layout, lookup, names)
                chunk = Chunk(start + low, part.size, columns, part.lines)
                if plan.vector and names is None and not self.is_ours:
                    sums.add(chunk, (plan.vector, "reward"))
                yield chunk
        sums.refuse()

    def _columns(
        self, block: Rows, layout: Layout, lookup: Mapping[Label, int], names: RoundNames | None
    ) -> dict[str, Column]:
        plan, one = self.plan, np.ones(block.size, np.intp)
        columns = {field: nested(block.columns[c], plan.name(c), field, layout) for field, c in plan.nested.items()}
        if plan.vector:
            columns[plan.vector] = Column(one, self._features(block))
        if plan.long:
            _refuse_gaps(columns["context"].present, plan.name(plan.roles.features[0]))
        for field, sources in plan.flat.items():
            columns[field] = self._flat(block, field, sources, layout)
        if names:
            begins = names.beginnings(block.columns[names.column])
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
            elif plan.arms and "action" not in plan.nested:
                columns["chosen"] = Column(one, self._indices(block, chosen, lookup))
            elif plan.arms:
                indices = self._indices(block, chosen, lookup, allow_gaps=True)
                columns["chosen"] = Column((indices >= 0).astype(np.intp), indices[indices >= 0])
            else:
                columns["chosen"] = self._flat(block, "chosen", [chosen], layout)
        return columns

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
        if field == "reward" and not self.plan.long:
            _refuse_gaps(present, self.plan.name(columns[0]))
        for column, (_, filled) in zip(columns, parts, strict=True):
            _refuse_gaps(filled | ~present, self.plan.name(column), f"Log all of {field} or none, and NaN as nan")
        values = np.stack([values for values, _ in parts], axis=1) if len(parts) > 1 else parts[0][0]
        values = values if present.all() else values.take(np.flatnonzero(present), axis=0)
        if self.table.nan_marks_gaps and not self.plan.long and (values != values).any():
            self.notes["nan"] = "NaN in a logged column is a finding. To mark it as not logged, use convert_dtypes()."
        lengths = present * (len(columns) if field in PER_ACTION_FIELDS else 1)
        return checked_column(field, Column(lengths, values.reshape(-1, *layout.item_shape(field))))

    def _marks(self, block: Rows, column: int) -> Flags:
        marks, _ = self._numbers(block, column)
        if (wrong := (marks != 0) & (marks != 1)).any():
            row = int(wrong.argmax())
            raise RoundError(
                row,
                f"column {self.plan.name(column)} is {shown(marks[row])}, but where the round repeats it must mark "
                "the row played with 1 or true. If each row is a round, pass --round ''.",
            )
        return marks == 1

    def _indices(self, block: Rows, column: int, lookup: Mapping[Label, int], allow_gaps: bool = False) -> Indices:
        def index(cell: Any) -> int:
            if (label := read_label(cell)) is None:
                return -1
            if (found := lookup.get(label, lookup.get(caseless(label)))) is None:
                known = self.plan.categories.get(column) or (self.plan.arms.labels if self.plan.arms else [])
                raise InputError(f"{shown(label)} is not one of {listed(known)}; see --arms and --arm-labels")
            return found

        found, codes = distinct(block.columns[column], self.plan.name(column), index)
        indices = np.array(found, np.intp)[codes]
        _refuse_gaps((indices >= 0) | allow_gaps, self.plan.name(column))
        return indices


def _refuse_gaps(present: Flags, name: str, remedy: str = "Fill it in, or remove the round") -> None:
    if not present.all():
        raise RoundError(int(present.argmin()), f"column {name} has no value. {remedy}.")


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
        sentences.append(f"{'Played vector' if plan.vector == 'action' else 'Features'}: {listed(names)}.")
    named = {"chosen": roles.chosen, "reward": roles.reward, "round": roles.round}
    sentences += [
        f"{role.capitalize()}: {plan.name(column)}."
        for role, column in named.items()
        if column is not None and folded(roles.names[column]) != role
    ]
    if others := [
        field for field in plan.flat | plan.nested if field != "reward" and not (plan.long and field == "context")
    ]:
        sentences.append(f"Also read: {', '.join(others)}.")
    if plan.arms:
        sentences.append(plan.arms.reading)
    elif plan.long and plan.disjoint:
        sentences.append("The rows of a round are the arms, in order.")
    if unused := roles.unused():
        sentences.append(f"Ignored columns: {listed(unused)}.")
    return " ".join(sentences)
