"""Deciding whether a given matrix is positive definite: by a certificate where one serves, else exactly."""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.certificate import Certificate, Measurements, by_elimination, form
from linucb_check.arithmetic.elimination import symmetric_pivots
from linucb_check.arithmetic.floats import Floats, gamma, in_range, nearest_floats
from linucb_check.arithmetic.pairs import Pairs
from linucb_check.arithmetic.preconditioner import Preconditioner
from linucb_check.arithmetic.scalars import Scalars, elementwise


@np.errstate(all="ignore")
def inverse_form_bound(matrix: NDArray[Any], vector: NDArray[Any]) -> Fraction | None:
    """For the symmetric part V of the matrix: a close upper bound on bᵀV⁻¹b, or None unless V is definite."""
    if (bound := _by_preconditioner(matrix, vector)) is not None:
        return bound
    if _is_refuted(matrix):
        return None
    bound = _in_pairs(matrix, vector)
    return _exact(matrix, vector) if bound is None else bound


def _by_preconditioner(matrix: NDArray[Any], vector: NDArray[Any]) -> Fraction | None:
    """If R·V·Rᵀ is within 1% of I then V is definite, and bᵀV⁻¹b is within about 1% of ‖R·b‖²."""
    rough = nearest_floats(matrix)
    roots = np.sqrt(rough.diagonal())
    # Until V is known to be definite, its entries may be larger than its diagonal allows.
    largest = max(1, (abs(rough) / np.outer(roots, roots)).max())
    if not (largest <= 1.01 and in_range(roots[:, None]).all() and in_range(vector[None]).all()):
        return None
    factor = Preconditioner(((rough + rough.T) / 2)[None], np.array([gamma(4, Floats.unit)]))
    image, error = factor.times(nearest_floats(vector)[None, None])
    bound = (np.linalg.norm(image) + error.item()) ** 2
    return Fraction(bound) * Fraction(33, 32) if factor.omega.item() <= 0.01 and np.isfinite(bound) else None


def _in_pairs(matrix: NDArray[Any], vector: NDArray[Any]) -> Fraction | None:
    arithmetic = Pairs()
    padded = np.zeros((len(matrix) + 1, len(matrix) + 1, 1), matrix.dtype)
    padded[:-1, :-1, 0] = matrix
    gram = arithmetic.symmetrise(arithmetic.lift(padded))
    proposal, rough = by_elimination(arithmetic, gram), nearest_floats(matrix)
    roots = np.sqrt(rough.diagonal())
    eta = gamma(4, arithmetic.unit) * max(1, (abs(rough) / np.outer(roots, roots)).max())
    proof = Certificate(arithmetic, Measurements.of(arithmetic, gram, proposal, proposal.inverse), eta)
    if not (proof.certified.all() and in_range(vector[None]).all()):
        return None
    found = arithmetic.approximate(form(arithmetic, proposal.inverse, arithmetic.lift(vector[:, None])))
    return Fraction(found.item()) * Fraction(33, 32)  # (u) puts the true form within 1% of it


def _is_refuted(matrix: NDArray[Any]) -> bool:
    """Whether the direction of the least eigenvalue, as floats find it, shows exactly that it is not definite."""
    rough = nearest_floats(matrix)
    if (matrix.diagonal() <= 0).any():
        return True
    scale = rough.diagonal() ** -0.5
    if not np.isfinite(balanced := (rough + rough.T) * np.outer(scale, scale)).all() or not scale.all():
        return False
    x = elementwise(_rational, np.linalg.eigh(balanced)[1][:, 0] * scale)
    return bool(x @ elementwise(_rational, matrix) @ x <= 0)


def _rational(number: Any) -> Any:
    from flint import fmpq

    return fmpq(*number.as_integer_ratio())


def _exact(matrix: NDArray[Any], vector: NDArray[Any]) -> Fraction | None:
    """The last pivot of [[V, b], [bᵀ, 0]] is −bᵀV⁻¹b."""
    half = np.full((len(matrix) + 1,) * 2, _rational(0))
    half[:-1, :-1], half[:-1, -1] = elementwise(_rational, matrix) / 2, elementwise(_rational, vector)
    try:
        *pivots, last = symmetric_pivots(half + half.T, Scalars())
    except ZeroDivisionError:
        return None
    return Fraction(-int(last.p), int(last.q)) if all(pivot > 0 for pivot in pivots) else None
