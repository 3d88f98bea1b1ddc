"""Lower triangular float matrices, stacked on the first axis. Their products leave out most of the zeros."""

import numpy as np

from linucb_check.arithmetic.floats import FloatArray

_PANEL = 64
_SMALL = 16


def times_transpose(rows: FloatArray, lower: FloatArray) -> FloatArray:
    """rows·lowerᵀ. Each entry is still one sum of products."""
    d = lower.shape[-1]
    if d <= _PANEL:
        return rows @ lower.mT
    found, step = np.empty(rows.shape), -(-d // -(-d // _PANEL))
    for first in range(0, d, step):
        stop = first + step
        np.matmul(rows[..., :stop], lower[..., first:stop, :stop].mT, out=found[..., first:stop])
    return found


def inverse(lower: FloatArray) -> FloatArray:
    """Roughly, and exactly triangular."""
    d, found = lower.shape[-1], np.zeros(lower.shape)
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
    """Roughly. All NaN if one of them is not positive definite in floats."""
    try:
        return np.asarray(np.linalg.cholesky(matrices), float)
    except np.linalg.LinAlgError:
        return np.full(matrices.shape, np.nan)
