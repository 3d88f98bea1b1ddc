"""Decide a lemma on a caller's values in the cheapest arithmetic that can, and put a failure into words."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, Flags, Num, entry_at
from linucb_check.arithmetic.environment import require_ieee_floats
from linucb_check.arithmetic.vector import BallField, Vector
from linucb_check.checks import Claim, lemmas
from linucb_check.enclose.ladder import Rung, climb, ladder_for
from linucb_check.errors import CannotTellError
from linucb_check.testing.steps.arguments import Arguments
from linucb_check.testing.steps.given import Given
from linucb_check.testing.steps.rungs import ExactField
from linucb_check.trace.batch import Indices

__tracebackhide__ = __unittest = True  # pytest and unittest leave this module's frames out

Lemma = Callable[[Given], Comparison]


def _inner_products(q: Given) -> Num:
    return abs(q.offer) @ abs(q["theta_star"])


# Where terms cancel, their rounding stays. The tolerance is relative to these sizes as well as to the two sides.
_TERMS: dict[Lemma, Callable[[Given], Num | int]] = {
    lemmas.regret_is_not_negative: lambda q: q.double_bonus,
    lemmas.optimism: _inner_products,
    lemmas.best_mean: lambda q: _inner_products(q).largest(),
    lemmas.lower_bound: lambda q: _inner_products(q) + q.double_bonus,
    lemmas.determinant_floor: lambda q: 1,
    lemmas.potential: lambda q: 1,
    lemmas.trace_bound: lambda q: 1,
}


def _compare(lemma: Lemma, q: Given) -> Comparison:
    comparison = lemma(q)
    if lemma.__module__ != lemmas.__name__ or comparison.holds.all() or not q.values.tolerance:
        return comparison
    size = abs(comparison.left).maximum(abs(comparison.right)).maximum(_TERMS.get(lemma, lambda q: 0)(q))
    return (comparison.left - comparison.right <= q.tolerance * size).between(
        comparison.left, comparison.right, size, None
    )


def prove(values: Arguments, *claims: Lemma) -> None:
    """Raise AssertionError unless each claim provably holds."""
    require_ieee_floats()
    bits = 192 + 2 * values.sizes.get("d", 0) * (values.matrix_name in values.numbers)

    def settle(rung: Rung, waiting: Indices) -> Flags:
        """In order, since a claim may take for granted those before it."""
        q = Given(values, None if rung == "float" else BallField(bits) if rung == "precise" else ExactField())
        proved = np.zeros(len(waiting), bool)
        for place, claim in enumerate(claims[index] for index in waiting):
            try:
                comparison = _compare(claim, q)
            except CannotTellError:
                break
            if comparison.fails.any() and _can_be_shown(comparison):
                _explain(values, claim, comparison)
            if not comparison.holds.all():
                break
            proved[place] = True
        return proved

    # With no tolerance, what floats leave open is nearly always an equality.
    rungs: list[Rung] = ["float", *ladder_for("auto").one_by_one(balls_can_tell=bool(values.tolerance))]
    try:
        left = climb(rungs, np.arange(len(claims)), settle)
    except AssertionError as failure:  # without the frames of the lemma that came upon it
        raise failure.with_traceback(None) from None
    if len(left):
        values.fail(f"no precision up to the cap decides {Claim(claims[left[0]]).text}.")


def _can_be_shown(comparison: Comparison) -> bool:
    """A side that overflowed the floats is worked out again in balls."""
    sides = comparison.sides or (comparison.left, comparison.right)
    return all(isinstance(x, Vector) or np.isfinite([x.bounds().lo, x.bounds().hi]).all() for x in sides)


def _explain(values: Arguments, lemma: Lemma, comparison: Comparison) -> NoReturn:
    shape = comparison.fails.shape
    excess = (comparison.left - comparison.right).bounds().hi
    worst = tuple(map(int, np.unravel_index(np.argmax(np.where(comparison.fails, np.fmax(excess, 0), -1)), shape)))

    left, right = (entry_at(x, shape, worst) for x in comparison.sides or (comparison.left, comparison.right))
    index = [int(i) for i, size in zip(worst, shape, strict=True) if size > 1]
    both = f"{_digits(left, 12)} and {_digits(right, 12)}{f' at entry {index}' * bool(index)}"
    is_inequality = lemma.__module__ == lemmas.__name__ or comparison.sides is None
    statement = f"{Claim(lemma).text} {'is false: the sides are' if is_inequality else 'are'} {both}"
    if not values.tolerance or comparison.size is None:
        allowance = f"the tolerance is 0{' for exact numbers' * (values.dtype == 'exact')}"
    else:
        allowed, size = (entry_at(x, shape, worst) for x in (comparison.right, comparison.size))
        share = _digits(allowed / size, 2) if size.bounds().hi > 0 else "0"
        allowance = f"{_digits(allowed, 3)} is allowed (relative tolerance {float(share):.2g}, {values.dtype})"
    values.fail(f"{statement}, a gap of {_digits(abs(left - right), 3)}; {allowance}.")


def _digits(number: Num, count: int) -> str:
    mantissa, marker, exponent = number.digits(count).partition("e")
    return (mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa) + marker + exponent
