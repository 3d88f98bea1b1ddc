"""From files and frames to the source of each run in them: stacking, flattening, grouping, sorting and joining."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.formats.file import File, together
from linucb_check.formats.folders import Listing, are_numbered
from linucb_check.formats.options import paths_of
from linucb_check.formats.tables.cells import as_list
from linucb_check.formats.tables.delimited import Delimited
from linucb_check.formats.tables.groups import Groups, Selection
from linucb_check.formats.tables.joining import Join
from linucb_check.formats.tables.keys import Keys
from linucb_check.formats.tables.order import Order, in_order
from linucb_check.formats.tables.reader import Tabular
from linucb_check.formats.tables.roles import (
    HEADER_COLUMN,
    Roles,
    folded,
    listed,
    name_recogniser,
    named_columns,
    terms_of,
)
from linucb_check.formats.tables.table import Table
from linucb_check.formats.tables.views import Flattened, Partition, Stacked
from linucb_check.trace.numbers import parse_json, shown
from linucb_check.trace.settings import flag
from linucb_check.trace.source import NO_ROUNDS, Source


def delimited(file: File, options: Mapping[str, Any], whole_rounds: bool) -> Table:
    if options.get("decimal") not in (None, "point", "comma"):
        raise InputError(f"decimal is {shown(options['decimal'])}, but must be point or comma.")
    return Delimited(file, name_recogniser(options), options.get("decimal"), whole_rounds)


def with_header(table: Table) -> Table:
    """Read the settings of a table that we wrote."""
    for column in [column for column, name in enumerate(table.names) if folded(name) == HEADER_COLUMN][:1]:
        first = next(table.blocks([column], small=True), None)
        if first and isinstance(cell := as_list(first.columns[column][:1])[0], str) and cell:
            try:
                table.header = parse_json(cell)
                Tabular(table, {})  # checks the header while its place is known
            except InputError as error:
                raise InputError(f"column {HEADER_COLUMN}: {str(error).rstrip('.')}.") from None
    return table


def one_table(parts: Mapping[str, Table], listing: Listing, options: Mapping[str, Any]) -> Table:
    columns = {name: listing.columns_of(name) for name in listing.paths}
    parts = {name: Partition(part, columns[name]) if columns.get(name) else part for name, part in parts.items()}
    table = Stacked(parts) if len(parts) > 1 else next(iter(parts.values()))
    dotted = {name for name in named_columns(options) if "." in name}
    return Flattened(table, dotted) if dotted - set(table.names) else table


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for the decisions, and those for the table of rewards, whose id and time may have a second name."""
    if "rewards" not in options:
        return dict(options), {}
    ours, theirs = (
        dict(options),
        {"features": ()} | {name: options[name] for name in ("reward", "decimal") if name in options},
    )
    ours.pop("reward", None)
    for role in options.keys() & {"id", "time"}:
        if len(names := terms_of(options[role])) not in (1, 2):
            raise InputError(f"{flag(role)} takes one column, or that of the decisions and that of the rewards.")
        ours[role], theirs[role] = names[0], names[-1]
    return ours, theirs


class Log:
    """A table of decisions, with the options for it."""

    def __init__(self, table: Table, listing: Listing, options: Mapping[str, Any]) -> None:
        self.table, self.listing, self.options = table, listing, options
        self.files = table.file
        self.groups: Groups | None = None
        self.join: Join | None = None
        if options.keys() & {"id", "time", "group"}:
            roles = Roles(table.names, options)
            keys = Keys(table, roles.keys | {"round": roles.round if options.keys() & {"id", "time"} else None})
            if not keys.rows.size:
                raise InputError(NO_ROUNDS)
            self.groups = Groups(keys)

    def add_rewards(self, rewards: Table, options: Mapping[str, Any], label: str) -> None:
        assert self.groups
        self.join = Join(self.groups.keys, rewards, options, paths_of(self.options["rewards"]), label)
        self.files = together([(None, self.table.file), (label, rewards.file)])

    def source(self, value: Any) -> Source:
        """The run of that group, or the only run."""
        if not self.groups:
            return Tabular(self.table, self.options)
        keys, value = self.groups.keys, None if value is None else unicodedata.normalize("NFC", str(value).strip())
        order = in_order(keys, self.groups.rows_of(value))
        is_whole = value is None and not order.is_changed  # it need not be held in memory then
        table = self.table if is_whole else Selection(self.groups, order, value)
        source = Tabular(table, self.options, self.join.run(order) if self.join else None)
        source.file = self.files
        source.doubts |= self._doubts(self.groups, order, value)
        if order.times is None:
            self.listing.require_order(set(keys.files[order.rows]))
        return source

    def _doubts(self, groups: Groups, order: Order, value: str | None) -> dict[str, int]:
        """The guesses that went into that run's rows and their order."""
        doubts, keys = {}, groups.keys
        if value is not None and (twins := listed(groups.twins_of(value))):
            doubts[f"The rows of {twins} were taken as another run. If they belong here, spell them alike."] = 1
        if order.times is None:
            return doubts
        if len(keys.times.clocks | (self.join.rewards.times.clocks if self.join else set())) > 1:
            doubts[f"Only some times in {keys.name('time')} have a zone. The others were taken as UTC."] = 1
        # With a table of rewards, none of the decisions at one time knows another's.
        is_unsure = not self.join and (order.is_changed or not are_numbered(self.listing.paths))
        if is_unsure and len(ties := np.flatnonzero(order.times[1:] == order.times[:-1])):
            doubt = (
                f"The times are too coarse to order the decisions: {len(ties):,} of them tie with the next in "
                f"{keys.name('time')}, from round {ties[0] + 1:,}, and kept their order. Log finer times, or a counter."
            )
            doubts[doubt] = int(ties[0]) + 1
        return doubts
