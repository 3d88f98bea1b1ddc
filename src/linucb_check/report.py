"""The report that `audit` returns."""

import math
import shlex
from dataclasses import asdict, dataclass, field
from typing import Any

from linucb_check import __version__
from linucb_check.results import EXIT_CODES, Cause, CheckResult, Findings, Verdict
from linucb_check.trace import Trace

REPORT_FORMAT = 1
UNKNOWN_CAUSE = "The cause is unknown: no known fault reproduces this trace."


@dataclass(frozen=True, repr=False)
class Report(Findings):
    trace: Trace
    options: dict[str, Any]  # `arithmetic`, `digits`, `rtol` and `ties`, as given to `audit`
    causes: list[Cause] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Under `all`: the findings of each path, and how far W, det and θ̂ are from exact in the two rounded ones.
    paths: dict[str, Findings] = field(default_factory=dict)
    distances: dict[str, dict[str, float]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()  # the command-line flags that read the trace this way

    def __getitem__(self, id: str) -> CheckResult:
        if id not in self.checks:
            raise KeyError(f"there is no check {id!r}; the checks are {', '.join(self.checks)}")
        return self.checks[id]

    def __bool__(self) -> bool:
        raise TypeError('a report is not true or false: compare `report.status == "pass"`, or call raise_for_status()')

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]

    def having(self, verdict: str) -> list[CheckResult]:
        """The checks with that verdict, the earliest failure first."""
        found = (check for check in self.checks.values() if check.verdict == verdict)
        return sorted(found, key=lambda check: check.first_round or 0)

    @property
    def problems(self) -> list[CheckResult]:
        """The checks that did not hold, the gravest first."""
        grave = sorted(self.having(Verdict.VIOLATED), key=lambda check: check.id in ("range", "confidence"))
        return grave + self.having(Verdict.UNDECIDED) + self.having(Verdict.EXCUSED)

    @property
    def summary(self) -> str:
        """The status in a sentence, with what was not looked at."""
        rounds = f"{self.rounds:,} round{'s' * (self.rounds != 1)}"
        if self.status != "pass":
            first, *others = self.problems
            more = f", and {len(others)} more {'check does' if len(others) == 1 else 'checks do'} not hold" * bool(
                others
            )
            chance = " A share δ of sound runs leave the confidence set." * (first.id == "confidence")
            head = f"{self.status.capitalize()}: `{first.id}` is {first.verdict} in round {first.first_round:,}"
            return f"{head} of {self.rounds:,}{more}.{chance}"
        sentence = f"Pass: {len(self.having(Verdict.PROVED))} checks are proved over {rounds}"
        if self.problems:
            sentence += f"; {len(self.problems)} more, whose premises are not met or not claimed, do not hold"
        gaps = [
            f"{subject} (that needs {self[id].lacking})"
            for id, subject in (("choice", "No choice was checked"), ("regret_bound", "The regret was not checked"))
            if self[id].verdict == Verdict.SKIPPED
        ]
        if 0 < self["choice"].rounds_judged < self.rounds:
            gaps.insert(0, f"The choice was checked in {self['choice'].rounds_judged:,} of them")
        return ". ".join([sentence, *gaps]) + "."

    def explain_command(self, round: int) -> str:
        """How to see that round worked out."""
        if self.trace.name in (None, "-"):
            return f"report.explain({round})"
        return shlex.join(["linucb-check", "explain", str(self.trace.name), "--round", str(round), *self.flags])

    def failure_text(self, checks: list[CheckResult] | None = None) -> str:
        """The given checks' messages (by default, of all that did not hold), the causes and the notes."""
        checks = self.problems if checks is None else checks
        lines = [f"{check.id} is {check.verdict}. {check.message}" for check in checks]
        lines += [f"Cause ({cause.id}): {cause.message}" for cause in self.causes] + self.notes
        rounds = [check.first_round for check in checks if check.first_round]
        return "\n".join(lines + [f"To see that round: {self.explain_command(round)}" for round in rounds[:1]])

    def raise_for_status(self) -> None:
        """Raise AssertionError unless the status is `pass`."""
        __tracebackhide__ = True
        if self.status != "pass":
            raise AssertionError(f"{self.summary}\n{self.failure_text()}")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        found: dict[str, Any] = {
            "status": self.status,
            "summary": self.summary,
            "rounds": self.rounds,
            "dimension": self.dimension,
            "checks": {id: check.to_dict() for id, check in self.checks.items()},
            "values": {name: list(value) for name, value in self.values.items()},
            "causes": [asdict(cause) for cause in self.causes],
            "notes": self.notes,
            "rungs": self.rungs,
            "format": REPORT_FORMAT,
            "version": __version__,
            **self.options,
            "settings": self.trace.settings.to_dict(),
            "input": {"name": self.trace.name, "sha256": self.trace.digest()},
        }
        if self.paths:
            found["paths"] = {
                name: {"status": path.status, "verdicts": {id: c.verdict.value for id, c in path.checks.items()}}
                for name, path in self.paths.items()
            }
            found["distance_from_exact"] = {
                path: {name: value if math.isfinite(value) else None for name, value in distances.items()}
                for path, distances in self.distances.items()
            }
        return found

    def __repr__(self) -> str:
        return f"<Report {self.summary}>"

    def __str__(self) -> str:
        from linucb_check.views.terminal import as_text

        return as_text(self)
