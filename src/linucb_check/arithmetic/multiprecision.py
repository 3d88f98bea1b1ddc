"""mpmath floats at any number of digits, and their passage to and from Arb, which judges them."""

from functools import lru_cache
from typing import Any

import mpmath
from flint import arb

from linucb_check.arithmetic.scalars import Objects, elementwise
from linucb_check.errors import InputError

MAX_DIGITS = 10_000


def checked_digits(digits: Any) -> int:
    if not (isinstance(digits, int) and 1 <= digits <= MAX_DIGITS):
        raise InputError(f"digits is {digits!r}; it must be a whole number from 1 to {MAX_DIGITS:,}")
    return digits


@lru_cache(maxsize=8)
def _context(digits: int) -> Any:
    context = mpmath.mp.clone()  # the caller's own precision is left alone
    context.dps = digits
    return context


def rounded(numbers: Objects, digits: int) -> Objects:
    """Rationals, or the midpoints of balls."""
    context = _context(digits)

    def nearest(x: Any) -> Any:
        return (
            context.mpf(tuple(map(int, x.mid().man_exp()))) if isinstance(x, arb) else context.fdiv(int(x.p), int(x.q))
        )

    return elementwise(nearest, numbers)


def as_ball(x: Any) -> arb:
    """With radius 0."""
    sign, mantissa, exponent, _ = x._mpf_
    return arb((-int(mantissa) if sign else int(mantissa), exponent))


def ceiling(x: arb) -> Any:
    """An mpmath float that is at least every point of x."""
    mantissa, exponent = x.upper().man_exp()
    return mpmath.mpf((int(mantissa), int(exponent)), rounding="c")
