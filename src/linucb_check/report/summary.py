"""The status of an audit in a sentence."""

from collections.abc import Sequence

from linucb_check.checks.registry import PROMPT
from linucb_check.engine.findings import CheckResult, Findings, Verdict


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def summary(
    findings: Findings, reasons: list[CheckResult], problems: list[CheckResult], required: Sequence[str]
) -> str:
    """`problems` are the checks that did not hold, and `reasons` those that keep the status from `pass`."""
    if findings.status == "pass":
        return " ".join([_proved(findings), *_choices(findings), *_no_fault(problems), *_not_looked_at(findings)])
    if not reasons:
        return f"Inconclusive: {findings.unshown}"
    first = reasons[0]
    where = f" in round {first.first_round:,} of {findings.rounds:,}" if first.first_round else ""
    if findings.status == "fail" and first.id in required and first.verdict != Verdict.VIOLATED:
        needs = f" It needs {first.lacking}." if first.lacking else ""
        return f"Fail: `{first.id}` is required, but is {first.verdict}{where}.{needs}"
    if findings.status == "fail":
        others = sum(check.verdict not in (Verdict.UNDECIDED, Verdict.SKIPPED) for check in problems[1:])
        more = f", and {counted(others, 'more check')} {'does' if others == 1 else 'do'} not hold" * bool(others)
        return f"Fail: `{first.id}` is violated{where}{more}."
    if first.verdict == Verdict.UNDECIDED:
        coarse = f"Inconclusive: `{first.id}` is undecided{where}, since the precision is too coarse to tell."
        return " ".join([coarse, *_choices(findings)])
    if first.id == "confidence":
        is_covered = PROMPT.lacking not in (findings.checks["regret_bound"].lacking or "")
        cause = f"`confidence` is violated{where}, as it may be in {'a share δ of ' * is_covered}sound runs"
        cause += " of this kind" * (not is_covered)
    elif first.premise == "slack":
        cause = f"`{first.id}` holds{where} only thanks to the slack S_t"
    else:
        premise = f"its premise `{first.premise}`" if first.premise in findings.checks else "a premise"
        cause = f"`{first.id}` does not hold{where}, where {premise} is not met"
    return f"Inconclusive: {cause}. No fault was found, but the theorem does not cover this run."


def _choices(findings: Findings) -> list[str]:
    counts = findings.choices
    decisive = f"{counts.decisive:,} {'was' if counts.decisive == 1 else 'were'} decisive"
    tolerated = f"{counts.tolerated:,} accepted only by tolerance"
    sentence = f"Of {counted(counts.judged, 'choice')} judged, {decisive} and {tolerated}."
    return [sentence] * bool(counts.judged)


def _proved(findings: Findings) -> str:
    proved = sum(check.verdict == Verdict.PROVED for check in findings.checks.values())
    return f"Pass: {proved} checks are proved over {counted(findings.rounds, 'round')}."


def _no_fault(problems: list[CheckResult]) -> list[str]:
    excused = [check.id for check in problems if check.verdict == Verdict.EXCUSED]
    sentences = [f"The hypothesis `{check.id}` is not met." for check in problems if check.id not in excused]
    if excused:
        more = f" and {counted(len(excused) - 1, 'more lemma')} are" if excused[1:] else " is"
        by_slack = any(check.premise == "slack" for check in problems)
        why = "a premise was not met or not claimed" + ", or a bound holds only thanks to the slack S_t" * by_slack
        sentences.append(f"`{excused[0]}`{more} excused: {why}.")
    return sentences


def _not_looked_at(findings: Findings) -> list[str]:
    choice = findings.checks["choice"]
    return [
        f"{subject} (that needs {check.lacking})."
        for check, subject in (
            (choice, "No choice was checked"),
            (
                findings.checks["regret_bound"],
                f"The regret{' bound' * bool(findings.checks['round_regret'].rounds_judged)} was not checked",
            ),
        )
        if check.verdict == Verdict.SKIPPED
    ]
