"""Elimination on arrays of Python objects: rationals, mpmath floats, Arb balls, symbols or any other field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.errors import SingularMatrixError

Objects = NDArray[np.object_]


@dataclass(frozen=True)
class Scalars:
    """The entries need + − ×, also with the integers 0 and 1, and `1 / x`."""

    is_zero: Callable[[Any], bool] = lambda x: x == 0  # may raise CannotTellError
    panel: int = 1 << 30

    def settle(self, x: Objects) -> Objects:
        return x

    def reciprocal(self, x: Any) -> Any:
        return 1 / x

    def pivot_offset(self, column: Objects) -> int:
        for offset, entry in enumerate(column):
            if not self.is_zero(entry):
                return offset
        raise SingularMatrixError("the matrix is singular: elimination left a column with no nonzero entry")

    def copy_for_products(self, matrix: Objects) -> Objects:
        return matrix.copy()

    def product(self, left: Objects, right: Objects) -> Objects:
        return left @ right

    apply = product


def elementwise(function: Callable[..., Any], *arrays: Any) -> Objects:
    """`function` on each entry, as an object array of the same shape."""
    with np.errstate(all="ignore"):  # numpy would report flags that the function's own C code left behind
        result = np.frompyfunc(function, len(arrays), 1)(*arrays)
    return np.asarray(result, dtype=object)
