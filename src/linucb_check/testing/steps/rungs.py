"""Linear algebra on a caller's matrix, on each rung that an assertion tries: floats, Arb balls, exact numbers."""

import math
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.arithmetic.balls import precision
from linucb_check.arithmetic.certificate import Certificate, Measurements, Proposal
from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.elimination import symmetric_pivots
from linucb_check.arithmetic.floats import Floats, gamma, in_range, nearest_floats
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.reals import Real
from linucb_check.arithmetic.scalars import Scalars, elementwise
from linucb_check.arithmetic.vector import BallField, Field, Vector
from linucb_check.enclose.inversion import gauss_jordan
from linucb_check.enclose.stepping import entries, rational_matrix
from linucb_check.errors import CannotTellError
from linucb_check.testing.steps.arguments import as_real, root
from linucb_check.trace.batch import Numbers


class ExactField(Field):
    sqrt = staticmethod(root)


def lifted(value: Any, field: Field | None) -> Num:
    """With no field, as float intervals."""
    if field is None:
        is_irrational = isinstance(value, np.ndarray) and value.dtype == object and Real in set(map(type, value.flat))
        return lifted(value, BallField(128)).bounds() if is_irrational else Interval.lift(value)
    with precision(field.bits):
        return Vector(elementwise(lambda x: field.adopt(as_real(x)), np.asarray(value, dtype=object)), field)


class FlintMatrix:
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

    def log_det(self, over: Fraction) -> Num:
        return (self.det / over).log()

    @property
    def pivots(self) -> Num:
        return self._field.lift([[pivot] for pivot in gauss_jordan(self._V).pivots])

    def variance(self, action: Numbers) -> Num:
        """aᵀV⁻¹a"""
        with precision(self._field.bits):
            W = self._matrix.inv() if self._field.exact else self._matrix.inv(nonstop=True)
        return (lifted(action, self._field) * (Vector(entries(W), self._field) @ lifted(action, self._field))).total()


class CertifiedMatrix:
    """LAPACK proposes, and the audit's certificate proves. What is not symmetric in V counts as its rounding."""

    is_positive_definite = True

    @np.errstate(all="ignore")
    def __init__(self, V: Numbers) -> None:
        floats, given = Floats(), nearest_floats(V)
        gram, roots = np.pad(floats.symmetrise(given), (0, 1))[..., None], np.sqrt(given.diagonal())
        try:
            self._Y = floats.symmetrise(np.linalg.inv(gram[:-1, :-1, 0]).astype(float, copy=False))
        except np.linalg.LinAlgError:
            raise CannotTellError from None
        proposal = Proposal(self._Y[..., None], gram[:-1, -1], roots[:, None])
        eta = gamma(4, floats.unit) + (abs(given - given.T) / np.outer(roots, roots)).max()
        self._proof = Certificate(floats, Measurements.of(floats, gram, proposal, proposal.inverse), eta)
        if not self._proof.certified.all():
            raise CannotTellError

    @property
    def det(self) -> Num:
        if abs(exponent := int(self._proof.exponent[0])) > 2000:
            raise CannotTellError
        return Interval.around(np.ones(1), self._proof.det_error) * self._proof.det * Fraction(2) ** exponent

    def log_det(self, over: Fraction) -> Num:
        return self._proof.log_det(over)

    @property
    def pivots(self) -> Num:
        spread = 2.2 * math.sqrt(len(self._Y)) * self._proof.omega
        return Interval.around(np.ones(1), spread) * self._proof.measured.other_pivots

    @np.errstate(all="ignore")
    def variance(self, action: Numbers) -> Num:
        if action.dtype != np.float64 or not in_range(action.T, (action * action).sum(axis=0)).all():
            raise CannotTellError
        width = self._proof.scores(np.zeros(1), (action.T @ (self._Y @ action))[0], 0)[1]
        return width * width
