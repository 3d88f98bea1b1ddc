"""Quantities that run over rounds 1..t, and so reach back past the block at hand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from linucb_check.arithmetic.comparison import Flags, Num
from linucb_check.replay.scene import Scene

if TYPE_CHECKING:
    from linucb_check.checks.quantities import Quantities


class History(Protocol):
    def running(self, quantity: "Running", q: "Quantities") -> Num: ...

    def accepted(self, check: str, scene: Scene) -> tuple[Flags, Flags] | None:
        """The rounds of a block in which a check was accepted, and those in which it failed. None: all accepted."""


@dataclass(frozen=True, eq=False)
class Running:
    """The sum, or the maximum, of a term over rounds 1..t."""

    term: Callable[["Quantities"], Num]
    maximum: bool = False

    def continued(self, before: Num | None, terms: Num) -> Num:
        within = terms.running_max() if self.maximum else terms.running_sum()
        return within if before is None else within.maximum(before) if self.maximum else within + before

    def __get__(self, q: "Quantities", owner: type) -> Num:
        return self if q is None else q.history.running(self, q)
