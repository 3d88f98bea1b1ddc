"""A row for each round: its quantities and each check's margin, as enclosures."""

import csv
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet

from linucb_check.arithmetic.comparison import Comparison, Num
from linucb_check.arithmetic.floats import nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.checks import Check, Claim, registered
from linucb_check.checks.logged_values import broken_rounds
from linucb_check.checks.registry import DELTA, RADIUS, STAR
from linucb_check.checks.series import SERIES
from linucb_check.enclose.ladder import RUNGS, ladder_for
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.findings import Verdict
from linucb_check.engine.passes import one_pass
from linucb_check.errors import InputError
from linucb_check.formats.tables.arms import as_spreadsheet_text
from linucb_check.report.margins import deciding, enclosed_margins
from linucb_check.report.result import Result
from linucb_check.report.views.outputs import Kind, Place
from linucb_check.system.files import atomic_write
from linucb_check.trace import Run
from linucb_check.trace.batch import Flags

Columns = dict[str, Any]

_NOT_LISTED = ("top_radius", "double_bonus", "squared_regret")
_FIRST_COLUMNS, _LAST_COLUMN = ["round", "chosen", "reward", "arithmetic", "failing", "undecided"], "conditioning"
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_LONGEST_HEADER = 1 << 18  # characters


def _ends(name: str, value: Num | None, rounds: Flags | None, size: int) -> Columns:
    if value is None or rounds is None:
        return {f"{name}_{end}": np.full(size, np.nan) for end in ("low", "high")}
    return {
        f"{name}_low": np.where(rounds, value.bounds().lo, np.nan),
        f"{name}_high": np.where(rounds, value.bounds().hi, np.nan),
    }


def _word(id: str) -> str:
    """As `shlex.split` reads it. The quotes also keep a spreadsheet from running a claim's name."""
    return id if id.isidentifier() else "'" + id.replace("'", "'\"'\"'") + "'"


def _named(audit: BlockAudit, rounds_of: Callable[[Any], Flags]) -> Any:
    """In each round, the ids of the checks for which `rounds_of` their outcome is true."""
    names = np.full(audit.block.size, "", object)
    for id in filter(audit.outcomes.__contains__, audit.checks.reported):
        rounds = rounds_of(audit.outcomes[id])
        names[rounds] = np.where(names[rounds] == "", _word(id), names[rounds] + f" {_word(id)}")
    return names


def _claim_columns(audit: BlockAudit, id: str) -> Columns:
    values: dict[str, Num | None] = dict.fromkeys(("left", "right", "margin"))
    rounds = None
    if (outcome := audit.outcomes.get(id)) is not None:
        found = deciding(outcome)
        margin = enclosed_margins(found, outcome.holds, outcome.fails)
        values = {"left": found.left, "right": found.right, "margin": margin}
        rounds = outcome.judged & np.isfinite(found.margin)
    ends = (_ends(f"{id}_{name}", value, rounds, audit.block.size) for name, value in values.items())
    return {name: column for columns in ends for name, column in columns.items()}


def _check_columns(audit: BlockAudit, check: Check) -> Columns:
    size, outcome = audit.block.size, audit.outcomes.get(check.id)
    claims = [claim for claim in check.claims if claim.tightness is not None]
    if not claims:
        return {}
    if claims[0].identity:
        return {f"{check.id}_error_high": audit.enclosed.errors[claims[0].evaluate]}
    compared: dict[Claim, tuple[Comparison, Any]] = {
        claim: (outcome.comparisons[claim], audit.meeting(check.needs + claim.needs))
        for claim in claims
        if outcome is not None and claim in outcome.comparisons
    }
    judged = None if outcome is None or not compared else outcome.judged
    if check.group != "implementation":
        margins = [(sides.right - sides.left).least() for sides, _ in compared.values()]
        return _ends(
            f"{check.id}_margin", reduce(lambda x, y: x.minimum(y), margins) if margins else None, judged, size
        )
    errors = [_largest_error(sides, size).where(asked, 0) for sides, asked in compared.values()]
    columns = _ends(f"{check.id}_error", reduce(lambda x, y: x.maximum(y), errors) if errors else None, judged, size)
    tolerance = np.full(size, np.nan)
    for sides, asked in compared.values():
        tolerance = np.fmax(tolerance, np.where(asked, sides.spread(sides.tolerance, size), np.nan))
    for ends in columns.values():
        ends[list(broken_rounds(audit.facts, check.id))] = np.inf
    return columns | {f"{check.id}_tolerance": tolerance}


def _largest_error(sides: Comparison, rounds: int) -> Num:
    error = sides.left.largest().maximum(0).bounds()
    return Interval(sides.spread(error.lo, rounds, 0.0), sides.spread(error.hi, rounds, 0.0))


def _quantities(report: Result) -> Iterator[str]:
    """Those that the settings allow, so that every block has the same columns."""
    settings = report.trace.settings
    given = {DELTA: settings.delta, STAR: settings.theta_star, RADIUS: settings.radius_rule}
    listed = (name for name in SERIES if name not in _NOT_LISTED)
    return (name for name in listed if all(given.get(need, 0) is not None for need in SERIES[name].needs))


def _columns(report: Result, audit: BlockAudit) -> Columns:
    size, batch = audit.block.size, audit.facts.batch
    # A played vector has no index, unless it names an arm.
    chosen = np.where(audit.block.settings.has_arms | (batch.offered & ~audit.facts.has_set), batch.chosen, -1)
    first = (
        audit.block.start + 1 + np.arange(size),
        chosen,
        nearest_floats(batch.reward).reshape(size, -1).sum(axis=1),
        np.array(RUNGS, object)[audit.enclosed.rung],
        _named(audit, lambda outcome: outcome.fails),
        _named(audit, lambda outcome: outcome.judged & ~outcome.holds & ~outcome.fails),
    )
    columns = dict(zip(_FIRST_COLUMNS, first, strict=True))
    for name in _quantities(report):
        rounds = audit.meeting(SERIES[name].needs)
        columns |= _ends(name, None if rounds is None else SERIES[name].read(audit.q), rounds, size)
    for id, check in audit.checks.reported.items():
        if report[id].verdict != Verdict.SKIPPED:
            columns |= _claim_columns(audit, id) if check.group == "claim" else _check_columns(audit, check)
    return columns | {_LAST_COLUMN: audit.facts.sizes.conditioning}


def _each_block(report: Result, take: Callable[[Columns], None]) -> None:
    options = report.options
    arithmetic = options["arithmetic"] if options["arithmetic"] != "all" else "exact"
    one_pass(
        report.trace,
        ladder_for(arithmetic, options["digits"]),
        registered(report.trace.settings, options["claims"]),
        rtol=options["rtol"],
        ties=options["ties"],
        jobs=1,
        observers=[lambda audit: take(_columns(report, audit))],
        kind=report.trace.kind(),
    )


def table(report: Result) -> Columns:
    blocks: list[Columns] = []
    _each_block(report, blocks.append)
    return {name: np.concatenate([block.pop(name) for block in blocks]) for name in list(blocks[0])}


def _is_ours(path: Place) -> bool:
    """Not once someone has added a column."""
    try:
        if (delimiter := _DELIMITERS.get(Path(path).suffix.lower())) is None:
            names = pyarrow.parquet.read_schema(path).names
        else:
            with open(path, encoding="utf-8") as file:
                names = next(csv.reader([file.readline(_LONGEST_HEADER)], delimiter=delimiter))
    except (ValueError, csv.Error):
        return False
    ours = all(name.endswith(("_low", "_high", "_tolerance")) for name in names[len(_FIRST_COLUMNS) : -1])
    return ours and names[: len(_FIRST_COLUMNS)] + names[-1:] == [*_FIRST_COLUMNS, _LAST_COLUMN]


_TABLE = Kind(_is_ours)


def refuse(path: Place, overwrite: bool, trace: Run) -> None:
    if Path(path).suffix.lower() not in (*_DELIMITERS, ".parquet"):
        raise InputError(f"{path}: the name of the table of rounds must end in .csv, .tsv or .parquet.")
    _TABLE.refuse(path, overwrite, trace)


def write(report: Result, path: Place, overwrite: bool, progress: Callable[[int], None] | None = None) -> None:
    """Block by block, in flat memory. A value that a round cannot give is empty."""
    writer: Any = None
    delimiter = _DELIMITERS.get(Path(path).suffix.lower())

    def open_writer(file: Any, schema: Any) -> Any:
        if delimiter:
            return pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(delimiter=delimiter))
        return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=_FIRST_COLUMNS[3:])

    def append(columns: Columns) -> None:
        nonlocal writer
        names = [as_spreadsheet_text(name) if delimiter else name for name in columns]
        rows = pyarrow.table([pyarrow.array(values, from_pandas=True) for values in columns.values()], names=names)
        writer = writer or stack.enter_context(open_writer(file, rows.schema))
        writer.write_table(rows)
        if progress:
            progress(len(rows))

    refuse(path, overwrite, report.trace)
    with atomic_write(path, _TABLE.may_replace(path, overwrite)) as scratch, ExitStack() as stack:
        file = stack.enter_context(scratch.open("wb"))
        _each_block(report, append)
