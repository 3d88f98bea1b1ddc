"""The status of an audit in a sentence."""

from collections.abc import Sequence

from linucb_check.checks.registry import PROMPT
from linucb_check.engine.findings import CheckResult, Findings, Verdict
from linucb_check.engine.messages import VACUOUS

_MOST_NAMED = 3


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else 'hypotheses' if noun == 'hypothesis' else f'{noun}s'}"


def is_vacuous(check: CheckResult) -> bool:
    """Whether it is a claim that holds only because its condition is never met."""
    return check.verdict == Verdict.PROVED and check.message == VACUOUS


def summary(
    findings: Findings, reasons: list[CheckResult], problems: list[CheckResult], required: Sequence[str]
) -> str:
    """`problems` are the checks that did not hold, and `reasons` those that keep the status from `pass`."""
    claims = _claims(findings, apart_from=reasons[:1])
    if findings.status != "pass":
        return " ".join([_not_passed(findings, reasons, problems, required), *claims, *_unresolved(findings)])
    caveats = [*_unresolved(findings), *_no_fault(problems), *_not_looked_at(findings)]
    return " ".join([_proved(findings), *claims, *_choices(findings), *caveats])


def _not_passed(
    findings: Findings, reasons: list[CheckResult], problems: list[CheckResult], required: Sequence[str]
) -> str:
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
        return f"Fail: {'the claim ' * (first.group == 'claim')}`{first.id}` is violated{where}{more}."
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


def _named(claims: list[CheckResult]) -> str:
    names = [f"`{claim.id}`" for claim in claims]
    *others, last = (
        names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    )
    return f"The claims {', '.join(others)} and {last} are" if others else f"The claim {last} is"


def _claims(findings: Findings, apart_from: list[CheckResult]) -> list[str]:
    """A claim that says less than it seems to is named, whatever the status."""
    by_fate: dict[str, list[CheckResult]] = {}
    for claim in findings.checks.values():
        if claim.group != "claim" or claim in apart_from:
            continue
        if claim.verdict == Verdict.SKIPPED:
            by_fate.setdefault(f"skipped (that needs {claim.lacking})", []).append(claim)
        elif is_vacuous(claim):
            by_fate.setdefault("vacuous: the condition is met in no round", []).append(claim)
        elif claim.verdict == Verdict.PROVED:
            is_whole = claim.rounds_judged == findings.rounds
            by_fate.setdefault("proved" + " only in the rounds that could be judged" * (not is_whole), []).append(claim)
    return [f"{_named(claims)} {fate}." for fate, claims in by_fate.items()]


def _choices(findings: Findings) -> list[str]:
    counts = findings.choices
    decisive = f"{counts.decisive:,} {'was' if counts.decisive == 1 else 'were'} decisive"
    tolerated = f"{counts.tolerated:,} accepted only by tolerance"
    sentence = f"Of {counted(counts.judged, 'choice')} judged, {decisive} and {tolerated}."
    return [sentence] * bool(counts.judged)


def _unresolved(findings: Findings) -> list[str]:
    """Say which plainly wrong learners the log would also have accepted, and what to log to tell."""
    if findings.status == "fail" or findings.resolution is None:
        return []
    (least, most), unseen = findings.resolution.radius, []
    if least <= 0.5 or most is None or most >= 2:
        end = "any multiple of the radius" if (least, most) == (0, None) else f"{least:.2g} times the radius or more"
        unseen.append(end if most is None else f"{least:.2g} to {most:,.{1 if most < 10 else 0}f} times the radius")
    if not findings.resolution.learning:
        unseen.append("a learner that learns nothing")
    if not unseen:
        return []
    if not findings.checks["logged_scores"].rounds_judged:
        remedy = "log `scores`" if findings.resolution.learning else "log `scores` and `b`"
    else:
        remedy = "log a run from an untrained model, with centred rewards"
    return [f"This log would also fit {', and '.join(unseen)}; to tell, {remedy}."]


def _proved(findings: Findings) -> str:
    proved = sum(check.verdict == Verdict.PROVED and not is_vacuous(check) for check in findings.checks.values())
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
