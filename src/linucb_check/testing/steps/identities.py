"""The identity lemmas, with the caller's result in the place of the elimination's. Each docstring is quoted."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, Num
from linucb_check.arithmetic.floats import nearest_floats
from linucb_check.checks import lemmas
from linucb_check.checks.implementation import matches, within
from linucb_check.testing.steps.given import Given


def _run(lemma: Any, q: Given, **eliminated: Any) -> Comparison:
    def mismatch(value: Num, true: Num) -> Comparison:
        return matches(value, true, q.tolerance)

    return lemma(SimpleNamespace(mismatch=mismatch, **eliminated))


def pivots(q: Given) -> Comparison:
    """det V ≠ 0, so that no pivot is missing,"""
    return _run(lemmas.pivots, q, missing_pivots=(abs(q.matrix.det) <= 0).negated())


def own_pivots(q: Given) -> Comparison:
    """the given and the true pivots"""
    value, true = q["pivots"], q.matrix.pivots
    return within(abs(value - true), q.tolerance * abs(true)).between(value, true)


def inverse(q: Given) -> Comparison:
    """W·V and I"""
    product, identity = q.rung.product(q["W"], q["V"]), q.lift(np.eye(q.d))
    # Entry (i, j) has the units of feature j over feature i.
    scale = np.sqrt(np.clip(abs(nearest_floats(q.values.numbers["V"].diagonal())), 0, 2.0**500))
    units = np.maximum(scale / scale[:, None], 1) if scale.min() > 2.0**-250 else 1.0
    residual = within(abs(product - identity), q.lift(q.values.tolerance * units))
    return _run(lemmas.inverse, q, inverse_residual=residual.between(product, identity))


def determinant(q: Given) -> Comparison:
    """det and the true det V"""
    return _run(lemmas.determinant, q, pivot_product=q["det"], det=q.matrix.det)


def log_determinant(q: Given) -> Comparison:
    """logdet and the true log det V"""
    value, true = q["logdet"], q.gram.log_det
    return within(abs(value - true), q.tolerance * abs(true).maximum(1)).between(value, true)


def positive_determinant(q: Given) -> Comparison:
    """det_prev > 0"""
    return (q["det_prev"] <= 0).negated()


def det_ratio(q: Given) -> Comparison:
    """det and det_prev·(1 + u_t)"""
    return _run(lemmas.det_ratio, q, det=q["det"], det_before=q["det_prev"], u=q.u)
