"""Quantities that run over rounds 1..t, and so reach back past the block at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from linucb_check.arithmetic.comparison import Flags, Num
from linucb_check.checks.facts import Facts


@dataclass(frozen=True, eq=False)
class Running:
    """The sum, or the maximum, of a term over rounds 1..t. It is an attribute of `Quantities`, and its term too."""

    term: Callable[[Any], Num]
    maximum: bool = False

    def continued(self, before: Num | None, terms: Num) -> Num:
        within = terms.running_max() if self.maximum else terms.running_sum()
        return within if before is None else within.maximum(before) if self.maximum else within + before

    def __get__(self, q: Any, owner: type) -> Any:
        return self if q is None else q.history.running(self, q)


class History(Protocol):
    def running(self, quantity: Running, q: Any) -> Num: ...

    def accepted(self, check: str, facts: Facts) -> tuple[Flags, Flags] | None:
        """The rounds of a block in which a check was accepted, and those in which it failed. None: all accepted."""
