"""Name the fault behind failed audits, when replaying each run under that fault reproduces its log."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from linucb_check.diagnosis import chance, drift, radii, rounding, undeclared
from linucb_check.diagnosis.accounts import Account, Table, account_of, pairs, singles
from linucb_check.diagnosis.case import UNREPLAYABLE, Case
from linucb_check.diagnosis.faults import FAULTS, Fault, Form
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.rerun import STATE
from linucb_check.diagnosis.sums import model_columns
from linucb_check.diagnosis.wording import causes_of, extent, listed
from linucb_check.engine.findings import Cause

_OF_THE_FIRST_STATE = ("lam_inverted", "lam_differs", "intercept_unregularised")
_OF_THE_RADIUS = ("beta_is_radius", "log_base", "sigma_missing", "sigma_differs")
_LIKE_ROUNDING = ("update_missed", "update_doubled", "undeclared_batches")  # rounding can swallow updates too
_LISTS = ("missed", "doubled", "unrefreshed")  # switches that list rounds


def find_causes(cases: Sequence[Case]) -> list[Cause]:
    """The faults that reproduce all these runs of one code, or none. The messages speak of the first that failed."""
    if any(case.is_too_large for case in cases):
        return []
    with np.errstate(all="ignore"):
        try:
            failed = [case for case in cases if case.failures]
            causes = _of_the_code(failed, [case for case in cases if not case.failures]) if failed else []
            causes += _of_the_radius([case.of_radius for case in cases if case.has_small_radius])
        except UNREPLAYABLE:
            return []
    return list({cause.id: cause for cause in causes}.values())


def _is_wrong(search: Search) -> bool:
    """The audit may have failed on something that is not replayed, such as a compact set."""
    return bool(search.probes.logged) and bool(len(search.wrong))


def _of_the_code(failed: list[Case], passed: list[Case]) -> list[Cause]:
    """Rounding is tried before the faults where it leaves a mark of its own, and else after them."""
    drifts = [drift.Drift(case) for case in failed]
    is_numeric = "choice" not in failed[0].failures or len(failed[0].failures) > 1
    if causes := _in_all("accumulated_rounding", (one.lost_symmetry() for one in drifts if is_numeric), "."):
        return causes
    causes = _of_a_fault(failed, passed)
    if any(cause.id not in _LIKE_ROUNDING for cause in causes):
        return causes
    return (
        _in_all("accumulated_rounding", map(drift.Drift.lost_symmetry, drifts), ".")
        or _in_all("accumulated_rounding", map(drift.Drift.like_a_sound_method, drifts))
        or causes
    )


def _in_all(id: str, marks: Iterator[str | None], ending: str | None = None) -> list[Cause]:
    """Name the cause if every run bears its mark. The remedy follows the first's, unless an `ending` is given."""
    if not (says := next(marks, None)) or not all(marks):
        return []
    return _marked(id, says) if ending is None else [Cause(id, says + ending)]


def _of_a_fault(failed: list[Case], passed: list[Case]) -> list[Cause]:
    if not _is_wrong(failed[0].near):
        return []
    if causes := _in_all("lower_precision", (rounding.half_precision(case.near) for case in failed), ""):
        return causes
    if causes := _from_one(failed):
        return causes
    failed = [case for case in failed if _is_wrong(case.near)]
    searches, settings = [case.near for case in failed], failed[0].trace.settings
    if not chance.could_tell(searches):
        return []
    faults = {
        name: fault for name, fault in FAULTS.items() if settings.initial_V is None or name not in _OF_THE_FIRST_STATE
    }
    width = len(model_columns(failed[0].trace.features, settings.intercept))
    faults |= radii.usual_radii(settings, width)
    is_of_radius = searches[0].numeric and not searches[0].is_wrong(STATE)
    kinds = undeclared.kinds(searches[0].base.disjoint) if searches[0].judge.excerpt.changes is None else {}
    if not any(search.numeric for search in searches):  # among choices, a kind of run is a rival like any other
        for name, kind in kinds.items() if chance.could_tell(searches, 1) else ():
            faults[name] = replace(kind, forms=(faults[name].forms if name in faults else ()) + kind.forms)
        return _replayed(failed, passed, faults, _one_or_two)
    return (
        _replayed(failed, passed, faults, _one_or_two)
        or _of_rounding(searches)
        or _replayed(failed, passed, radii.usual_radii(settings, width, fits_L=True) if is_of_radius else {}, singles)
        or _not_copied(failed[0])
        or _replayed(failed, passed, kinds, singles)
        or _read_off_the_log(searches)
    )


def _one_or_two(searches: Sequence[Search], table: Table) -> list[Account]:
    return singles(searches, table) or (pairs(searches, table) if chance.could_tell(searches, 1) else [])


def _replayed(
    failed: list[Case], passed: list[Case], table: Table, find: Callable[[Sequence[Search], Table], list[Account]]
) -> list[Cause]:
    """What fits around the first failures is tried again on the whole of the runs."""

    def explain(searches: list[Search], table: Table) -> list[Account]:
        return chance.credible(
            searches, find(searches, table), lambda: (c.near for c in passed if c.near.probes.logged)
        )

    searches = [case.near for case in failed]
    found = explain(searches, table)
    # A sample of the later rounds could not show which of them belong in a list.
    is_listed = searches[0].numeric and any(form.fitted in _LISTS for one in found for _, form in one.faults)
    if found and not is_listed and any(case.far is not case.near for case in failed):
        named = {name for one in found for name, _ in one.faults}
        searches = [case.far for case in failed]
        found = explain(searches, {name: fault for name, fault in table.items() if name in named})
    causes = causes_of(found, table, searches)
    for one in found:
        (name, form), *partners = one.faults
        if "formula" in form.switches and not partners:
            place = next(place for place, cause in enumerate(causes) if cause.id == name)
            if (confirmed := _confirmed(causes[place], failed[0])) is None:
                fewer = replace(table[name], forms=tuple(other for other in table[name].forms if other is not form))
                return _replayed(failed, passed, {name: fewer}, singles)
            causes[place] = confirmed if searches[0].numeric else _with_rivals(confirmed, table[name], form, searches)
    return causes


def _confirmed(cause: Cause, case: Case) -> Cause | None:
    """Audit the run under the formula that is offered, as a sample of choices may fit its near neighbour too."""
    (formula,) = re.findall(r"--radius-formula '(.*?)'", cause.message)
    again = Case(case.trace, case.audited(case.trace.with_settings(radius_formula=formula, radius_rule="formula")))
    if again.failures:
        return None
    if again.checks["radius"].verdict != "violated":
        return cause
    below = (
        f"From round {again.checks['radius'].first_round} it is less than the theorem's, so `radius` will still fail."
    )
    return replace(cause, message=f"{cause.message} {below}")


def _with_rivals(cause: Cause, fault: Fault, form: Form, searches: list[Search]) -> Cause:
    """Choices alone seldom tell t from t − 1, and the wrong one would fail another run of the same code."""
    others = (other for other in fault.forms if other is not form and "formula" in other.switches and not other.fitted)
    fitting = [other.switches["formula"] for other in others if account_of(searches, cause.id, other)]
    # Where the floor of 1 is never reached, it makes no other radius.
    rivals = [text for text in fitting if text not in [f"max(1, {x})" for x in (form.switches["formula"], *fitting)]]
    if not rivals:
        return cause
    both = f"But {listed([f'`{text}`' for text in rivals[:3]])} would make these choices too."
    return replace(cause, message=f"{cause.message} {both} Take the one that the code has, or log `radius` to tell.")


def _of_the_radius(searches: list[Search]) -> list[Cause]:
    """The code's own radius is too small: is it the theorem's, got wrong?"""
    if not searches or not all(map(_is_wrong, searches)):
        return []
    table = {name: FAULTS[name] for name in _OF_THE_RADIUS}
    return causes_of(chance.credible(searches, _one_or_two(searches, table), list), table, searches)


def _marked(id: str, says: str) -> list[Cause]:
    return [Cause(id, f"{says}. {FAULTS[id].remedy}")]


def _of_rounding(searches: list[Search]) -> list[Cause]:
    marks = {
        "lower_precision": (
            rounding.lower_precision,
            f". A sound replay reproduces {extent(searches)} to the accuracy of float32",
        ),
        "lost_definiteness": (
            rounding.lost_definiteness,
            ". Up to there, the log departs from a sound replay by no more than rounding allows",
        ),
    }
    for id, (mark, replayed) in marks.items():
        if (says := mark(searches[0])) and all(map(mark, searches[1:])):
            return _marked(id, says + replayed)
    return []


def _from_one(failed: list[Case]) -> list[Cause]:
    """No round plays action 0, and all is right once each plays the action before the one logged."""
    if any(case.near.judge.excerpt.chosen.min() < 1 for case in failed):
        return []
    for case in failed:
        if any((batch.chosen == 0).any() for batch in case.trace.batches()):
            return []
    searches = [case.read(first_index=1, far=case.findings.rounds) for case in failed]
    if any(len(search.wrong) for search in searches) or not chance.could_tell([case.near for case in failed], 1):
        return []
    return _marked("chosen_from_one", f"`chosen` counts from 1. Taking 1 from it reproduces {extent(searches)}")


def _not_copied(case: Case) -> list[Cause]:
    """An array is the same in every probed round, is wrong in the first, and is right in some later round."""
    same, probes = set(), case.near.probes
    for name in ("V", "b", "W", "theta"):
        logged, check = probes.logged.get(name), case.checks[f"logged_{name}"]
        if logged and 2 <= check.rounds_failing < check.rounds_judged:
            values, rounds = logged.values[logged.present], case.near.judge.excerpt.rounds[probes.rows[logged.present]]
            if len(values) > 2 and check.first_round == rounds[0] and (values == values[0]).all():
                same.add(name)
    if not same:
        return []
    where = extent([replace(case.near, probes=probes.only(same))])
    return _marked("not_copied", f"Nothing changes in {where}, and the value is that of a later round")


def _read_off_the_log(searches: list[Search]) -> list[Cause]:
    if searches[0].judge.is_spent or (first := undeclared.read_off_the_log(searches[0])) is None:
        return []
    id, says, declared, passed = first
    if any((undeclared.read_off_the_log(search) or [None])[0] != id for search in searches[1:]):
        return []
    return [
        Cause(id, f"{says}. Replaying that reproduces {extent([passed, *searches[1:]])}. To declare it, {declared}.")
    ]
