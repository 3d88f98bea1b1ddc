"""How a table will be read under given settings: its layout, its fields' columns, its arms and its categories."""

from collections.abc import Container, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.tables.arms import (
    Arms,
    counted_arms,
    declared_arms,
    found_arms,
    in_order,
    loosely,
    refuse_arms_of_others,
    refuse_unknown_count,
)
from linucb_check.formats.tables.cells import (
    GAPS,
    Label,
    as_list,
    distinct,
    holds_lists,
    items_of,
    numbers,
    read_label,
    read_nest,
)
from linucb_check.formats.tables.dates import refuse_newest_first
from linucb_check.formats.tables.long import RoundNames
from linucb_check.formats.tables.roles import Roles, listed
from linucb_check.formats.tables.table import Cells, Rows, Table, is_text
from linucb_check.formats.tables.totals import Totals
from linucb_check.formats.text import CUT_OFF_REMEDY
from linucb_check.trace import limits
from linucb_check.trace.batch import Indices
from linucb_check.trace.chunk import FLAG_FIELDS, LEARNING_FIELDS, RoundError, place
from linucb_check.trace.columns import TRUTH
from linucb_check.trace.layout import leading_shape
from linucb_check.trace.numbers import shown
from linucb_check.trace.settings import INITIAL_STATE

_SCALARS = ("forced", "update", "radius", "beta", "det", "logdet")
_STATE = {"V": 2, "b": 1, "W": 2, "theta": 1}


@contextmanager
def at_rows(table: Table, block: Rows, start: int) -> Iterator[None]:
    """Put the line, or the row, in front of a `RoundError` that counts the rows of a block."""
    try:
        yield
    except RoundError as error:
        where = place(block.lines, error.index, start)
        cut = f" This last line may be cut off. {CUT_OFF_REMEDY}" * where.endswith(f"line {table.open_line}")
        raise InputError(f"{where}: {error}{cut}") from None


def numbered_blocks(table: Table, columns: Any, numeric: Any = (), small: bool = False) -> Iterator[tuple[int, Rows]]:
    """Each block, after the number of rows before it."""
    start = 0
    for block in table.blocks(sorted(set(columns)), set(numeric), small):
        yield start, block
        start += block.size


class Plan:
    def __init__(
        self, table: Table, options: Mapping[str, Any], settings: Mapping[str, Any], is_ours: bool, by_name: bool
    ) -> None:
        """`by_name` says that a column named weight, delay, discount or available is that field."""
        self.table, self.settings, self.is_ours = table, settings, is_ours
        self.roles = roles = Roles(table.names, options)
        self.disjoint = settings.get("model") == "disjoint"
        rewards = [] if roles.reward is None else [roles.reward]
        # Fields with a column for each number, and those with all of a row's numbers in one cell.
        self.flat = {name: [column] for name in _SCALARS if (column := roles.named(name)) is not None}
        self.flat |= {name: [c] for name in LEARNING_FIELDS if (c := roles.learning(name, by_name)) is not None}
        self.nested: dict[str, int] = {}
        self.first_round: dict[str, tuple[int, ...]] = {}
        self.rows_a_round = 1.0

        table.settle_mark([*rewards, *(column for column in roles.features if column not in roles.one_hot)])
        whole = {name: roles.peek(name) for name in ("actions", "context", "action", "action_set", "scores", *_STATE)}
        available = roles.available or (self._own_available() if by_name else [])
        telling = [roles.round, roles.chosen, *rewards, *roles.features[:1], *roles.one_hot, *whole.values()]
        self.first = table.sample([column for column in (*telling, *available[:1]) if column is not None] or [0])
        self.lists_rewards = roles.reward is not None and holds_lists(self.first.columns[roles.reward])
        self.long = self._is_long()
        self._take_nested(whole)
        self.categories = self._categories()
        self.per_arm = roles.per_arm
        self.vector = self._take_features("features" in options)
        self.arm = roles.given_or_named("arm") if self.long and self.disjoint else None
        if "arm" in options and not (self.long and self.disjoint):
            raise InputError("--arm is for a long table under --model disjoint. In a wide one, name it with --chosen.")
        try:
            self.arms = self._arms()
            self._split_features()
            self._take_scores()
            self._take_available(available)
            self._take_state()
            self._refuse_unclear_order()
        except InputError:
            # A sum in the column of the arms looks like one more arm.
            totals = self._totals()
            for start, block in numbered_blocks(table, [*rewards, *totals.patterns]):
                with at_rows(table, block, start):
                    totals.refuse(block)
            raise
        self.totals = self._totals()
        if roles.round is None and "time" not in roles.keys:
            refuse_newest_first(table, roles)

    def _totals(self) -> Totals:
        roles = self.roles
        columns = (roles.round, roles.chosen, self.arm, *roles.one_hot, *roles.keys.values())
        labels = [column for column in columns if column is not None]
        return Totals(self.table, roles, labels, self.settings.get("arm_labels", ()))

    def numeric_columns(self) -> list[int]:
        """Those that a text reader may take as floats at once, to judge by the first rows."""
        roles = self.roles
        columns = [column for field, columns in self.flat.items() if field not in FLAG_FIELDS for column in columns]
        columns += [column for column in roles.features if self.vector and column not in self.categories]
        if roles.reward is not None and not self.lists_rewards:
            columns.append(roles.reward)
        for column in (roles.round, roles.chosen if self.long else None):
            if column is not None and isinstance(read_label(as_list(self.first.columns[column][:1])[0]), int):
                columns.append(column)
        return columns

    def name(self, column: int) -> str:
        return listed([self.roles.names[column]])

    def arms_listed(
        self, column: int, cells: Cells, labels: Container[Label] = ()
    ) -> AbstractContextManager[tuple[Indices | None, Cells]]:
        """An arm may be named (1, 2), so that is a slate only beside a list of rewards."""
        return items_of(cells, labels, tuples=column != self.roles.chosen or self.lists_rewards)

    def shows_single_precision(self, column: int) -> bool:
        """Whether its type is float32 or coarser, or its first cell says so, as np.float32(0.5) does."""
        cells = self.first.columns.get(column, [])
        texts = as_list(cells[:1]) if isinstance(cells, list) or is_text(cells.type) else []
        is_printed_so = any(isinstance(text, str) and ("float32" in text or "float16" in text) for text in texts)
        return is_printed_so or self.table.is_single_precision(column)

    def _is_long(self) -> bool:
        roles = self.roles
        if roles.round is None or roles.per_arm:
            return False
        names = RoundNames(self.table, roles.round, must_rise="time" not in roles.keys)
        could_be_long = roles.chosen is not None and roles.features
        rounds, first_size, repeats = 0, 0, False
        for start, block in numbered_blocks(self.table, {roles.round, roles.chosen} - {None}, small=True):
            with at_rows(self.table, block, start):
                begins = names.beginnings(block.columns[roles.round], block.opens_file)
                repeats |= not begins.all()
                if repeats and not could_be_long:
                    raise RoundError(
                        int(begins.argmin()),
                        f"{names.name} repeats, so each row is an offered action and needs features and a chosen "
                        "mark. Name them with --features and --chosen, or ignore the column with --round ''.",
                    )
            first_size += int(np.count_nonzero(rounds + np.cumsum(begins) == 1))
            rounds += int(begins.sum())
            self.rows_a_round = (start + block.size) / rounds
            if repeats and (rounds > 1 or first_size > limits.ACTIONS):
                break
            # Rounds of one action each look wide until one has more.
            if not repeats and (self.disjoint or not could_be_long or not self._all_marked(block)):
                return False
        if repeats or self.is_ours:
            self.first_round["actions"] = (first_size,)
        return repeats or self.is_ours

    def _all_marked(self, block: Rows) -> bool:
        assert self.roles.chosen is not None
        try:
            return bool((numbers(block.columns[self.roles.chosen], "", self.table.mark)[0] == 1).all())
        except RoundError:
            return False

    def _take_nested(self, candidates: Mapping[str, int | None]) -> None:
        for field, column in candidates.items():
            if column is None or (self.roles.features and field in ("actions", "context")):
                continue
            if self.long and field not in _STATE:
                continue
            cells = self.first.columns[column]
            with at_rows(self.table, self.first, 0):
                # A column that starts empty may hold lists further down.
                if (
                    field == "action_set"
                    or holds_lists(cells)
                    or {*distinct(cells, field, read_label)[0]} <= {None, *GAPS}
                ):
                    self.nested[field] = column
                    self.roles.taken[column] = field
                    if (value := self._first_cell(column)) is not None:
                        self.first_round[field] = leading_shape(value)

    def _first_cell(self, column: int) -> Any:
        return distinct(self.first.columns[column][:1], self.name(column), read_nest)[0][0]

    def _take_features(self, asked: bool) -> str | None:
        """The field that the feature columns make up. A long table's rows are read as contexts, then gathered."""
        roles = self.roles
        if (self.disjoint or self.per_arm) and roles.chosen is None:
            raise InputError(
                f"there is no column chosen, for the arm played. Name it with --chosen. {roles.inventory()}"
            )
        if not roles.features:
            if not self.nested.keys() & {"actions", "context", "action"} and "actions" not in self.settings:
                for whole in [c for c in self.first.columns if c in (roles.peek("actions"), roles.peek("context"))]:
                    cell = shown(as_list(self.first.columns[whole][:1])[0])
                    raise InputError(
                        f"column {self.name(whole)} holds {cell}, not a list such as [0.5, 1]. Write it so."
                    )
                raise InputError(f"there are no columns x0, x1, ... Name them with --features. {roles.inventory()}")
            return None
        shape = None  # of the first cell, if it holds all the features
        if len(roles.features) == 1 and not roles.one_hot and holds_lists(self.first.columns[roles.features[0]]):
            with at_rows(self.table, self.first, 0):
                shape = leading_shape(self._first_cell(roles.features[0]))
            self.per_arm |= not self.long and len(shape) == 2 and min(shape) > 1
        if self.per_arm and shape is None:
            return "actions"
        if self.per_arm and shape is not None:
            self.nested["actions"], self.first_round["actions"] = roles.features[0], shape
            return None
        if not self.long and not self.disjoint:
            arm = roles.chosen
            if arm is None and not asked:
                arm = next(
                    (column for name in ("arm", "action", "choice") if (column := roles.peek(name)) is not None), None
                )
            if arm is not None:
                raise InputError(
                    f"the table has a row for each round and the arm in {self.name(arm)}, as the disjoint model does. "
                    f"Pass --model disjoint{f' --chosen {self.name(arm)}' * (roles.chosen is None)}. If instead each "
                    "row is an offered action, name the round's column with --round; if it is the vector played, "
                    "pass --chosen '' and --features. If the row has each arm's features, pass --arm-features."
                )
        field = "context" if self.long or self.disjoint else "action"
        width = sum(len(self.categories.get(column, [0])) for column in roles.features)
        if shape is not None:
            self.nested[field], width = roles.features[0], max(shape, default=0)
        if self.long:
            self.first_round["actions"] += (width,)
        else:
            self.first_round.pop("actions", None)
            self.first_round[field] = (width,)
        return None if field in self.nested else field

    def _split_features(self) -> None:
        """Columns that hold the first arm's features, then the second's, and so on."""
        if self.vector == "actions" and self.arms:
            count, columns = len(self.arms.labels), len(self.roles.features)
            if columns % count:
                raise InputError(
                    f"--arm-features names {columns} columns, which is not the same number for each of {count} arms. "
                    "Correct it, or --arms."
                )
            self.first_round["actions"] = (count, columns // count)

    def _labels(self, columns: list[int], most: int, enough: int | None = None) -> dict[int, set[Label]]:
        """The labels in each column, by a pass that ends once there are `enough`."""
        seen: dict[int, set[Label]] = {column: set() for column in columns}
        sampled = [(0, self.first)] if set(columns) <= self.first.columns.keys() else []
        for start, block in chain(sampled, numbered_blocks(self.table, columns)):
            for column, labels in seen.items():
                cells = block.columns[column]
                listing = self.arms_listed(column, cells) if column == self.roles.chosen else nullcontext((None, cells))
                with at_rows(self.table, block, start), listing as (_, items):
                    labels.update(distinct(items, self.name(column), read_label)[0])
                labels.discard(None)  # reported when the rows are read
                if len(labels) > most:
                    raise InputError(f"column {self.name(column)} is past the limit of {most:,} different values.")
            if enough and len(set(map(loosely, seen[columns[0]]))) >= enough:
                break
        return seen

    def _categories(self) -> dict[int, list[Label]]:
        if not self.roles.one_hot:
            return {}
        seen = self._labels(self.roles.one_hot, limits.FEATURES)
        return {column: in_order(labels or {""}) for column, labels in seen.items()}

    def _arms(self) -> Arms | None:
        """None where `chosen` is a mark, or a plain index into each round's own actions."""
        settings, column = self.settings, self.arm if self.long else self.roles.chosen
        standing = "actions" in settings and "actions" not in self.nested and not self.roles.features
        by_arm = self.vector == "actions" or (self.per_arm and "arm_labels" in settings)
        if column is None or not (self.disjoint or standing or by_arm):
            return None
        if "arm_labels" in settings:
            return declared_arms(settings["arm_labels"], escaped=self.is_ours and self.table.is_delimited)
        count = settings.get("arms") if self.disjoint or by_arm else None
        for shape in (getattr(settings.get("actions"), "shape", ()), self.first_round.get("actions", ())):
            count = count or (shape[0] if shape else None)
        if not count and getattr(settings.get("theta_star"), "ndim", 0) > 1 and not by_arm:
            count = len(settings["theta_star"])
        if not count and by_arm:
            raise InputError("--arm-features needs the number of arms. Give it with --arms, or list --arm-labels.")
        if not count and self._starts_by_arm("initial_V"):
            count = len(settings["initial_V"])
        if self.is_ours and count:
            return counted_arms(count) if self.disjoint else None
        seen = self._labels([column], limits.ACTIONS, count)[column]
        if not seen:
            raise InputError(f"column {self.name(column)} is empty. It needs the arm played in each round.")
        arms = found_arms(seen, count, self.name(column))
        if not count and not self.long and settings.get("policy") != "any":
            refuse_arms_of_others(seen, self.table.groups_playing(column, self.lists_rewards), self.name(column))
            refuse_unknown_count(seen, self.name(column))
        return arms

    def _take_scores(self) -> None:
        roles = self.roles
        if self.long:
            if (column := roles.named("score")) is not None or (column := roles.named("scores")) is not None:
                self.flat["scores"] = [column]
            return
        count = len(self.arms.labels) if self.arms else len(self.settings.get("actions", ()))
        if not count or "scores" in self.nested:
            return
        if columns := roles.numbered("scores?", (count,)):
            self.flat["scores"] = columns
        elif (found := len(roles.indexed("scores?", 1))) > 1:
            raise InputError(
                f"the {found} score columns are not one for each of {count} arms. Pass the number of arms as --arms, "
                "or --ignore 'score*'."
            )

    def _own_available(self) -> list[int]:
        names = ["available", *(f"available{k}" for (k,), _ in self.roles.indexed("available", 1) if self.is_ours)]
        return [column for name in names if (column := self.roles.named(name)) is not None]

    def _take_available(self, columns: list[int]) -> None:
        """A flag in each row or in each arm's column; or a cell that lists the flags, or the arms by name."""
        self.offered: int | None = None  # the column that lists them by name
        if self.long and len(columns) > 1:
            raise InputError("a long table has a row for each action, so --available-column names one column.")
        if self.long or len(columns) != 1:
            self.flat |= {"available": columns} if columns else {}
            return
        with items_of(self.first.columns[columns[0]]) as (_, items):
            words = [label for label in distinct(items, "", read_label)[0] if isinstance(label, str)]
        if self.arms and any(word.lower() not in TRUTH and word not in GAPS for word in words):
            self.offered = columns[0]
        else:
            self.nested["available"] = columns[0]

    def _starts_by_arm(self, name: str) -> bool:
        state = np.atleast_1d(self.settings.get(name, 0))
        is_stack = state.ndim == 3 or (name == "initial_b" and state[:1].size > 1)
        return self.disjoint and is_stack and len(state) > 1

    def _take_state(self) -> None:
        roles = self.roles
        shapes = [shape for name, shape in self.first_round.items() if name in ("actions", "context", "action")]
        shapes += [self.settings["actions"].shape] if "actions" in self.settings else []
        if shapes and shapes[0] and (features := shapes[0][-1]):
            width = features + (self.settings.get("intercept", "none") != "none")
            for field, axes in _STATE.items():
                if field not in self.nested and (columns := roles.numbered(field, (width,) * axes)):
                    self.flat[field] = columns

    def _refuse_unclear_order(self) -> None:
        ordered = [name for name in ("theta_star", "actions") if name in self.settings]
        ordered += filter(self._starts_by_arm, INITIAL_STATE)
        fields = () if self.long else (*self.flat, *self.nested, self.vector)
        ordered += [name for name in ("scores", "actions", "available") if name in fields]
        if self.arms and not self.arms.certain and ordered:
            raise InputError(
                f"the order of the arms ({listed(self.arms.labels)}?) is unclear, and {ordered[0]} depends on it. "
                "List the table's labels in that order with --arm-labels."
            )
