"""The identity lemmas, with the caller's result in the place of the elimination's. Each docstring is quoted."""

from fractions import Fraction

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, Num
from linucb_check.testing.steps.given import Given
from linucb_check.testing.steps.rungs import CertifiedMatrix


def _near(value: Num, true: Num, share: Num, size: Num | None = None) -> Comparison:
    size = abs(true) if size is None else size
    return (abs(value - true) <= size * share).between(value, true, size, None)


def pivots(q: Given) -> Comparison:
    """det V ≠ 0, so that no pivot is missing,"""
    return q.lift(0) <= 0 if isinstance(q.matrix, CertifiedMatrix) else (abs(q.matrix.det) <= 0).negated()


def own_pivots(q: Given) -> Comparison:
    """the given and the true pivots"""
    return _near(q["pivots"], q.matrix.pivots, q.tolerance)


def inverse(q: Given) -> Comparison:
    """W·V and I"""
    share = q.values.rule.share(0 if q.values.estimate is None else q.values.estimate.residual)
    return _near(q["W"] @ q["V"], q.lift(np.eye(q.d)), q.lift(share), q.lift(q.values.units()))


def determinant(q: Given) -> Comparison:
    """det and the true det V"""
    return _near(q["det"], q.matrix.det, q.tolerance)


def log_determinant(q: Given) -> Comparison:
    """logdet and the true log det V"""
    true = q.gram.log_det(Fraction(1))
    return _near(q["logdet"], true, q.tolerance, abs(true).maximum(1) if q.values.rule.is_fixed else q.lift(1))


def positive_determinant(q: Given) -> Comparison:
    """det_prev > 0"""
    return (q["det_prev"] <= 0).negated()


def det_ratio(q: Given) -> Comparison:
    """det and det_prev·(1 + u_t)"""
    share = q.tolerance
    if (estimate := q.values.estimate) is not None:  # an update that rounding does not hide must show
        share = (q.u * q.tolerance + estimate.step).maximum(q.u / 2).minimum(q.tolerance)
    return _near(q["det"], q["det_prev"] * (1 + q.u), share)
