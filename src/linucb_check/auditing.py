"""`audit`: from a trace to its report."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from linucb_check.checks import check_ids, claims_by_name, registered
from linucb_check.enclose.ladder import ladder_for
from linucb_check.engine.findings import Findings, Verdict
from linucb_check.engine.passes import Observer, one_pass
from linucb_check.errors import InputError
from linucb_check.formats import Trace, read_trace
from linucb_check.report.doubts import doubts
from linucb_check.report.envelope import Envelope
from linucb_check.report.report import Report
from linucb_check.trace.numbers import exact, shown

ARITHMETICS = ("auto", "float", "precise", "exact", "all")


def checked_rtol(rtol: Any) -> float | None:
    try:
        if rtol is None or exact(rtol) >= 0:
            return None if rtol is None else float(exact(rtol))
    except (InputError, OverflowError):
        pass
    raise InputError(f"rtol is {shown(rtol)}; it must be a finite number, 0 or more")


def _validate(arithmetic: str, digits: int | None, ties: str, jobs: int | None) -> None:
    if arithmetic not in ARITHMETICS:
        raise InputError(f"arithmetic is {arithmetic!r}; it must be one of {', '.join(ARITHMETICS)}")
    if digits is not None:
        from linucb_check.arithmetic.multiprecision import checked_digits

        checked_digits(digits)
    if ties not in ("any", "first"):
        raise InputError(f"ties is {ties!r}; it must be 'any' or 'first'")
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise InputError(f"jobs is {jobs!r}; it must be a whole number, 1 or more")


def _require_agreement(paths: dict[str, Findings]) -> None:
    for id in paths["exact"].checks:
        verdicts = {name: path.checks[id].verdict for name, path in paths.items()}
        if len(set(verdicts.values()) - {Verdict.UNDECIDED}) > 1:
            raise RuntimeError(f"the arithmetics disagree on {id} ({verdicts}): this is a bug in linucb-check")


def audit(
    trace: Any,
    arithmetic: str = "auto",
    *,
    claims: Any = None,
    digits: int | None = None,
    rtol: Any = None,
    ties: str = "any",
    jobs: int | None = None,
    require: str | Iterable[str] | None = None,
    diagnose: bool = True,
    progress: Callable[[int], None] | None = None,
    observers: Sequence[Observer] = (),
    **settings: Any,
) -> Report:
    """Decide every check in every round of a `Trace`, a file or a data frame. `settings` go to `read_trace`.

    `claims` are formulas of your own, by name, to be decided likewise.
    `digits` sets the precision of `precise`; `rtol` replaces the derived tolerance; `ties="first"` demands the first
    of exactly tied actions; `jobs` is the number of processes, and never changes the report. The status is `fail`
    unless each check named in `require` is proved. `progress` is called with the number of rounds newly done, in each
    of the three passes under `all`. With `diagnose=False`, no stage or cause of a failure is sought.
    """
    rtol, claims = checked_rtol(rtol), claims_by_name(claims)
    required = None if require is None else check_ids(require, "require", claims)
    _validate(arithmetic, digits, ties, jobs)
    if settings or not isinstance(trace, Trace):
        trace = read_trace(trace, **settings)
    envelope = Envelope(trace.rounds_hint)
    ticks: list[Observer] = [] if progress is None else [lambda done: progress(done.block.size)]

    def in_arithmetic(name: str, *watching: Observer, measure: Any = None) -> Findings:
        return one_pass(
            trace,
            replace(ladder_for(name, digits), measure=measure),
            registered(trace.settings, claims),
            rtol=rtol,
            ties=ties,
            jobs=jobs,
            observers=[*watching, *ticks],
        )

    extras: dict[str, Any] = {}
    if arithmetic == "all":
        from linucb_check.engine.side_by_side import Distances

        distances = Distances(digits)
        paths = {name: in_arithmetic(name) for name in ("float", "precise")}
        findings = paths["exact"] = in_arithmetic(
            "exact alone", distances, envelope, *observers, measure=distances.measure
        )
        _require_agreement(paths)
        extras = {"paths": paths, "distances": distances.worst}
    else:
        findings = in_arithmetic(arithmetic, envelope, *observers)
    extras["notes"] = trace.notes
    if findings.status == "fail":  # a sound trace pays nothing for it, not even the import
        from linucb_check.diagnosis import explain_failure

        extras |= explain_failure(trace, findings, diagnose, rtol)
        extras["notes"] = doubts(trace, findings) + extras["notes"]
    options = {"arithmetic": arithmetic, "digits": digits, "rtol": rtol, "ties": ties, "require": required}
    options |= {"claims": claims, "diagnose": diagnose}
    if any(findings.checks[id].verdict != Verdict.PROVED for id in required or ()):
        findings = replace(findings, status="fail")
    return Report(**vars(findings), trace=trace, options=options, envelope=envelope, **extras)
