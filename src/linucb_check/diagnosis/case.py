"""An audited run, and the evidence that is read from it when it is first needed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import middle
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.checks import registered
from linucb_check.diagnosis.evidence import MOST_PROBES, Excerpt, breadth, gather
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.judging import Judge
from linucb_check.diagnosis.pointwise import is_pointwise
from linucb_check.diagnosis.systems import MOST_STACKED
from linucb_check.diagnosis.variant import Variant
from linucb_check.enclose.ladder import ladder_for
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.findings import CheckResult, Findings
from linucb_check.engine.passes import Observer, one_pass
from linucb_check.model.block import distinct_actions
from linucb_check.trace import Run

RADII = {"radius", "beta"}
LARGEST_STATE = 2**23  # entries in the matrices of all arms together, where they are stacked
UNREPLAYABLE = (ArithmeticError, np.linalg.LinAlgError)  # in float64


@dataclass(frozen=True, eq=False)
class Case:
    trace: Run
    findings: Findings
    rtol: float | None = None

    @property
    def checks(self) -> Mapping[str, CheckResult]:
        return self.findings.checks

    @cached_property
    def failures(self) -> dict[str, int]:
        """The first round of each violated check of a choice or a logged value."""
        of_code = (check for check in self.checks.values() if check.id == "choice" or check.id.startswith("logged_"))
        return {check.id: check.first_round or 1 for check in of_code if check.verdict == "violated"}

    @property
    def has_small_radius(self) -> bool:
        """Whether the code's own radius is less than the theorem's."""
        return self.trace.settings.radius_rule == "logged" and self.checks["radius"].verdict == "violated"

    @property
    def is_too_large(self) -> bool:
        features = self.trace.features
        return self.trace.settings.lanes * features**2 > LARGEST_STATE * (4 if features > MOST_STACKED else 1)

    @property
    def was_too_large(self) -> bool:
        """Whether the model's size kept a fault from being tried, or left too few choices to try it on."""
        if self.is_too_large or "near" not in vars(self):
            return self.is_too_large
        few = breadth(self.trace.features, self.trace.settings.lanes) < min(self.findings.rounds, MOST_PROBES / 10)
        return self.near.judge.is_spent or (
            few and self.failures.keys() == {"choice"} and self.checks["choice"].rounds_failing > len(self.near.wrong)
        )

    @cached_property
    def near(self) -> Search:
        """The rounds around the first failure."""
        return self.read()

    @cached_property
    def far(self) -> Search:
        """Those, and a sample of the rest of the run."""
        near = self.near
        is_whole = near.judge.excerpt.rounds[near.probes.rows[-1]] == self.findings.rounds
        return near if is_whole else self.read(far=self.findings.rounds, near=near.judge.excerpt)

    @cached_property
    def of_radius(self) -> Search:
        """The logged radius, beside the theorem's."""
        search = self._read(self.checks["radius"].first_round or 1)
        return Search(search.judge, search.probes.only(RADII), replace(search.base, rule="theorem"))

    def read(self, **how: Any) -> Search:
        search = self._read(min(self.failures.values(), default=1), **how)
        if self.trace.settings.radius_rule != "logged":
            return search
        return replace(search, probes=search.probes.only(search.probes.logged.keys() - RADII))

    def _read(self, failure: int, **how: Any) -> Search:
        excerpt, probes = gather(self.trace, failure, **how)
        declared = replace(Variant.declared(self.trace.settings), constant_column=_constant_column(excerpt))
        if (formula := self.trace.settings.formula) is not None and not is_pointwise(formula):
            excerpt, declared = replace(excerpt, radius=self._true_radii(excerpt)), replace(declared, rule="logged")
        return Search(Judge(excerpt, self.rtol, self.trace.settings.printed_digits), probes, declared)

    def _true_radii(self, excerpt: Excerpt) -> FloatArray:
        """A formula that looks far back keeps the audit's values, whatever a variant does to the state."""
        parts = []

        def keep(done: BlockAudit) -> None:
            parts.append(np.broadcast_to(middle(done.q.held_radius), done.block.size))

        self.audited(self.trace.head(int(excerpt.rounds[-1])), keep)
        return np.concatenate(parts)[excerpt.start :]

    def audited(self, trace: Run, *observers: Observer) -> Findings:
        checks = registered(trace.settings, {})
        return one_pass(
            trace, ladder_for("auto", None), checks, rtol=self.rtol, ties="any", jobs=1, observers=observers
        )


def _constant_column(excerpt: Excerpt) -> int | None:
    first = excerpt.actions[0, 0]
    constant = np.flatnonzero((distinct_actions(excerpt.actions) == first).all(axis=(0, 1)) & (first != 0))
    return int(constant[-1]) if len(constant) else None
