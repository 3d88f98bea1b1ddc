"""What a sweep keeps of one audit."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from linucb_check.report.doubts import doubts
from linucb_check.report.envelope import Spans
from linucb_check.report.result import Result

STATUSES = ("pass", "fail", "inconclusive", "error")
_DRAWN = ("regret", "regret_certificate", "regret_bound", "final_bound", "estimate_error", "rho")
_SPANS = 200


def curves(report: Result) -> Spans:
    """What `plot_runs` draws of a run: a few kilobytes."""
    spans = report.envelope.spans(_SPANS)
    return Spans(spans.last_round, {}, {name: spans.high[name] for name in _DRAWN if name in spans.high}, {})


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
    values: dict[str, tuple[float, float]] = field(default_factory=dict)  # as in the report
    claims: dict[str, str] = field(default_factory=dict)  # the verdict of each of the user's claims
    curves: Spans | None = field(default=None, compare=False, repr=False)

    @classmethod
    def of(cls, name: str, report: Result, *, with_curves: bool = True) -> Self:
        delta = report.trace.settings.delta
        violated = {id: check.first_round for id, check in report.checks.items() if check.verdict == "violated"}
        first = min((check.first_round or 1 for check in report.problems), default=None) if report.exit_code else None
        return cls(
            name=name,
            status=str(report.status),
            message=" ".join([report.summary, *doubts(report.trace, report)]),
            rounds=report.rounds,
            violated=violated,
            causes=[cause.id for cause in report.causes],
            delta=None if delta is None else float(delta),
            left_confidence_set={"proved": False, "violated": True}.get(report["confidence"].verdict),
            explain=report.explain_command(first) if first and report.audit_command else None,
            values=report.values,
            claims={id: check.verdict.value for id, check in report.checks.items() if check.group == "claim"},
            curves=curves(report) if with_curves else None,
        )

    def to_dict(self) -> dict[str, Any]:
        found = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "curves"}
        return found | {"values": {name: list(value) for name, value in self.values.items()}}


def count_statuses(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {status: sum(outcome.status == status for outcome in outcomes) for status in STATUSES}


def count_claims(outcomes: Sequence[Outcome]) -> dict[str, dict[str, int]]:
    """For each claim, how many runs have each verdict."""
    names = dict.fromkeys(name for outcome in outcomes for name in outcome.claims)
    return {name: dict(Counter(run.claims[name] for run in outcomes if name in run.claims)) for name in names}


def describe_counts(counts: dict[str, int]) -> str:
    words = {"error": "could not be audited"}
    return ", ".join(f"{count:,} {words.get(status, status)}" for status, count in counts.items() if count)
