"""Gauss–Jordan in mpmath at any number of digits. mpmath only computes: Arb measures how far off it is."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb, arb_mat

from linucb_check.arithmetic.balls import ceiling_float, precision, rational
from linucb_check.arithmetic.elimination import gauss_jordan
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.arithmetic.multiprecision import as_ball, rounded
from linucb_check.arithmetic.scalars import Scalars, elementwise
from linucb_check.arithmetic.vector import Vector
from linucb_check.enclose.identities import Eliminated
from linucb_check.enclose.one_by_one import OneByOne
from linucb_check.enclose.stepping import entries, rational_matrix
from linucb_check.errors import SingularMatrixError
from linucb_check.trace.batch import Indices


def solve_in_mpmath(V: Any, b: Any, digits: int) -> tuple[arb_mat, arb, arb_mat] | None:
    """W, the pivot product and θ̂ as mpmath finds them, in balls of radius 0. None if it finds no pivot."""
    try:
        found = gauss_jordan(rounded(entries(V), digits), Scalars())
    except SingularMatrixError:
        return None
    W, theta = (elementwise(as_ball, x).tolist() for x in (found.inverse, found.inverse @ rounded(entries(b), digits)))
    return arb_mat(W), as_ball(math.prod(found.pivots, start=found.sign)), arb_mat(theta)


def _residual(Y: arb_mat, V: arb_mat) -> float:
    """max_j Σ_i s_i·|I − YV|_ij / s_j for s = √diag V: a norm, so at least the spectral radius."""
    s = elementwise(arb.sqrt, entries(V).diagonal())
    residual = entries(Y * V) - np.eye(len(s), dtype=int).astype(object)
    return max(map(ceiling_float, s @ elementwise(abs, residual) / s))


def eliminate_in_mpmath(source: OneByOne, rounds: Indices, digits: int) -> Eliminated:
    """`source` holds balls."""
    block, field = source.block, source.field
    made, weights = block.made_by(rounds), block.leading.factors("weights")

    @lru_cache(maxsize=2 * block.lanes)
    def solved(state: int) -> tuple[arb_mat, arb, arb_mat] | None:
        return solve_in_mpmath(source.lanes.at(state, "V"), source.lanes.at(state, "b"), digits)

    def measure(state: int, earlier: int) -> tuple[Any, ...]:
        before, after = solved(earlier), solved(state)
        if before is None or after is None:
            return 1, math.inf, *[arb.nan()] * 4
        a = field.matrix(rational_matrix(block.rows[state, :-1, None]))
        W = source.state(earlier).W  # u is taken from Gauss–Jordan, widened to contain the true value
        u = (a.transpose() * before[0] * a)[0, 0].union((a.transpose() * W * a)[0, 0])
        return (
            0,
            _residual(after[0], source.state(state).V),
            after[1],
            source.state(state).det,
            source.state(earlier).det,
            u * rational(weights[state]) * (state - earlier),
        )

    def mismatch(x: Vector, y: Vector) -> FloatArray:
        return abs(x / y - 1).bounds().hi

    with precision(field.bits):
        missing, residual, *numbers = np.array(
            list(map(measure, made.states.tolist(), made.earlier.tolist())), dtype=object
        ).T
    pivot_product, det, det_before, u = (Vector(values, field) for values in numbers)
    return Eliminated(missing.astype(float), residual.astype(float), pivot_product, det, det_before, u, mismatch)
