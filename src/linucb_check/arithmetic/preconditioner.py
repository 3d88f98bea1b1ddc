"""An approximate inverse Cholesky factor R of a matrix V, with a proved bound on how far R·V·Rᵀ is from I.

Nothing that the factorisation returns is trusted. proofs/rounding.md derives each bound, under the name that it has
here. Arrays are stacks, with the matrix on their first axis.
"""

from functools import partial
from typing import Any

import numpy as np

from linucb_check.arithmetic import triangular
from linucb_check.arithmetic.floats import SAFETY, FloatArray, Floats
from linucb_check.arithmetic.floats import gamma as gamma_of
from linucb_check.arithmetic.pairs import Pair
from linucb_check.arithmetic.split_product import split_error, split_product

gamma = partial(gamma_of, unit=Floats.unit)
_NEGLIGIBLE = 1e-12  # a residual or a rounding that is not worth a further product


def norms(stack: FloatArray) -> FloatArray:
    """Return the Frobenius norm of each matrix, which is at least its spectral norm."""
    flat = stack.reshape(len(stack), -1)
    return np.sqrt(np.vecdot(flat, flat))


def diagonals(stack: FloatArray) -> FloatArray:
    return np.einsum("sii->si", stack)


def apply(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return (matrices @ vectors[..., None])[..., 0]


class Preconditioner:
    """The factor is `R`·diag(`scale`), where the scale is the powers of two that bring V's diagonal near 1.

    `omega` bounds the spectral norm of E = R·V·Rᵀ − I, `frobenius_error` its Frobenius norm and `trace_error` its
    trace. A product `times(a)` is within `rounding`·`norm`·‖scale·a‖ of the true one.
    """

    def __init__(self, V: FloatArray | Pair, eta: FloatArray, splits: int = 0, is_sharp: bool = False) -> None:
        """Each entry of V is within `eta` of its size (G). Given pairs, it splits its products so many times.

        If it `is_sharp`, it spends further products on errors that would matter beside float64's tolerance.
        """
        self._splits, negligible = splits, _NEGLIGIBLE * (1 if is_sharp else 1000)
        rough = V.hi if isinstance(V, Pair) else V
        d, self.roots = rough.shape[-1], np.sqrt(diagonals(rough))
        self.scale = np.ldexp(1.0, -np.frexp(self.roots * 0.5**0.5)[1])
        if isinstance(V, Pair):
            # The shift lets Cholesky finish where V is singular in floats. The refinement takes it out again.
            shifted = rough.copy()
            diagonals(shifted)[:] *= 1 + gamma(4 * d) * (splits > 1)
            self.R = triangular.inverse_factor(shifted) / self.scale[:, None]
            near_identity, size = self.transformed(V)
            if (norms(near_identity - np.eye(d)) > negligible).any():  # one step of refinement
                self.R = triangular.times(triangular.inverse_factor(near_identity), self.R)
                near_identity, size = self.transformed(V)
        else:
            R = triangular.inverse_factor(rough)
            near_identity = triangular.times(R, triangular.times_transpose(V, R), overwrite=True)
            self.R = np.divide(R, self.scale[:, None], out=R)
        diagonals(near_identity)[:] -= 1
        sizes, ones, frobenius = abs(self.R), np.ones_like(self.roots), norms(self.R)
        column_sums = apply(sizes.mT, ones)
        self.amplification = norms(apply(sizes, self.roots * self.scale))  # ‖|R|s‖
        if isinstance(V, Pair):
            unseen = 2 * split_error(d, splits) * frobenius**2 * size + gamma(2) * d**0.5
            in_frobenius, in_trace = unseen, unseen * d**0.5
        else:
            row_sums = apply(sizes, self.scale * apply(abs(V), self.scale * column_sums))
            unseen = gamma(2 * d + 2) * row_sums.max(axis=1)
            in_frobenius = in_trace = gamma(2 * d + 2) * self.amplification**2
        of_gram = eta * self.amplification**2
        self.omega, self.frobenius_error = SAFETY * (norms(near_identity) + of_gram + [unseen, in_frobenius])
        self.trace_error = SAFETY * (abs(diagonals(near_identity)).sum(axis=1) + of_gram + in_trace)
        self.norm = np.minimum(frobenius, np.sqrt(apply(sizes, ones).max(axis=1) * column_sums.max(axis=1)))  # of |R|
        is_needed = (is_sharp and splits > 1) or gamma(d) * self.norm.max() > 5 * negligible
        self.splits_images = isinstance(V, Pair) and bool(is_needed)
        self.rounding = _rounding(d, self.splits_images)

    def transformed(self, V: Pair, which: Any = slice(None)) -> tuple[FloatArray, FloatArray]:
        """Return R·V·Rᵀ for those of the factors, and the norm of each scaled V."""
        R, units = self.R[which], self.scale[which, :, None] * self.scale[which, None]
        scaled = Pair(V.hi * units, V.lo * units)
        half = split_product(scaled, R, self._splits, triangular.times_transpose)
        found = split_product(Pair(half.hi.mT.copy(), half.lo.mT.copy()), R, self._splits, triangular.times_transpose)
        return found.hi, norms(scaled.hi)

    def times(self, rows: FloatArray, splits: bool = False) -> tuple[FloatArray, FloatArray]:
        """Return the images of the rows (matrices, n, d), and the bound on the error of each."""
        splits = splits or self.splits_images
        images, lengths = preconditioned(rows, self.R, self.scale[:, None], splits)
        return images, (_rounding(rows.shape[-1], splits) * self.norm)[:, None] * np.sqrt(lengths)

    @property
    def diagonal(self) -> FloatArray:
        """The diagonal of the whole factor, whose product is about 1/√det V."""
        return diagonals(self.R) * self.scale


def _rounding(d: int, splits: bool) -> float:
    return SAFETY * (gamma(6) + d**0.5 * split_error(d) if splits else gamma(d + 5))


def preconditioned(rows: FloatArray, R: Any, scale: Any, splits: bool) -> tuple[Any, Any]:
    """Return (scale·rows)·Rᵀ in the dtype of R, and the squared length of each scaled row."""
    if R.dtype == rows.dtype:
        scaled = np.multiply(rows, scale, order="C")
    else:
        scaled = rows.astype(R.dtype, order="C")
        scaled *= scale
    flat, lengths = scaled.reshape(*R.shape[:-2], -1, R.shape[-1]), np.vecdot(scaled, scaled)
    if splits:
        return split_product(flat, R, 1, triangular.times_transpose).hi.reshape(rows.shape), lengths
    return triangular.times_transpose(flat, R, overwrite=True).reshape(rows.shape), lengths
