"""FloatArray that count the operations done on them."""

import math
import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

Counts = Counter[str]  # by kind of operation


def _counted(kind: str, function: Callable[[float, float], Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Counted", other: "Counted | float") -> Any:
        if not isinstance(other, Counted | int | float):
            return NotImplemented  # an array, which comes back entry by entry
        self.tally[kind] += 1
        value = other.value if isinstance(other, Counted) else other
        result = function(value, self.value) if reflected else function(self.value, value)
        return result if kind == "compare" else Counted(result, self.tally)

    return method


class Counted:
    """There is no `__float__`, so arithmetic cannot leave the count unnoticed."""

    __slots__ = ("tally", "value")

    def __init__(self, value: float, tally: Counts) -> None:
        self.value, self.tally = value, tally

    __add__ = __radd__ = _counted("add", operator.add)
    __sub__ = _counted("add", operator.sub)
    __rsub__ = _counted("add", operator.sub, reflected=True)
    __mul__ = __rmul__ = _counted("multiply", operator.mul)
    __truediv__ = _counted("divide", operator.truediv)
    __rtruediv__ = _counted("divide", operator.truediv, reflected=True)
    __eq__ = _counted("compare", operator.eq)
    __gt__ = _counted("compare", operator.gt)
    __lt__ = _counted("compare", operator.lt)

    def sqrt(self) -> "Counted":
        self.tally["sqrt"] += 1
        return Counted(math.sqrt(self.value), self.tally)

    def log(self) -> "Counted":
        self.tally["log"] += 1
        return Counted(math.log(self.value), self.tally)
