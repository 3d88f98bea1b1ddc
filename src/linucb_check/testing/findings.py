"""What `check_implementation` found, and its wording."""

from dataclasses import dataclass
from typing import Any, Literal

from linucb_check.engine.findings import Cause
from linucb_check.formats import Trace
from linucb_check.testing.scenarios import Scenario

Kind = Literal["algorithm", "accuracy"]
_DEFAULTS = {"model": "shared", "intercept": "none", "radius_rule": "fixed", "dtype": None, "strict": False}
_LONGEST_CODE = 4000  # characters


@dataclass(frozen=True)
class Finding:
    kind: Kind
    scenario: Scenario
    causes: list[Cause]  # from the whole run, which says more than the short one
    problem: str  # what goes wrong in the short run
    trace: Trace | None  # the short run; None if the learner crashed
    rounds: int
    code: list[str]  # the calls that make the short run

    @property
    def headline(self) -> str:
        if self.kind == "algorithm":
            verdict = "Wrong algorithm"
        else:
            verdict = "Loses accuracy on hard data" if self.scenario.hard else "Loses accuracy"
        return f"{verdict}: scenario `{self.scenario.name}` ({self.scenario.about})."

    def describe(self) -> list[str]:
        causes = [f"Cause `{cause.id}`: {cause.message}" for cause in self.causes]
        return [self.headline, *(causes or ["The cause is unknown."] * bool(self.trace))]


@dataclass(frozen=True)
class Verification:
    options: dict[str, Any]
    rounds: dict[str, int]  # by scenario
    failed: list[str]  # scenarios
    checked: list[str]  # the implementation checks that held in at least one scenario
    dtype: str
    fault: Finding | None
    limits: list[Finding]  # on data that is too hard for any learner of this dtype to be relied on

    @property
    def failure(self) -> Finding | None:
        return self.fault or (self.limits[0] if self.limits and self.options["strict"] else None)

    def changed_options(self) -> dict[str, Any]:
        return {name: value for name, value in self.options.items() if name == "seed" or value != _DEFAULTS[name]}

    def describe(self, rerun: str | None = None) -> str:
        """`rerun` is the command that repeats a failure."""
        if not (failure := self.failure):
            passed = {name: rounds for name, rounds in self.rounds.items() if name not in self.failed}
            lines = [
                f"The learner agrees with LinUCB in {len(passed)} of {len(self.rounds)} scenarios "
                f"({sum(passed.values()):,} rounds), to the tolerance of {self.dtype}.",
                f"Checked: {', '.join(self.checked) or 'nothing'}.",
            ]
            for limit in self.limits:
                lines += ["", *limit.describe(), limit.problem, f"Sound {self.dtype} code can fail here too."]
            return "\n".join(lines)
        options = self.changed_options() | {"scenarios": failure.scenario.name}
        call = f"check_implementation(make_learner, {', '.join(f'{key}={value!r}' for key, value in options.items())})"
        code = [f"    {line}" for line in failure.code] if sum(map(len, failure.code)) <= _LONGEST_CODE else []
        return "\n".join(
            [
                *failure.describe(),
                f"Failed in {len(self.failed)} of {len(self.rounds)} scenarios: {', '.join(self.failed)}.",
                "",
                f"Shrunk to {failure.rounds} round{'s' * (failure.rounds > 1)}:",
                *code,
                failure.problem,
                "",
                f"To replay: {rerun or call}",
                *["The exception's `trace` is the shrunk run: audit it, or save it with `trace.write(path)`."]
                * bool(failure.trace and not rerun),
            ]
        )

    def __str__(self) -> str:
        return self.describe()

    def to_dict(self) -> dict[str, Any]:
        def entry(finding: Finding) -> dict[str, Any]:
            causes = [{"id": cause.id, "message": cause.message, "fitted": cause.fitted} for cause in finding.causes]
            where = {"scenario": finding.scenario.name, "rounds": finding.rounds, "problem": finding.problem}
            return {"kind": finding.kind, **where, "causes": causes}

        return {
            "status": "fail" if self.failure else "pass",
            "seed": self.options["seed"],
            "dtype": self.dtype,
            "checked": self.checked,
            "scenarios": {name: "fail" if name in self.failed else "pass" for name in self.rounds},
            "fault": entry(self.fault) if self.fault else None,
            "limits": [entry(limit) for limit in self.limits],
        }


class ImplementationError(AssertionError):
    """The learner is not LinUCB (`kind` is "algorithm"), or it loses accuracy (`kind` is "accuracy")."""

    def __init__(self, result: Verification) -> None:
        super().__init__(result)
        assert result.failure
        self.result = result
        self.kind, self.causes, self.trace = result.failure.kind, result.failure.causes, result.failure.trace
