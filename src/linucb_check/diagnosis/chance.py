"""Keep the accounts that fit better than chance would.

A logged number that is matched to nine digits is hardly ever matched by chance. A choice often is: any small change
turns the close calls, so unlike faults make the same few wrong choices.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.accounts import SCALES, Account, account_of
from linucb_check.diagnosis.faults import Form
from linucb_check.diagnosis.fitting import Search, least_squares, with_value
from linucb_check.diagnosis.variant import Variant

# The wrong choices that an account has to mend; and more for each value that it fits, and each time it does so again.
_FEWEST_MENDED, _PER_FREEDOM, _PER_REFIT = 6, 4, 2
# A fault with nothing to fit that gets this many choices right needs to mend only so many.
_MANY_CHOICES, _FEWEST_OF_MANY = 100, 2
_TRENDS = (0.1, -0.1)  # powers of t that the choices have to rule out in a radius that is fitted to them


def could_tell(searches: Sequence[Search], freedom: int = 0) -> bool:
    """Whether enough is wrong for any account with that freedom to be credible."""
    wrong = sum(len(search.wrong) for search in searches)
    return any(search.numeric for search in searches) or wrong >= _needed(searches, freedom)


def _needed(searches: Sequence[Search], freedom: int) -> int:
    is_long = sum(len(search.probes.rows) for search in searches) >= _MANY_CHOICES
    return _FEWEST_OF_MANY if is_long and not freedom else _FEWEST_MENDED + _PER_FREEDOM * freedom


def credible(searches: Sequence[Search], found: list[Account], passed: Callable[[], Iterable[Search]]) -> list[Account]:
    """The simplest first. `passed` gives the runs of the same code in which nothing was wrong."""
    found = sorted(found, key=lambda one: one.freedom)
    if any(search.numeric for search in searches):
        numbers = [_mended(searches, one)[0] for one in found]
        most = max((count for one, count in zip(found, numbers, strict=True) if count > one.freedom), default=0)
        # Another λ or α is too common to rule out, though not shown.
        rivals = [
            one
            for one, count in zip(found, numbers, strict=True)
            if count > one.freedom or one.faults[0][1].fitted in ("lam", "alpha")
        ]
        return rivals if most and len(rivals) <= most + 2 else []
    if all(len(np.unique(search.judge.excerpt.chosen[search.probes.rows])) < 2 for search in searches):
        return []
    found = [one for one in found if all(_suits(one, searches, other) for other in passed())]
    if not found or (len(found) > 1 and found[1].freedom == found[0].freedom):
        return []
    simplest, *others = found
    named = [simplest, *(one for one in others if _includes(one, simplest.variants[0], searches[0]))]
    # One value of a family, such as λ = 1/λ, fits by chance nearly as often as the family.
    needed = (
        _needed(searches, simplest.freedom) if len(named) == 1 else _FEWEST_MENDED + _PER_FREEDOM * simplest.freedom
    )
    if _mended(searches, simplest)[1] < needed + _PER_REFIT * simplest.refits:
        return []
    return [] if any(_may_change(searches, one) for one in named) else named


def _mended(searches: Sequence[Search], account: Account) -> tuple[int, int]:
    counts = [search.mended(variant) for search, variant in zip(searches, account.variants, strict=True)]
    return sum(numbers for numbers, _ in counts), sum(choices for _, choices in counts)


def _suits(account: Account, searches: Sequence[Search], other: Search) -> bool:
    return any(map(other.reproduces, dict.fromkeys(account.carried_over(searches, other))))


def _may_change(searches: Sequence[Search], account: Account) -> bool:
    """Whether the size of the radius was fitted, where one that grows or shrinks otherwise makes the same choices."""
    form = account.faults[-1][1]
    if form.fitted not in ("alpha", "radius_factor"):
        return False
    others = [replace(form, switches=form.switches | {"trend": trend}) for trend in _TRENDS]
    others += [Form("", {}, "radius_factor")] * (form.fitted == "alpha")
    pairs = zip(searches, account.variants, strict=True)
    rest = [replace(search, base=replace(search.base, lam=variant.lam)) for search, variant in pairs]
    return any(account_of(rest, "", other) for other in others)


def _includes(other: Account, variant: Variant, search: Search) -> bool:
    """Whether some value of the other's makes the same choices on any data, as λ = 1/λ does for a wrong start of W."""
    probes = search.probes.only({"choice"}).take(np.arange(min(len(search.probes.rows), 60)))

    def preferences(variant: Variant) -> FloatArray:
        fit = search.judge.compare(variant, probes)
        gaps = np.nan_to_num(fit.gaps * fit.size["choice"], posinf=0)
        return np.nan_to_num(gaps / gaps.max(axis=1, keepdims=True)).ravel()

    wanted, rival, switch = preferences(variant), other.variants[0], other.faults[-1][1].fitted
    if switch in SCALES or switch == "radius_factor":

        def at(position: float) -> Variant:
            return with_value(other.variants[0], switch, float(np.exp(position)))

        rival = at(least_squares(lambda x: preferences(at(x)) - wanted, np.log(getattr(rival, switch))))
    return bool(np.allclose(preferences(rival), wanted, atol=1e-5))
