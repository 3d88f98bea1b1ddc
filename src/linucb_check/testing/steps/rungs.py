"""Linear algebra on a caller's matrix, in each arithmetic that an assertion tries: floats, Arb balls, exact numbers."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb, arb_mat, fmpq_mat

from linucb_check.arithmetic.balls import precision
from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.floats import FloatArray, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.reals import Real
from linucb_check.arithmetic.scalars import Scalars, elementwise
from linucb_check.arithmetic.vector import BallField, Field, Vector
from linucb_check.elimination import symmetric_pivots
from linucb_check.errors import CannotTellError
from linucb_check.inversion import gauss_jordan
from linucb_check.replay.certificate import SAFETY
from linucb_check.replay.offers import gamma
from linucb_check.replay.one_by_one import entries, rational_matrix
from linucb_check.testing.steps.values import as_real, root
from linucb_check.trace.batch import Numbers

_UNDERFLOW = 2.0**-1000  # more than a matrix product can lose to it
_BALLS = BallField(128)


class ExactField(Field):
    sqrt = staticmethod(root)


class InField:
    """Balls or exact numbers."""

    def __init__(self, field: Field) -> None:
        self.field = field

    def lift(self, value: Any) -> Vector:
        with precision(self.field.bits):
            numbers = np.asarray(value, dtype=object)
            return Vector(elementwise(lambda x: self.field.adopt(as_real(x)), numbers), self.field)

    def product(self, left: Vector, right: Vector) -> Vector:
        with precision(self.field.bits):
            if right.shape[1] == 1:  # only a vector can hold irrational numbers, which FLINT's matrices cannot
                return Vector(left.values @ right.values, self.field)
            matrix = fmpq_mat if self.field.exact else arb_mat
            return Vector(entries(matrix(left.values.tolist()) * matrix(right.values.tolist())), self.field)

    def factorise(self, V: Numbers) -> "_FlintMatrix":
        return _FlintMatrix(V, self.field)


class _FlintMatrix:
    def __init__(self, V: Numbers, field: Field) -> None:
        self._V, self._field = V, field
        with precision(field.bits):
            self._matrix = field.matrix(rational_matrix(V))

    @cached_property
    def is_positive_definite(self) -> bool:
        with precision(self._field.bits):
            try:
                pivots = symmetric_pivots(entries(self._matrix + self._matrix.transpose()), Scalars())
            except ZeroDivisionError:
                return False
        if any(pivot <= 0 for pivot in pivots):
            return False
        if not all(pivot > 0 for pivot in pivots):
            raise CannotTellError
        return True

    @cached_property
    def det(self) -> Num:
        with precision(self._field.bits):
            return Vector(np.full((1, 1), self._matrix.det(), object), self._field)

    @property
    def log_det(self) -> Num:
        return self.det.log()

    @property
    def pivots(self) -> Num:
        return self._field.lift([[pivot] for pivot in gauss_jordan(self._V).pivots])

    def variance(self, action: Num) -> Num:
        """aᵀV⁻¹a"""
        with precision(self._field.bits):
            W = self._matrix.inv() if self._field.exact else self._matrix.inv(nonstop=True)
            return Vector(action.values.T @ (entries(W) @ action.values), self._field)


class InFloats:
    """Intervals of floats."""

    def lift(self, value: Any) -> Interval:
        if isinstance(value, np.ndarray) and value.dtype == object and Real in set(map(type, value.flat)):
            return InField(_BALLS).lift(value).bounds()
        return Interval.lift(value)

    def product(self, left: Interval, right: Interval) -> Interval:
        """Midpoints and radii, with the rounding of any order of summation."""
        with np.errstate(all="ignore"):
            (a, a_radius), (b, b_radius) = _middle_and_radius(left), _middle_and_radius(right)
            radius = gamma(len(b) + 1, 2.0**-53) * (abs(a) @ abs(b))
            if b_radius.any():
                radius += abs(a) @ b_radius
            if a_radius.any():
                radius += a_radius @ (abs(b) + b_radius)
            middle, radius = a @ b, SAFETY * radius + _UNDERFLOW
        if not (np.isfinite(middle).all() and np.isfinite(radius).all()):
            raise CannotTellError
        return Interval.around(middle, radius)

    def factorise(self, V: Numbers) -> "_Whitened":
        return _Whitened(V, self)


def _middle_and_radius(x: Interval) -> tuple[FloatArray, FloatArray]:
    middle = x.lo + (x.hi - x.lo) / 2
    return middle, np.maximum(x.hi - middle, middle - x.lo)


class _Whitened:
    """A lower triangular X with XVXᵀ = I + E, and a proof that E's Frobenius norm is at most ω ≤ 1/100.

    Then V is positive definite, and V⁻¹ = Xᵀ(I + E)⁻¹X with the middle factor within 1.02ω of I. Leading blocks obey
    the same identity, so pivot k times X_kk² is within 2ω of 1. The moduli of E's eigenvalues sum to at most ω√d, so
    |log det(I + E)| ≤ 2ω√d.
    """

    is_positive_definite = True

    def __init__(self, V: Numbers, rung: InFloats) -> None:
        try:
            with np.errstate(all="ignore"):
                X = np.tril(np.linalg.inv(np.linalg.cholesky(nearest_floats(V))))
        except np.linalg.LinAlgError:
            raise CannotTellError from None
        self._rung, self._X = rung, rung.lift(X)
        E = abs(rung.product(rung.product(self._X, rung.lift(V)), rung.lift(X.T)) - np.eye(len(V))).hi
        self._omega = SAFETY * float(np.linalg.norm(np.fmin(E, 1))) + 2.0**-500
        if self._omega > 0.01:
            raise CannotTellError

    def _times_nearly_one(self, x: Interval) -> Interval:
        return x * Interval.around(np.ones(1), 2 * self._omega)

    @cached_property
    def _log_det(self) -> Vector:
        with precision(_BALLS.bits):
            product = math.prod(map(arb, abs(self._X.lo.diagonal()).tolist()))
            ball = arb(0, 2 * self._omega * math.sqrt(len(self._X.lo))) - 2 * arb(product).log()
        return Vector(np.full((1, 1), ball, object), _BALLS)

    @property
    def log_det(self) -> Num:
        return self._log_det.bounds()

    @property
    def det(self) -> Num:
        with precision(_BALLS.bits):
            return Vector(elementwise(arb.exp, self._log_det.values), _BALLS).bounds()

    @property
    def pivots(self) -> Num:
        diagonal = abs(Interval.lift(self._X.lo.diagonal()[:, None]))
        return self._times_nearly_one(Interval.lift(1) / (diagonal * diagonal))

    def variance(self, action: Num) -> Num:
        """aᵀV⁻¹a"""
        image = abs(self._rung.product(self._X, action))
        return self._times_nearly_one((image * image).total())
