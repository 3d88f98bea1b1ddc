"""Words and numbers that several views share."""

import json
from decimal import ROUND_CEILING, Context, Decimal
from typing import Any

import numpy as np

from linucb_check.engine.findings import CheckResult, Verdict
from linucb_check.report.result import Result
from linucb_check.system.terminal import printable
from linucb_check.system.version import VERSION
from linucb_check.trace.settings import INITIAL_STATE

VALUES = {
    "regret": "regret",
    "regret_certificate": "certificate",
    "regret_bound": "regret bound",
    "final_bound": "final bound",
    "slack": "slack",
}


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:,.5g}"


def rounded_up(bound: float) -> str:
    return f"{float(Context(2, ROUND_CEILING).plus(Decimal(bound))):.2g}"


def accuracy(check: CheckResult) -> str:
    """How closely an identity was proved, or what an implementation was allowed."""
    if check.error_bound is not None:
        return f"error ≤ {rounded_up(check.error_bound)}" if check.error_bound else "exact"
    return "" if check.tolerance is None else f"tolerance {check.tolerance:.2g}"


def of_claims(report: Result) -> list[CheckResult]:
    """Those that do not hold come first."""
    claims = (check for check in report.checks.values() if check.group == "claim")
    return sorted(claims, key=lambda claim: not claim.first_round)


def radius_formula(report: Result) -> str | None:
    """If it is the radius in use."""
    settings = report.trace.settings
    return settings.radius_formula if settings.radius_rule == "formula" else None


def judged(report: Result) -> list[CheckResult]:
    """The built-in checks that were not skipped."""
    return [check for check in report.checks.values() if check.group != "claim" and check.verdict != Verdict.SKIPPED]


def skipped(report: Result) -> dict[str, list[str]]:
    """The built-in checks that were skipped, by what they lack."""
    by_need: dict[str, list[str]] = {}
    for check in (check for check in report.having(Verdict.SKIPPED) if check.group != "claim"):
        lacking = check.lacking or ""
        by_need.setdefault("a logged value" if lacking.startswith("a logged") else lacking, []).append(check.id)
    return by_need


def rungs(report: Result) -> str:
    counts = ", ".join(f"{count:,} in {rung}" for rung, count in report.rungs.items() if count)
    if report.eliminations == report.rounds:
        return counts
    return f"{counts}; {report.eliminations:,} with a full Gauss–Jordan, and the others by block Cholesky"


def side_by_side(report: Result) -> list[str]:
    lines = []
    for path, distances in report.distances.items():
        undecided = sum(check.verdict == Verdict.UNDECIDED for check in report.paths[path].checks.values())
        errors = ", ".join(f"{name} {distance:.1e}" for name, distance in distances.items())
        agreement = f"{undecided} undecided, the rest agree" if undecided else "same verdicts"
        lines.append(f"{path} beside exact: {agreement}; {errors}")
    return lines


def _brief(name: str, value: Any) -> Any:
    return "as in the JSON report" if name in INITIAL_STATE and np.size(value) > 100 else value


def provenance(report: Result) -> dict[str, str]:
    """What it takes to get the same report again."""
    found = {
        "version": f"linucb-check {VERSION}",
        "input": report.trace.name or "a trace in memory",
        "sha256": report.trace.name and report.digest,  # in memory it names no file, and costs more than the audit
        "settings": json.dumps({name: _brief(name, value) for name, value in report.trace.settings.to_dict().items()}),
        **report.options,
        "require": ",".join(report.options["require"] or ()) or None,
        "claims": json.dumps(report.options["claims"], ensure_ascii=False) if report.options["claims"] else None,
        "command": report.audit_command,
    }
    return {name: printable(str(value)) for name, value in found.items() if value is not None}
