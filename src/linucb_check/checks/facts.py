"""All that the checks know of a block before any elimination: the same in every arithmetic."""

from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from linucb_check.allowance.ageing import Ageing
from linucb_check.allowance.rule import Tolerance
from linucb_check.allowance.steps import Steps
from linucb_check.model.block import Block
from linucb_check.model.isotropy import Isotropy
from linucb_check.trace.batch import Flags, Numbers

if TYPE_CHECKING:
    from linucb_check.enclose.compact import Geometry


class Facts:
    def __init__(self, block: Block, previous: "Facts | None", rtol: float | None, ties: str) -> None:
        self.block, self.batch, self.settings, self.ties = block, block.batch, block.settings, ties
        dtype, printed = self.settings.dtype, self.settings.printed_digits is not None
        self.tolerance = Tolerance.of(dtype, rtol, printed=printed)
        self.root_tolerance = Tolerance.of(dtype, rtol, irrational=True)
        self.ageing: Ageing = Ageing(block, None if previous is None else previous.ageing)
        self.steps: dict[str, Steps] = {
            name: Steps(
                name, block, self.ageing, self.tolerance.floor, None if previous is None else previous.steps[name]
            )
            for name in ("V", "b")
            if not self.tolerance.is_fixed
        }
        self.isotropy: Isotropy = Isotropy(block, None if previous is None else previous.isotropy)
        # The rounds up to which every offer is known, so that the regret can be summed.
        self.offered_so_far: Flags = np.logical_and.accumulate(self.batch.offered)
        if previous is None:
            star = () if block.theta_star is None else block.theta_star.flat
            self.star_squared: Fraction = sum((Fraction(x) ** 2 for x in star), Fraction(0))
        else:
            self.star_squared = previous.star_squared
            self.offered_so_far &= previous.offered_so_far[-1]
        if self.settings.radius_rule == "logged":
            self._read_radii(previous)

    def _read_radii(self, previous: "Facts | None") -> None:
        """Entry j is for the round before round j of the block: a radius, or its square where `is_beta`."""
        radius, beta = (self.batch.logged.get(name) for name in ("radius", "beta"))
        is_beta = np.ones(self.block.size, bool) if radius is None else ~radius.present
        values = np.where(is_beta, 0.0 if beta is None else beta.values, 0.0 if radius is None else radius.values)
        before = (values[:1], is_beta[:1]) if previous is None else (previous.radii[-1:], previous.is_beta[-1:])
        self.radii: Numbers = np.concatenate([before[0], values])
        self.is_beta: Flags = np.concatenate([before[1], is_beta])

    @cached_property
    def has_set(self) -> Flags:
        sets = self.batch.sets
        return np.zeros(self.block.size, bool) if sets is None else np.array([s is not None for s in sets])

    @cached_property
    def geometry(self) -> "Geometry":
        from linucb_check.enclose.compact import Geometry

        return Geometry(self.block)

    @cached_property
    def curved(self) -> Flags | None:
        """The rounds over a ball or ellipsoid, or None if there is none."""
        return self.geometry.curved if self.has_set.any() and self.geometry.curved.any() else None

    @cached_property
    def played_zero(self) -> Flags:
        return ~(self.block.rows[:, :-1] != 0).any(axis=1)[self.block.after]
