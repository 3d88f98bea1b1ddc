"""What `audit_many` returns."""

from dataclasses import dataclass, field
from typing import Any

from linucb_check.experiments.sweeps.share import Share
from linucb_check.experiments.sweeps.sweep import Inputs, Sweep
from linucb_check.report.outcome import Outcome, describe_counts
from linucb_check.report.summary import counted
from linucb_check.report.views.junit import Case
from linucb_check.system.terminal import one_line

# The first status that any file has is the sweep's.
_EXIT_CODES = {"fail": 1, "error": 2, "inconclusive": 3, "pass": 0}


@dataclass(frozen=True, repr=False)
class Summary(Sweep):
    files: list[Outcome]
    ignored: list[str]  # in the folders, but not named like traces
    notes: list[str] = field(default_factory=list)
    unit: str = "file"  # what each outcome is of
    inputs: Inputs = field(default=Inputs(), compare=False)

    @property
    def runs(self) -> list[Outcome]:
        return self.files

    @property
    def status(self) -> str:
        return next(status for status in _EXIT_CODES if self.counts[status])

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    @property
    def confidence(self) -> Share | None:
        return Share.of(self.files)

    def to_dict(self) -> dict[str, Any]:
        share = self.confidence
        return {
            "status": self.status,
            "counts": self.counts,
            "claims": self.claims,
            "confidence": share and share.to_dict(),
            "files": [outcome.to_dict() for outcome in self.files],
            "ignored": self.ignored,
            "notes": self.notes,
        }

    def __str__(self) -> str:
        alike: dict[tuple[str, str], list[Outcome]] = {}
        for outcome in self.files:
            alike.setdefault((outcome.status, _finding(outcome)), []).append(outcome)
        lines = []
        for (status, finding), outcomes in alike.items():
            names = some([outcome.name for outcome in outcomes], 3 if status in ("pass", "error") else len(outcomes))
            lines.append(f"{status:<13}{names}: {one_line(finding)}")
            if explain := outcomes[0].explain:
                lines.append(f"{'':<13}{one_line(explain)}")
        return "\n".join([*lines, "", *map(one_line, self._totals())])

    def _totals(self) -> list[str]:
        lines = [f"{counted(len(self.files), self.unit)}: {describe_counts(self.counts)}.", *self._claim_lines()]
        if self.ignored:
            lines.append(f"Left out {len(self.ignored):,} not named like a trace: {some(self.ignored, 3)}")
        if any(outcome.causes for outcome in self.files):
            lines.append("Audit a failing run alone to see its cause in full, with the remedy.")
        if share := self.confidence:
            lines.append(str(share))
        return lines + self.notes

    def _cases(self) -> list[Case]:
        return [Case.of_run(run, is_red=run.status != "pass") for run in self.files]


def some(names: list[str], most: int) -> str:
    first = one_line(", ".join(names[:most]))
    return f"{first} and {len(names) - most:,} more" if len(names) > most else first


def _finding(outcome: Outcome) -> str:
    finding = outcome.message.removeprefix(f"{outcome.status.capitalize()}: ")
    return finding + (f" Likely cause: {', '.join(outcome.causes)}." if outcome.causes else "")
