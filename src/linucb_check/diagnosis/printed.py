"""Telling whether a log was rounded when it was printed, or holds 16-bit floats."""

from decimal import Decimal

import numpy as np

from linucb_check.arithmetic.floats import widened
from linucb_check.diagnosis.case import Case
from linucb_check.engine.findings import Cause, CheckResult
from linucb_check.trace.batch import Numbers
from linucb_check.trace.run import Run

_SAMPLE = 500
_FULL = 16  # digits: nearly every computed float64 needs this many
HALF_EPSILON = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


def printing_note(case: Case, causes: list[Cause]) -> str | None:
    """Unless a cause explains an error that printing does not."""
    if not causes and case.trace.settings.printed_digits is None and (halved := _halved_field(case.trace)):
        return (
            f"`{halved[0]}` holds only {halved[1]} numbers. If the code computes in that type, its rounding alone "
            "can fail a sound implementation. Compute in float32 or float64, or pass --rtol."
        )
    digits = apparent_digits(case.trace) if case.trace.settings.printed_digits is None else None
    if digits is None or any(cause.id == "chosen_from_one" for cause in causes):
        return None
    if causes and any(_is_gross(check, digits) for check in case.checks.values() if check.verdict == "violated"):
        return None
    return (
        f"The numbers look printed with {digits} digits, and that rounding alone can fail a sound implementation."
        f" Log them in full, or declare it with --printed-digits {digits}."
    )


def half_type(values: Numbers) -> str | None:
    """Return the 16-bit type that all the numbers belong to, if enough of them fill its digits to show that."""
    if values.dtype == object:
        return None
    values = np.unique(values.flat[: 20 * _SAMPLE])
    mantissas = np.frexp(values[np.isfinite(values)])[0]
    for name, epsilon in HALF_EPSILON.items():
        units = mantissas * 2 / epsilon
        if (units % 1 == 0).all():
            return name if np.count_nonzero((units % 2 == 1) & (values[np.isfinite(values)] % 1 != 0)) >= 4 else None
    return None


def _halved_field(trace: Run) -> tuple[str, str] | None:
    """Return a logged field of 16-bit floats and their type. If nothing is logged, the features are looked at."""
    batch = next(trace.batches())
    fields = {name: logged.at(logged.present) for name, logged in batch.logged.items()}
    kinds = {name: half_type(values) for name, values in (fields or {"actions": batch.actions[:_SAMPLE, :10]}).items()}
    return next(((name, kind) for name, kind in kinds.items() if kind), None)


def _is_gross(check: CheckResult, digits: int) -> bool:
    """Whether half of the printed digits are wrong, which printing does not explain."""
    return check.failure.get("gap", 0) > 10 ** (-digits / 2) * max(1, abs(check.failure.get("right", 0)))


def apparent_digits(trace: Run) -> int | None:
    """The digits that the first rounds seem to be printed with (6 for %.6f or %.6g), or None if they look whole.

    This is a hint for a message, and decides no verdict.
    """
    batch = next(trace.batches())
    fields = [widened(batch.actions[:_SAMPLE, :10]), batch.reward]
    fields += [logged.at(logged.present) for logged in batch.logged.values()]
    found = [digits for values in fields if (digits := _digits(values))]
    # Two decimals beside unrounded numbers are more likely a price than a rounding.
    fewest = 3 if _FULL in found else 2
    return min((digits for digits in found if fewest <= digits < _FULL), default=None)


def _digits(values: Numbers) -> int | None:
    if values.dtype == object:
        return None
    if half_type(values):
        return _FULL
    values = np.abs(values.flat[: 20 * _SAMPLE])
    values = values[(values > 0) & (values < 2**53)]
    # Integers, halves and the like are short without any rounding.
    values = np.unique(values[values * 256 % 1 != 0])
    decimals = [Decimal(repr(value)).as_tuple() for value in values[:: len(values) // _SAMPLE + 1].tolist()]
    significant = [len(decimal.digits) for decimal in decimals]
    places = [-int(decimal.exponent) for decimal in decimals]
    if max(significant, default=0) >= _FULL:
        return _FULL
    if len(decimals) < (3 if max(significant, default=0) > 3 else 10):
        return None
    # The format fixes one of the two counts, so most values reach its largest.
    return max(max(significant, places, key=lambda counts: counts.count(max(counts))))
