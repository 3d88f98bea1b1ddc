"""The identity lemmas, with the caller's result in the place of the elimination's. Each docstring is quoted."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, Num
from linucb_check.checks import lemmas
from linucb_check.testing.steps.given import Given


def _near(value: Num, true: Num, size: Num, share: Any) -> Comparison:
    return (abs(value - true) <= size * share).between(value, true, size, None)


def _run(lemma: Any, q: Given, share: Any = None, **eliminated: Any) -> Comparison:
    def mismatch(value: Num, true: Num) -> Comparison:
        return _near(value, true, abs(true), q.tolerance if share is None else share)

    return lemma(SimpleNamespace(mismatch=mismatch, **eliminated))


def pivots(q: Given) -> Comparison:
    """det V ≠ 0, so that no pivot is missing,"""
    return _run(lemmas.pivots, q, missing_pivots=(abs(q.matrix.det) <= 0).negated())


def own_pivots(q: Given) -> Comparison:
    """the given and the true pivots"""
    value, true = q["pivots"], q.matrix.pivots
    return _near(value, true, abs(true), q.tolerance)


def inverse(q: Given) -> Comparison:
    """W·V and I"""
    product, identity = q.rung.product(q["W"], q["V"]), q.lift(np.eye(q.d))
    wear, rule = q.values.wear, q.values.rule
    units = q.lift(q.values.units())
    share = q.lift(rule.share(0 if wear is None else wear.residual))
    return _run(lemmas.inverse, q, inverse_residual=_near(product, identity, units, share))


def determinant(q: Given) -> Comparison:
    """det and the true det V"""
    return _run(lemmas.determinant, q, pivot_product=q["det"], det=q.matrix.det)


def log_determinant(q: Given) -> Comparison:
    """logdet and the true log det V"""
    value, true = q["logdet"], q.gram.log_det
    return _near(value, true, abs(true).maximum(1) if q.values.rule.is_fixed else q.lift(1), q.tolerance)


def positive_determinant(q: Given) -> Comparison:
    """det_prev > 0"""
    return (q["det_prev"] <= 0).negated()


def det_ratio(q: Given) -> Comparison:
    """det and det_prev·(1 + u_t)"""
    share = None
    if (wear := q.values.wear) is not None:  # an update that rounding does not hide must show
        share = (q.u * q.tolerance + wear.step).maximum(q.u / 2).minimum(q.tolerance)
    return _run(lemmas.det_ratio, q, share, det=q["det"], det_before=q["det_prev"], u=q.u)
