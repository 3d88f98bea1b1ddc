"""A row for each round: its quantities and each check's margin, as enclosures."""

import csv
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from linucb_check.arithmetic.floats import nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.checks import CHECKS, Check
from linucb_check.checks.registry import DELTA, EVERY_OFFER, OFFER, RADIUS, STAR, Need
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.ladder import RUNGS, ladder_for
from linucb_check.engine.run import run
from linucb_check.envelope import broken_rounds
from linucb_check.errors import InputError
from linucb_check.files import atomic_write
from linucb_check.results import Verdict
from linucb_check.trace import Trace
from linucb_check.trace.batch import Flags
from linucb_check.views.outputs import Kind, Place
from linucb_check.views.sides import as_stated

if TYPE_CHECKING:
    from linucb_check.report import Report

Columns = dict[str, Any]

_QUANTITIES: dict[str, tuple[str, tuple[Need, ...]]] = {
    "width": ("width", ()),
    "log_det_ratio": ("log_ratio", ()),
    "potential": ("potential", ()),
    "trace_bound": ("trace_bound", ()),
    "rho": ("rho", (DELTA,)),
    "radius": ("radius", (RADIUS,)),
    "played_score": ("played_score", (RADIUS,)),
    "shortfall": ("shortfall", (RADIUS, OFFER)),
    "slack": ("slack", (RADIUS, OFFER)),
    "estimate_error": ("error", (STAR,)),
    "round_regret": ("regret", (STAR, OFFER)),
    "regret": ("total_regret", (STAR, EVERY_OFFER)),
    "total_slack": ("total_slack", (RADIUS, EVERY_OFFER)),
    "regret_certificate": ("regret_certificate", (RADIUS, EVERY_OFFER)),
    "regret_bound": ("regret_bound", (RADIUS, EVERY_OFFER)),
    "final_bound": ("final_bound", (RADIUS, EVERY_OFFER)),
}
_FIRST_COLUMNS, _LAST_COLUMN = ["round", "chosen", "reward", "arithmetic", "failing", "undecided"], "conditioning"
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def _ends(name: str, value: Interval | None, rounds: Flags | None, size: int) -> Columns:
    if value is None or rounds is None:
        return {f"{name}_{end}": np.full(size, np.nan) for end in ("low", "high")}
    return {f"{name}_low": np.where(rounds, value.lo, np.nan), f"{name}_high": np.where(rounds, value.hi, np.nan)}


def _named(audit: BlockAudit, rounds_of: Callable[[Any], Flags]) -> Any:
    """In each round, the ids of the checks for which `rounds_of` their outcome is true."""
    names = np.full(audit.block.size, "", object)
    for id in filter(audit.outcomes.__contains__, CHECKS):
        rounds = rounds_of(audit.outcomes[id])
        names[rounds] = np.where(names[rounds] == "", id, names[rounds] + f" {id}")
    return names


def _check_columns(audit: BlockAudit, check: Check) -> Columns:
    size, outcome = audit.block.size, audit.outcomes.get(check.id)
    claims = [claim for claim in check.claims if claim.tightness is not None]
    if not claims:
        return {}
    if claims[0].identity:
        return {f"{check.id}_error_high": audit.replay.errors[claims[0]]}
    compared = {
        claim: (as_stated(check, outcome.comparisons[claim], audit.q), audit.meeting(check.needs + claim.needs))
        for claim in claims
        if outcome is not None and claim in outcome.comparisons
    }
    judged = None if outcome is None or not compared else outcome.judged
    if check.group != "implementation":
        margins = [(sides.right - sides.left).least() for sides, _ in compared.values()]
        return _ends(f"{check.id}_margin", reduce(Interval.minimum, margins) if margins else None, judged, size)
    errors = [sides.left.largest().maximum(0).where(asked, 0) for sides, asked in compared.values()]
    columns = _ends(f"{check.id}_error", reduce(Interval.maximum, errors) if errors else None, judged, size)
    tolerance = np.full(size, np.nan)
    for sides, asked in compared.values():
        tolerance = np.fmax(tolerance, np.where(asked, sides.tolerance, np.nan))  # type: ignore[arg-type]
        for ends in columns.values():
            ends[broken_rounds(audit, check.id)] = np.inf
    return columns | {f"{check.id}_tolerance": tolerance}


def _quantities(report: "Report") -> Iterator[str]:
    """Those that the settings allow, so that every block has the same columns."""
    settings = report.trace.settings
    given = {DELTA: settings.delta, STAR: settings.theta_star, RADIUS: settings.radius_rule}
    return (name for name, (_, needs) in _QUANTITIES.items() if all(given.get(need, 0) is not None for need in needs))


def _columns(report: "Report", audit: BlockAudit) -> Columns:
    size, batch = audit.block.size, audit.scene.batch
    first = (
        audit.block.start + 1 + np.arange(size),
        # A played vector has no index, unless it names an arm.
        np.where(audit.block.disjoint | (batch.offered & ~audit.scene.has_set), batch.chosen, -1),
        nearest_floats(batch.reward),
        np.array(RUNGS, object)[audit.replay.rung],
        _named(audit, lambda outcome: outcome.fails),
        _named(audit, lambda outcome: outcome.judged & ~outcome.holds & ~outcome.fails),
    )
    columns = dict(zip(_FIRST_COLUMNS, first, strict=True))
    for name in _quantities(report):
        attribute, needs = _QUANTITIES[name]
        rounds = audit.meeting(needs)
        columns |= _ends(name, None if rounds is None else getattr(audit.q, attribute), rounds, size)
    for id, check in CHECKS.items():
        if report[id].verdict != Verdict.SKIPPED:
            columns |= _check_columns(audit, check)
    return columns | {_LAST_COLUMN: audit.scene.ageing.conditioning}


def _each_block(report: "Report", take: Callable[[Columns], None]) -> None:
    options = report.options
    arithmetic = options["arithmetic"] if options["arithmetic"] != "all" else "exact"
    run(
        report.trace,
        ladder_for(arithmetic, options["digits"]),
        rtol=options["rtol"],
        ties=options["ties"],
        jobs=1,
        observers=[lambda audit: take(_columns(report, audit))],
    )


def table(report: "Report") -> Columns:
    blocks: list[Columns] = []
    _each_block(report, blocks.append)
    return {name: np.concatenate([block.pop(name) for block in blocks]) for name in list(blocks[0])}


def _is_ours(path: Place) -> bool:
    """Not once someone has added a column."""
    import pyarrow.parquet

    try:
        if (delimiter := _DELIMITERS.get(Path(path).suffix.lower())) is None:
            names = pyarrow.parquet.read_schema(path).names
        else:
            with open(path, encoding="utf-8") as file:
                names = next(csv.reader([file.readline(1 << 14)], delimiter=delimiter))
    except (ValueError, csv.Error):
        return False
    ours = all(name.endswith(("_low", "_high", "_tolerance")) for name in names[len(_FIRST_COLUMNS) : -1])
    return ours and names[: len(_FIRST_COLUMNS)] + names[-1:] == [*_FIRST_COLUMNS, _LAST_COLUMN]


_TABLE = Kind(_is_ours)


def refuse(path: Place, overwrite: bool, trace: Trace) -> None:
    if Path(path).suffix.lower() not in (*_DELIMITERS, ".parquet"):
        raise InputError(f"{path}: the name of the table of rounds must end in .csv, .tsv or .parquet.")
    _TABLE.refuse(path, overwrite, trace)


def write(report: "Report", path: Place, overwrite: bool, progress: Callable[[int], None] | None = None) -> None:
    """Block by block, in flat memory. A value that a round cannot give is empty."""
    import pyarrow.csv
    import pyarrow.parquet

    writer: Any = None

    def open_writer(file: Any, schema: Any) -> Any:
        if delimiter := _DELIMITERS.get(Path(path).suffix.lower()):
            return pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(delimiter=delimiter))
        return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=_FIRST_COLUMNS[3:])

    def append(columns: Columns) -> None:
        nonlocal writer
        rows = pyarrow.table({name: pyarrow.array(values, from_pandas=True) for name, values in columns.items()})
        writer = writer or stack.enter_context(open_writer(file, rows.schema))
        writer.write_table(rows)
        if progress:
            progress(len(rows))

    refuse(path, overwrite, report.trace)
    with atomic_write(path, _TABLE.may_replace(path, overwrite)) as scratch, ExitStack() as stack:
        file = stack.enter_context(scratch.open("wb"))
        _each_block(report, append)
