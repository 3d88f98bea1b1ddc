"""Lower triangular float matrices, stacked on the first axis. Large ones repay the import of scipy."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np

from linucb_check.arithmetic.environment import SETTINGS_LOCK
from linucb_check.arithmetic.floats import FloatArray

_LARGE = 56
_SMALL = 16


@cache
def _libraries() -> tuple[Any, Any]:
    from scipy import linalg
    from threadpoolctl import ThreadpoolController

    return linalg, ThreadpoolController().select(user_api="blas")


@contextmanager
def scipy_linalg() -> Iterator[Any]:
    """On one thread. It brings a BLAS of its own, whose threads would fight numpy's for the cores."""
    linalg, pools = _libraries()
    with SETTINGS_LOCK:
        is_threaded = any(pool.num_threads > 1 for pool in pools.lib_controllers)
        with pools.limit(limits=1) if is_threaded else nullcontext():
            yield linalg


def times_transpose(rows: Any, lower: Any, overwrite: bool = False) -> Any:
    """rows·lowerᵀ, in float64 or float32. Each entry is one sum of products."""
    return rows @ lower.mT if lower.shape[-1] <= _LARGE else _by_blas(lower, rows, overwrite, trans_a=True)


def times(lower: FloatArray, columns: FloatArray, overwrite: bool = False) -> FloatArray:
    """lower·columns, likewise."""
    return lower @ columns if lower.shape[-1] <= _LARGE else _by_blas(lower, columns, overwrite, side=1)


def _by_blas(lower: Any, other: Any, overwrite: bool, **how: int) -> Any:
    """BLAS reads column by column, and so sees the transpose of each."""
    found = other if overwrite and other.flags.c_contiguous else np.array(other, order="C")
    with scipy_linalg() as linalg:
        multiply = linalg.blas.dtrmm if found.dtype == np.float64 else linalg.blas.strmm
        for index in np.ndindex(lower.shape[:-2]):
            multiply(1, lower[index].T, found[index].T, overwrite_b=True, **how)
    return found


def inverse(lower: FloatArray, overwrite: bool = False) -> FloatArray:
    """Roughly, and exactly triangular."""
    d = lower.shape[-1]
    if d > _LARGE:
        found = lower if overwrite else np.array(lower, order="C")
        with scipy_linalg() as linalg:
            for matrix in found:
                linalg.lapack.dtrtri(matrix.T, overwrite_c=True)
        return found
    found = np.zeros(lower.shape)
    if d <= _SMALL:
        for k in range(d):
            found[:, k, k] = 1 / lower[:, k, k]
            found[:, k, :k] = (lower[:, k, None, :k] @ found[:, :k, :k])[:, 0] * -found[:, k, k, None]
        return found
    head, tail = slice(d // 2), slice(d // 2, d)
    if d % 2:
        found[:, head, head], found[:, tail, tail] = inverse(lower[:, head, head]), inverse(lower[:, tail, tail])
    else:
        both = inverse(np.concatenate([lower[:, head, head], lower[:, tail, tail]]))
        found[:, head, head], found[:, tail, tail] = np.split(both, 2)
    found[:, tail, head] = -found[:, tail, tail] @ (lower[:, tail, head] @ found[:, head, head])
    return found


def cholesky(matrices: FloatArray) -> FloatArray:
    """Roughly, and exactly triangular. NaN for one that is not positive definite in floats, and perhaps for all."""
    if matrices.shape[-1] <= _LARGE:
        try:
            return np.asarray(np.linalg.cholesky(matrices), float)
        except np.linalg.LinAlgError:
            return np.full(matrices.shape, np.nan)
    found = np.array(matrices, order="C")
    with scipy_linalg() as linalg:
        for matrix in found:
            if linalg.lapack.dpotrf(matrix.T, overwrite_a=True)[1]:
                matrix[:] = np.nan
    return found


def inverse_factor(matrices: FloatArray, signs: FloatArray | None = None) -> FloatArray:
    """Return a lower triangular X with X·M·Xᵀ near I, or near diag(signs). LAPACK has the second only with pivoting."""
    if signs is None:
        return inverse(cholesky(matrices), overwrite=True)
    X = np.zeros(matrices.shape)
    for k in range(matrices.shape[-1]):
        column = (X[:, :k, :k] @ matrices[:, :k, k, None])[..., 0]
        signed = column * signs[:, :k]
        X[:, k, k] = diagonal = (signs[:, k] * (matrices[:, k, k] - np.vecdot(signed, column))) ** -0.5
        X[:, k, :k] = (signed[:, None] @ X[:, :k, :k])[:, 0] * -diagonal[:, None]
    return X
