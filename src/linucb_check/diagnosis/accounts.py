"""Try the table of faults on a excerpt, and keep the explanations that the evidence can bear."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from linucb_check.allowance.rule import CAP
from linucb_check.diagnosis.faults import FAULTS, Fault, Form
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.rerun import STATE, rerun
from linucb_check.diagnosis.variant import Variant

SCORING = [name for name, fault in FAULTS.items() if fault.scoring]
_FEWEST_CHOICES = 24
_MANY_CHOICES = 100  # to get this many right counts as much as to mend one more


@dataclass(frozen=True)
class Account:
    """Faults that reproduce the log when they are committed together."""

    faults: tuple[tuple[str, Form], ...]
    variant: Variant

    @property
    def freedom(self) -> int:
        """How much was chosen to fit the log: a second fault costs as much as a fitted value."""
        return (
            len(self.faults)
            - 1
            + sum(form.fitted is not None for _, form in self.faults)
            + (self.variant.decay_period > 1)
        )


def explain(search: Search, names: Iterable[str] = FAULTS) -> list[Account]:
    """Rival explanations, the simplest first. Two faults are tried together only when no single one will do."""
    if not len(search.wrong):
        return []
    names = list(names)
    found = _single(search, names)
    if search.base.rule == "theorem":
        # Leaving out the floor of 1 in β is a convention, which the failed check's own message explains.
        unfloored = replace(search, base=replace(search.base, floor=False))
        if not len(unfloored.wrong):
            return []
        if not found:
            found = _single(unfloored, [name for name in names if name in SCORING])
    return sorted(_credible(search, found or _pairs(search, names)), key=lambda one: one.freedom)


def explain_by(search: Search, kinds: Mapping[str, Fault]) -> list[Account]:
    """The same, from another table and one entry at a time."""
    return sorted(_credible(search, _single(search, list(kinds), kinds)), key=lambda one: one.freedom)


def _single(search: Search, names: list[str], table: Mapping[str, Fault] = FAULTS) -> list[Account]:
    """For each fault, the first of its forms that reproduces the probes."""
    found = []
    for name in names:
        for form in table[name].forms:
            if (variant := _try(search, form)) and any(_mended(search, variant)):
                found.append(Account(((name, form),), variant))
                break
    named = {one.faults[0][0] for one in found}
    return [one for one in found if named.isdisjoint(table[one.faults[0][0]].unless)]


def _try(search: Search, form: Form) -> Variant | None:
    variant = replace(search.base, **form.switches)
    if variant.free_intercept and variant.intercept_column is None:
        return None
    if variant.untrained == "unknown" and not _scores_trained_arms(search):
        return None
    if form.fitted:
        return search.fit(variant, form.fitted)
    return variant if variant != search.base and search.reproduces(variant) else None


def _scores_trained_arms(search: Search) -> bool:
    """Without such scores, "the untrained arms are scored in some other way" could not be wrong."""
    scores, outlook = (
        search.probes.logged.get("scores"),
        rerun(search.base, search.judge.excerpt, search.probes).outlook,
    )
    if not scores or not outlook or not search.baseline.wrong["scores"].any():
        return False
    return int(outlook.trained[scores.present].sum()) >= 3


def _pairs(search: Search, names: list[str]) -> list[Account]:
    """A fault in the state, found from the logged state alone, with a fault in the scores."""
    if any(search.baseline.wrong[name].any() for name in search.probes.logged.keys() & STATE):
        of_state = replace(search, probes=search.probes.only(STATE))
        firsts = _single(of_state, [name for name in names if name not in SCORING])
        seconds = SCORING
    elif "lam_differs" in names and search.base.lam != 1:  # code that ignores its settings has λ = 1 and its own α
        firsts = [Account((("lam_differs", FAULTS["lam_differs"].forms[0]),), replace(search.base, lam=1.0))]
        seconds = ["alpha_differs"]
    else:
        return []
    return [
        Account(first.faults + second.faults, second.variant)
        for first in firsts
        if len((rest := replace(search, base=first.variant)).wrong)
        for second in _single(rest, seconds)
    ]


def _mended(search: Search, variant: Variant) -> tuple[int, int]:
    """How many wrong numbers and wrong choices the variant accounts for.

    A slightly wider tolerance does not count, and nor does a tie between the action played and the right one.
    """
    before, after = search.baseline, search.judge.compare(variant, search.probes)
    mended = {}
    for name, wrong in before.wrong.items():
        # At the tolerance's cap, rounding itself can pass for a fault: it swallows part of λ, for one.
        gain = np.where(before.allowed[name].max(axis=1) < CAP, 10, 1000)
        mended[name] = wrong & (after.error[name] * gain <= before.error[name])
    choices = mended.pop("choice", False) & ~(before.best & after.best).any(axis=1)
    numbers = sum(int(rounds.sum()) * before.residual[name].shape[1] for name, rounds in mended.items())
    return numbers, int(choices.sum())


def _credible(search: Search, found: list[Account]) -> list[Account]:
    """Those that mend more than chance would, or none when so many do that the log says little."""
    choices = search.probes.logged.get("choice")
    played = choices.values[choices.present] if choices else np.zeros(0)
    telling = len(played) >= _FEWEST_CHOICES and len(np.unique(played)) > 1
    plenty = len(played) >= _MANY_CHOICES
    rivals, most = [], 0
    for one in found:
        numbers, wrong_choices = _mended(search, one.variant)
        if numbers > one.freedom or (telling and wrong_choices > max(3 * one.freedom, 1) - plenty):
            rivals.append(one)
            most = max(most, numbers + wrong_choices)
        elif one.faults[0][1].fitted in ("lam", "alpha"):  # too common to rule out, though not shown
            rivals.append(one)
    return rivals if most and len(rivals) <= most + 2 else []
