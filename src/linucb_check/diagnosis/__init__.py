"""Name the fault behind a failed audit, when replaying the trace under that fault reproduces the log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from linucb_check.diagnosis import drift, rounding, undeclared
from linucb_check.diagnosis.accounts import Account, explain, explain_by
from linucb_check.diagnosis.evidence import Excerpt, Probes, gather
from linucb_check.diagnosis.faults import FAULTS, Fault, Form
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.judging import Judge
from linucb_check.diagnosis.variant import Variant
from linucb_check.engine.findings import Cause, CheckResult
from linucb_check.trace import Run

__all__ = ["FAULTS", "diagnose"]

_OF_THE_FIRST_STATE = ("lam_inverted", "lam_differs", "intercept_unregularised")
_RADII = {"radius", "beta"}
_LARGEST_STATE = 2**22  # entries in the matrices of all arms together


def diagnose(trace: Run, checks: Mapping[str, CheckResult], rtol: float | None = None) -> list[Cause]:
    """The faults that reproduce the rounds around the first failure. Empty when the cause is unknown."""
    failures = {name: check.first_round or 1 for name, check in checks.items() if check.verdict == "violated"}
    of_code = [first for name, first in failures.items() if name == "choice" or name.startswith("logged_")]
    own_radius = trace.settings.radius_rule == "logged"
    of_radius = [failures["radius"]] if own_radius and "radius" in failures else []
    if not of_code + of_radius or trace.settings.lanes * trace.features**2 > _LARGEST_STATE:
        return []
    causes: list[Cause] = []
    with np.errstate(all="ignore"):
        try:
            excerpt, probes = gather(trace, min(of_code + of_radius))
            declared = replace(Variant.declared(trace.settings), constant_column=_constant_column(excerpt))
            judge = Judge(excerpt, rtol, trace.settings.printed_digits)
            if of_code:
                names = set(probes.logged) - _RADII if own_radius else set(probes.logged)
                search, has_start = Search(judge, probes.only(names), declared), trace.settings.initial_V is not None
                causes += _causes(search, [name for name in FAULTS if not (has_start and name in _OF_THE_FIRST_STATE)])
                causes = causes or _not_copied(excerpt, probes, checks) or _undeclared(search)
            if of_radius:  # the code's own radius is too small: is it the theorem's, got wrong?
                search = Search(judge, probes.only(_RADII), replace(declared, rule="theorem"))
                causes += _causes(search, ["beta_is_radius", "log_base", "sigma_missing", "sigma_differs"])
        except (ArithmeticError, np.linalg.LinAlgError):  # the run cannot be replayed in float64
            return []
    return list({cause.id: cause for cause in causes}.values())


def _constant_column(excerpt: Excerpt) -> int | None:
    first = excerpt.actions[0, 0]
    constant = np.flatnonzero((excerpt.actions == first).all(axis=(0, 1)) & (first != 0))
    return int(constant[-1]) if len(constant) else None


def _causes(search: Search, names: list[str]) -> list[Cause]:
    if not search.probes.logged or not len(search.wrong):
        return []
    extent = _extent(search.judge.excerpt, search.probes)
    if found := explain(search, names):
        return [_cause(name, FAULTS[name], form, one, found, search) for one in found for name, form in one.faults]
    if "lower_precision" in names and (says := rounding.lower_precision(search)):
        replayed = f"A sound replay reproduces {extent} to the accuracy of float32."
        return [Cause("lower_precision", f"{says}. {replayed} {FAULTS['lower_precision'].remedy}")]
    if "lost_definiteness" in names and (says := rounding.lost_definiteness(search)):
        replayed = "Up to there, the log departs from a sound replay by no more than rounding allows."
        return [Cause("lost_definiteness", f"{says}. {replayed} {FAULTS['lost_definiteness'].remedy}")]
    if "accumulated_rounding" in names and (says := drift.accumulated_rounding(search)):
        return [Cause("accumulated_rounding", f"{says}. {FAULTS['accumulated_rounding'].remedy}")]
    return []


def _undeclared(search: Search) -> list[Cause]:
    if not search.probes.logged or not len(search.wrong):
        return []
    kinds = undeclared.kinds(search.base.disjoint) if search.judge.excerpt.changes is None else {}
    if found := explain_by(search, kinds):
        return [_cause(name, kinds[name], form, one, found, search) for one in found for name, form in one.faults]
    if (read := undeclared.read_off_the_log(search)) is None:
        return []
    id, says, declared, passed = read
    extent = _extent(search.judge.excerpt, passed.probes)
    return [Cause(id, f"{says}. Replaying that reproduces {extent}. To declare it, {declared}.")]


def _not_copied(excerpt: Excerpt, probes: Probes, checks: Mapping[str, CheckResult]) -> list[Cause]:
    """An array is the same in every probed round, is wrong in the first, and is right in some later round."""
    same = []
    for name in ("V", "b", "W", "theta"):
        logged, check = probes.logged.get(name), checks.get(f"logged_{name}")
        if logged and check is not None and 2 <= check.rounds_failing < check.rounds_judged:
            values, rounds = logged.values[logged.present], excerpt.rounds[probes.rows[logged.present]]
            if len(values) > 2 and check.first_round == rounds[0] and (values == values[0]).all():
                same.append(name)
    if not same:
        return []
    says = f"Nothing changes in {_extent(excerpt, probes.only(set(same)))}, and the value is that of a later round"
    return [Cause("not_copied", f"{says}. {FAULTS['not_copied'].remedy}")]


def _cause(name: str, fault: Fault, form: Form, own: Account, found: list[Account], search: Search) -> Cause:
    (value, fitted), period = _fitted(form, own.variant, search), own.variant.decay_period
    extent = _extent(search.judge.excerpt, search.probes)
    partners = [other for other, _ in own.faults if other != name]
    rivals = dict.fromkeys(other for one in found for other, _ in one.faults if other not in [name, *partners])
    together = "".join(f", together with `{other}`," for other in partners)
    sentences = [f"{form.says.format(value=value, period=period)}.", f"Replaying that{together} reproduces {extent}."]
    if rivals:
        others = _listed([f"`{rival}`" for rival in rivals], "or")
        hint = "" if search.numeric else "; logged scores would say more"
        sentences.append(f"The log cannot tell this from {others}{hint}.")
    sentences += [_declaration(form, own.variant, fitted)] if form.declared else []
    return Cause(name, " ".join([*sentences, fault.remedy]), fitted | ({"period": period} if period > 1 else {}))


def _declaration(form: Form, variant: Variant, fitted: dict[str, float]) -> str:
    words = [form.declared.format(value=f"{fitted[str(form.fitted)]:.10g}")]
    if form.fitted == "gamma":
        flags = ["--discount-lam"] * variant.lam_decays
        flags += ["--discount-arms played"] * (variant.disjoint and not variant.decays_all_arms)
        words += ["and pass", *flags] if flags and variant.decay_period > 1 else flags
    return f"To declare it, {' '.join(words)}."


def _fitted(form: Form, variant: Variant, search: Search) -> tuple[str, dict[str, float]]:
    """The fitted value in words, and for programs."""
    if form.fitted is None:
        implied = {"lam": variant.ridge} if "inverted" in form.switches else {}
        return "", implied | {key: form.switches[key] for key in ("log_base", "sigma") if key in form.switches}
    value: Any = getattr(variant, form.fitted)
    if isinstance(value, tuple):
        rounds = [str(t) for t in sorted(value)]
        shown = rounds if len(rounds) <= 6 else [*rounds[:5], f"{len(rounds) - 5} more"]
        return f"round{'s' * (len(rounds) > 1)} {_listed(shown)}", {"first_round": min(value), "rounds": len(value)}
    words = f"{value:.8g}"
    if not search.numeric and form.fitted not in ("period", "delay", "window"):
        words = f"{value:.3g} or thereabouts" if form.fitted != "gamma" else f"{value:.5g} or thereabouts"
    if form.fitted in ("lam", "sigma") or (form.fitted == "alpha" and search.base.rule == "fixed"):
        words += f", not the declared {getattr(search.base, form.fitted):.8g}"
    return words, {form.fitted: value}


def _extent(excerpt: Excerpt, probes: Probes) -> str:
    """Which fields were compared, and in which rounds."""
    fields = [f"`{name}`" for name in probes.logged if name != "choice"]
    parts = ["the choices"] * ("choice" in probes.logged) + [f"the logged {_listed(fields)}"] * bool(fields)
    rounds = excerpt.rounds[probes.rows]
    first, last = rounds[0], rounds[-1]
    if first == last:
        return f"{_listed(parts)} in round {first}"
    where = "rounds" if len(rounds) == last - first + 1 else f"{len(rounds)} of rounds"
    return f"{_listed(parts)} in {where} {first} to {last}"


def _listed(words: list[str], joint: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else "".join(words)
