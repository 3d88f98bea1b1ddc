"""Eliminations of a stretch's last state that take nothing from its border, and against which it is held."""

import numpy as np

from linucb_check.arithmetic import triangular
from linucb_check.arithmetic.bordered import Stretches
from linucb_check.arithmetic.comparison import middle
from linucb_check.arithmetic.elimination import gauss_jordan
from linucb_check.arithmetic.floats import FloatArray, Floats
from linucb_check.arithmetic.pairs import Pair
from linucb_check.arithmetic.preconditioner import diagonals
from linucb_check.trace.batch import Indices

_SENSITIVE = 1e8  # a condition number at which plain floats would disagree through their own rounding


def _matrices(stretches: Stretches, which: Indices, grams: FloatArray | Pair) -> tuple[FloatArray, FloatArray | None]:
    """Return those stretches' last V, and None; or, if V is too ill-conditioned, R·V·Rᵀ and the factors R."""
    factor = stretches.preconditioner
    if not isinstance(grams, Pair):
        return grams[:, :-1, :-1], None
    if not (stretches.conditioning[which] > _SENSITIVE).any():
        return grams.hi[:, :-1, :-1], None
    return factor.transformed(grams[:, :-1, :-1], which)[0], factor.R[which] * factor.scale[which, None]


def fresh_log_dets(stretches: Stretches, which: Indices, grams: FloatArray | Pair) -> FloatArray:
    """Return log det V of those stretches' last Gram matrices, by a Cholesky factorisation from the other corner."""
    V, R = _matrices(stretches, which, grams)
    found = 2 * np.log(diagonals(triangular.cholesky(V[:, ::-1, ::-1]))).sum(axis=1)
    return found if R is None else found - 2 * np.log(diagonals(R)).sum(axis=1)


def against_gauss_jordan(
    stretches: Stretches, k: int, position: int, gram: FloatArray | Pair, log_det: float
) -> tuple[float, float]:
    """Return how far a state's W and θ̂, and its `log_det`, are from those of a full Gauss–Jordan, relatively.

    `gram` is the state's Gram matrix, as a stack of one. A pivot that is not positive gives NaN.
    """
    (V,), factors = _matrices(stretches, np.array([k]), gram)
    elimination, b = gauss_jordan(V[..., None], Floats()), (gram.hi if isinstance(gram, Pair) else gram)[0, :-1, -1]
    W, by_pivots = elimination.inverse[..., 0], np.log(elimination.pivots).sum()
    if factors is None:
        theta = W @ b
    else:
        R = factors[0]
        W, theta, by_pivots = R.T @ W @ R, R.T @ (W @ (R @ b)), by_pivots - 2 * np.log(R.diagonal()).sum()
    at, roots = np.array([position]), np.sqrt(W.diagonal())
    of_W = abs(stretches.rough_inverses(k, at)[0][0] - W) / np.outer(roots, roots)
    of_theta = abs(middle(stretches.thetas(np.array([k]), at))[0] - theta) / roots / (stretches.x[k, position] or 1)
    return float(np.maximum(of_W.max(), of_theta.max())), float(abs(by_pivots - log_det))
