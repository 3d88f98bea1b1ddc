"""The first step of a learner that goes wrong, with the smallest evidence for it. It needs no table of faults."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from linucb_check.diagnosis import shapes
from linucb_check.diagnosis.case import UNREPLAYABLE, Case
from linucb_check.diagnosis.own_inputs import Step, held_steps
from linucb_check.diagnosis.wording import listed
from linucb_check.engine.findings import CheckResult

# By check, in the order of a round.
STAGES = {
    "logged_beta": "scores",
    "logged_scores": "scores",
    "choice": "choice",
    "in_action_set": "choice",
    "logged_V": "V",
    "logged_b": "b",
    "logged_W": "W",
    "logged_det": "det",
    "logged_theta": "theta",
}
_NOUNS = {
    "logged_beta": "the radius",
    "logged_scores": "the scores",
    "choice": "the choices",
    "logged_V": "V",
    "logged_b": "b",
    "logged_W": "W",
    "logged_det": "the determinant",
    "logged_theta": "θ̂",
}
_BREAKS = {
    "logged_beta": "The radius is not the declared one",
    "logged_scores": "The scores are not ⟨θ̂, a⟩ + √β·√(aᵀWa)",
    "choice": "The action played does not have the best score",
    "in_action_set": "The action played is not in its set",
    "logged_V": "V is not the V before it plus the update",
    "logged_b": "b is not the b before it plus the update",
    "logged_W": "W is not the inverse of V",
    "logged_det": "The determinant is not that of V",
    "logged_theta": "θ̂ is not W·b",
}
# What each is computed from. Any one field of a group shows it.
_INPUTS = {
    "logged_scores": (("theta", "b"), ("W", "V")),
    "choice": (("scores",),),
    "logged_W": (("V",),),
    "logged_det": (("V", "W"),),
    "logged_theta": (("W", "V"), ("b",)),
}


@dataclass(frozen=True)
class Stage:
    name: str
    message: str


def _broken(case: Case) -> list[CheckResult]:
    """In the order in which they first fail."""
    violated = (case.checks[id] for id in STAGES if case.checks[id].verdict == "violated")
    return sorted(violated, key=lambda check: check.first_round or 0)


def first_wrong(case: Case) -> str | None:
    """The stage by the verdicts alone, at no cost."""
    return next((STAGES[check.id] for check in _broken(case)), None)


def find_stage(case: Case) -> Stage | None:
    """What the audit finds wrong first had right inputs, unless their error was still within the tolerance."""
    if not (broken := _broken(case)):
        return None
    steps: dict[str, Step] = {}
    with np.errstate(all="ignore"):
        with suppress(*UNREPLAYABLE):
            steps = held_steps(case) if case.failures else {}
        first = _origin(broken[0], broken, steps)
        shape = shapes.describe(first.id, steps[first.id], first.first_round or 1) if first.id in steps else ""
        sentences = [_headline(first, case), shape, *_the_rest(first, broken, steps), _to_log(first, case)]
    return Stage(STAGES[first.id], " ".join(filter(None, sentences)))


def _origin(check: CheckResult, broken: list[CheckResult], steps: dict[str, Step]) -> CheckResult:
    """Go back to an input whose error explains this one, and which fails in the end."""
    inputs = {f"logged_{name}" for group in _INPUTS.get(check.id, ()) for name in group}
    if check.id in steps and steps[check.id].inherits(check.first_round or 1):
        return next((_origin(other, broken, steps) for other in broken if other.id in inputs), check)
    return check


def _is(ids: list[str]) -> str:
    nouns = [_NOUNS[id] for id in ids]
    return f"{listed(nouns)} {'are' if len(nouns) > 1 or nouns[0].endswith('s') else 'is'}"


def _headline(first: CheckResult, case: Case) -> str:
    when = f"in round {first.first_round:,}" + " alone" * (first.first_round != case.findings.rounds)
    if first.rounds_failing > 1:
        when = f"from round {first.first_round:,} ({first.rounds_failing:,} of {first.rounds_judged:,} rounds fail)"
    right = [id for id in _NOUNS if case.checks[id].verdict == "proved" and id != "choice"]
    is_tie = first.id == "choice" and not first.failure  # under `--ties first`, where there is no gap to report
    breaks = "The action played is not the first of the best" if is_tie else _BREAKS[first.id]
    return f"{breaks} {when}" + (f", while {_is(right)} right." if right else ".")


def _the_rest(first: CheckResult, broken: list[CheckResult], steps: dict[str, Step]) -> list[str]:
    others = [check.id for check in broken if check is not first and check.id in steps]
    sentences = []
    if sound := [id for id in others if steps[id].is_sound]:
        sentences.append(f"Given the learner's own values, {_is(sound)} computed correctly.")
    if wrong := [id for id in others if steps[id].is_broken]:
        sentences.append(f"Even given its own values, {_is(wrong)} wrong too.")
    if first.id == "logged_scores" and first.id in steps and steps[first.id].is_sound:
        sentences.append("The scores do follow from each θ̂ and W that was logged, so look at the state before those.")
    return sentences


def _to_log(first: CheckResult, case: Case) -> str:
    def is_missing(group: tuple[str, ...]) -> bool:
        return all(case.checks[f"logged_{name}"].verdict == "skipped" for name in group)

    missing = [f"`{group[0]}`" for group in _INPUTS.get(first.id, ()) if is_missing(group)]
    if not missing:
        return ""
    if first.id != "choice":
        return f"Log {listed(missing)} too, to see whether the fault is in this step or in what it is given."
    further = [f"`{group[0]}`" for group in _INPUTS["logged_scores"] if is_missing(group)]
    then = f", and {listed(further)} to follow it further back" * bool(further)
    return f"Log `scores` next, to see whether the fault is in the choice or before it{then}."
