"""The status of an audit in a sentence."""

from linucb_check.checks import CHECKS
from linucb_check.results import CheckResult, Findings, Verdict


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def summary(findings: Findings, problems: list[CheckResult]) -> str:
    """`problems` are the checks that did not hold, the gravest first."""
    if findings.status == "pass":
        return " ".join([_proved(findings), *_no_fault(problems), *_not_looked_at(findings)])
    first = problems[0]
    where = f"in round {first.first_round:,} of {findings.rounds:,}"
    if findings.status == "fail":
        others = sum(check.verdict != Verdict.UNDECIDED for check in problems[1:])
        more = f", and {counted(others, 'more check')} {'does' if others == 1 else 'do'} not hold" * bool(others)
        return f"Fail: `{first.id}` is violated {where}{more}."
    if first.verdict == Verdict.UNDECIDED:
        return f"Inconclusive: `{first.id}` is undecided {where}, since the arithmetic allowed is too coarse to tell."
    if first.id == "confidence":
        cause = f"`confidence` is violated {where}, as it may be in a share δ of sound runs"
    else:
        premise = f"its premise `{first.premise}`" if first.premise in CHECKS else "a premise"
        cause = f"`{first.id}` does not hold {where}, where {premise} is not met"
    return f"Inconclusive: {cause}. No fault was found, but the theorem does not cover this run."


def _proved(findings: Findings) -> str:
    proved = sum(check.verdict == Verdict.PROVED for check in findings.checks.values())
    return f"Pass: {proved} checks are proved over {counted(findings.rounds, 'round')}."


def _no_fault(problems: list[CheckResult]) -> list[str]:
    excused = [check.id for check in problems if check.verdict == Verdict.EXCUSED]
    sentences = [f"The hypothesis `{check.id}` is not met." for check in problems if check.id not in excused]
    if excused:
        more = f" and {counted(len(excused) - 1, 'more lemma')} are" if excused[1:] else " is"
        sentences.append(f"`{excused[0]}`{more} excused, by a premise that was not met or not claimed.")
    return sentences


def _not_looked_at(findings: Findings) -> list[str]:
    choice = findings.checks["choice"]
    sentences = [
        f"{subject} (that needs {check.lacking})."
        for check, subject in (
            (choice, "No choice was checked"),
            (findings.checks["regret_bound"], "The regret was not checked"),
        )
        if check.verdict == Verdict.SKIPPED
    ]
    partly = 0 < choice.rounds_judged < findings.rounds
    return [f"The choice was checked in {counted(choice.rounds_judged, 'round')}."] * partly + sentences
