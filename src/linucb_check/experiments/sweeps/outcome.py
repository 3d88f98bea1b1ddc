"""What a sweep keeps of one audit."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from linucb_check.report.report import Report

STATUSES = ("pass", "fail", "inconclusive", "error")


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str  # that of the report, or "error" when there is none
    message: str
    rounds: int | None = None
    violated: dict[str, int | None] = field(default_factory=dict)  # the first round of each check
    causes: list[str] = field(default_factory=list)
    delta: float | None = None
    left_confidence_set: bool | None = None  # None when the audit could not say
    explain: str | None = None  # the command that shows the first violation

    @classmethod
    def of(cls, name: str, report: Report) -> Self:
        delta = report.trace.settings.delta
        violated = {id: check.first_round for id, check in report.checks.items() if check.verdict == "violated"}
        first = min((check.first_round or 1 for check in report.problems), default=None) if report.exit_code else None
        return cls(
            name=name,
            status=str(report.status),
            message=report.summary,
            rounds=report.rounds,
            violated=violated,
            causes=[cause.id for cause in report.causes],
            delta=None if delta is None else float(delta),
            left_confidence_set={"proved": False, "violated": True}.get(report["confidence"].verdict),
            explain=report.explain_command(first) if first and report.audit_command else None,
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def count_statuses(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {status: sum(outcome.status == status for outcome in outcomes) for status in STATUSES}


def describe_counts(counts: dict[str, int]) -> str:
    words = {"error": "could not be audited"}
    return ", ".join(f"{count:,} {words.get(status, status)}" for status, count in counts.items() if count)
