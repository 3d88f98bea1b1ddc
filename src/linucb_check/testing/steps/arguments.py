"""The values given to an assertion: read exactly, checked against one another, and the tolerance of their types."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NoReturn, TypedDict

import numpy as np
from flint import fmpq

from linucb_check.allowance.one_matrix import MatrixRounding
from linucb_check.allowance.rule import EPSILON, Tolerance
from linucb_check.arithmetic import reals
from linucb_check.arithmetic.balls import rational
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.arithmetic.scalars import elementwise
from linucb_check.errors import InputError
from linucb_check.trace.batch import Numbers
from linucb_check.trace.numbers import as_numbers, exact, finite, scalar, shown, unwrapped
from linucb_check.trace.settings import parse_settings

__tracebackhide__ = __unittest = True  # pytest and unittest leave this module's frames out

# A letter is an axis: d features, K actions or n rounds. Every other value is a single number.
_AXES = {
    **dict.fromkeys(("V", "V_prev", "W"), "dd"),
    **dict.fromkeys(("action", "theta", "theta_star", "pivots"), "d"),
    **dict.fromkeys(("regrets", "u"), "n"),
    "actions": "Kd",
    "scores": "K",
}
_RATIONAL = ("V", "V_prev", "W", "lam", "n", "d")
_NEVER_NEGATIVE = ("beta", "beta_prev", "u", "slack", "L")
_DTYPES = {2: "float16", 4: "float32", 8: "float64", 32: "exact"}  # by bytes, so that the least is the coarsest


class Precision(TypedDict, total=False):
    dtype: Any  # float64, float32 or exact, in place of the values' own types
    rtol: Any  # the relative tolerance, in place of the derived one


class Arguments:
    """`numbers` holds each value as an array of two axes; a vector is a column."""

    def __init__(self, check: str, precision: Precision, **given: Any) -> None:
        self.check = check
        self.sizes: dict[str, int] = {}
        self.numbers: dict[str, Numbers] = {}
        given = {name: list(value) if isinstance(value, Iterator) else value for name, value in given.items()}
        if unknown := precision.keys() - {"dtype", "rtol"}:
            raise TypeError(f"assert_{check}() got an unexpected keyword argument {min(unknown)!r}")
        for name, value in given.items():
            try:
                self.numbers[name] = self._shaped(name, _read(value, may_be_irrational=name not in _RATIONAL))
                self._require_domain(name)
            except InputError as error:
                raise InputError(f"assert_{check}: {name}: {error}.") from None
        self.matrix_name = "V" if "V" in given else "V_prev"
        # Counts are exact in any type, so n=1e4 earns no tolerance.
        size = min(_bytes(value) for name, value in given.items() if name not in ("n", "d"))
        self.dtype: str = parse_settings({"dtype": precision.get("dtype")}).get("dtype", _DTYPES[size])
        self.rule = Tolerance.of(self.dtype, None if precision.get("rtol") is None else _rtol(precision["rtol"]))
        self.estimate = None if self.rule.is_fixed or self.matrix_name not in given else self._estimate()
        self.tolerance = float(self.rule.share(0 if self.estimate is None else self.estimate.share))

    def fail(self, message: str) -> NoReturn:
        raise AssertionError(f"{self.check}: {message}")

    def _shaped(self, name: str, numbers: Numbers) -> Numbers:
        axes = _AXES.get(name, "")
        # Much code keeps its vectors as rows or columns.
        shaped = numbers if numbers.ndim == len(axes) else np.squeeze(numbers)
        shaped = shaped.reshape((1,) * len(axes)) if shaped.size == 1 else shaped
        if shaped.ndim != len(axes) or not shaped.size:
            wanted = ("a single number", "a vector", "a matrix")[len(axes)]
            raise InputError(f"it has shape {numbers.shape}, but must be {wanted}")
        wanted_shape = tuple(self.sizes.setdefault(axis, size) for axis, size in zip(axes, shaped.shape, strict=True))
        if shaped.shape != wanted_shape:
            raise InputError(f"it has shape {numbers.shape}, but needs {wanted_shape}")
        return shaped if len(axes) == 2 else shaped.reshape(-1, 1)

    def _require_domain(self, name: str) -> None:
        numbers = self.numbers[name]
        if not (good := finite(numbers)).all():
            hint = " A determinant soon overflows: check its logarithm." * (name == "det")
            self.fail(f"{name} holds {numbers[~good][0]}: the code that computed it broke down.{hint}")
        if name in ("n", "d"):
            count, least = numbers.item(), int(name == "d")
            if count != int(count) or count < least:
                raise InputError(f"it must be a whole number, at least {least}")
            self.sizes[name] = int(count)
        elif name == "lam" and _least_sign(numbers) <= 0:
            raise InputError("it must be above 0")
        elif name in _NEVER_NEGATIVE and _least_sign(numbers) < 0:
            self.fail(f"{name} is negative{' in some round' * (name == 'u')}, which it never is in the proof.")

    def units(self) -> FloatArray:
        return (self.estimate or self._estimate()).units if self.tolerance else np.ones(1)

    def _estimate(self) -> MatrixRounding:
        V, action, lam = (
            None if name not in self.numbers else _roughly(self.numbers[name])
            for name in (self.matrix_name, "action", "lam")
        )
        assert V is not None
        return MatrixRounding(EPSILON[self.dtype], V, action, lam)


def _roughly(numbers: Numbers) -> FloatArray:
    if numbers.dtype == object and reals.Real in set(map(type, numbers.flat)):
        return elementwise(lambda number: float(reals.ball(as_real(number))), numbers).astype(float)
    return nearest_floats(numbers)


def _rtol(value: Any) -> float:
    if not 0 <= (rtol := exact(value)) < 1:
        raise InputError(f"rtol is {shown(value)}. It must be at least 0, and below 1.")
    return float(rtol)


def _bytes(value: Any) -> int:
    """The size of the coarsest float in a nest of numbers. mpmath's and sympy's floats count as float64."""
    value = unwrapped(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return min(value.dtype.itemsize, 8) if value.dtype.kind == "f" else 32
    if isinstance(value, list | tuple | np.ndarray):
        items = value.ravel() if isinstance(value, np.ndarray) else value
        return 8 if set(map(type, items)) == {float} else min(map(_bytes, items))
    return 8 if isinstance(value, float) or hasattr(value, "_mpf_") else 32


def _least_sign(numbers: Numbers) -> int:
    if numbers.dtype != object:
        return int(np.sign(numbers.min()))
    return min(reals.sign(as_real(number)) or 0 for number in numbers.flat)


def as_real(number: Any) -> Any:
    return number if isinstance(number, reals.Real) else rational(number)


def root(x: Any) -> Any:
    """√(c·y) as √c·√y, which is how sympy writes it. So a bound that the caller wrote out equals the lemma's."""
    if isinstance(x, reals.Real) and len(x.terms) == 1 and (c := abs(*x.terms.values())) != 1:
        return reals.sqrt(x / c) * reals.sqrt(c)
    return reals.sqrt(x)


def _read(value: Any, may_be_irrational: bool) -> Numbers:
    try:
        return as_numbers(value)
    except InputError:
        entries = np.array(unwrapped(value), dtype=object)
        if not any(hasattr(entry, "is_Pow") for entry in entries.flat):
            raise
    numbers = elementwise(_read_entry, entries)
    if not may_be_irrational and reals.Real in set(map(type, numbers.flat)):
        raise InputError("it must be rational. Evaluate other sympy expressions to floats")
    return numbers


def _read_entry(entry: Any) -> Any:
    if not hasattr(entry, "is_Pow"):
        return scalar(entry)
    if entry.is_Number and not entry.is_finite:
        return float(entry)
    number = _from_sympy(entry)
    return Fraction(int(number.p), int(number.q)) if isinstance(number, fmpq) else number


def _from_sympy(x: Any) -> Any:
    if x.is_Rational or x.is_Float:
        return rational(exact(x))
    if x.is_Add or x.is_Mul:
        parts = map(_from_sympy, x.args)
        return sum(parts, fmpq(0)) if x.is_Add else math.prod(parts, start=fmpq(1))
    if x.is_Pow and (2 * x.exp).is_Integer and 0 < x.exp <= 16 and (x.exp.is_Integer or x.base.is_positive):
        base = _from_sympy(x.base)
        return math.prod([base] * int(x.exp), start=fmpq(1) if x.exp.is_Integer else root(base))
    if type(x).__name__ == "log" and x.args[0].is_positive:
        return reals.log(_from_sympy(x.args[0]))
    raise InputError(
        f"{shown(x)} is not made of rationals by sums, products, square roots and logarithms. Evaluate it to a float"
    )
