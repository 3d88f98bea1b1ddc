"""The chain of bounds from the real regret to the theorem's, and what each step of the proof loses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linucb_check.report.envelope import Spans


@dataclass(frozen=True)
class Link:
    name: str
    formula: str
    step: str  # of the proof, that leads here from the link before
    values: Any  # at the end of each span


@dataclass(frozen=True)
class Loss:
    link: Link
    value: float  # after the last round
    factor: float | None  # over the link before, unless there is none or that is 0


def chain(spans: Spans) -> list[Link]:
    """The links that the trace can give."""
    t, known = spans.last_round, spans.high
    links = []
    with np.errstate(all="ignore"):
        if "regret" in known:
            links.append(Link("regret", "R_t", "What the run really lost", known["regret"]))
        if "squared_regret" in known:
            values = np.sqrt(t * known["squared_regret"])
            links.append(Link("√(t·Σr²)", "√(t·Σr²)", "Cauchy–Schwarz: as if all rounds lost alike", values))
        if "regret_bound" in known:
            values = known["total_slack"] + 2 * known["top_radius"] * np.sqrt(t * known["potential"])
            links += [
                Link("by widths", "S_t + 2√(tB_t·Σmin{1, u})", "Optimism: each regret by twice its bonus", values),
                Link(
                    "regret bound",
                    "S_t + √(8tB_t·log(D_t/D_0))",
                    "Potential: the widths by the determinant",
                    known["regret_bound"],
                ),
                Link(
                    "final bound",
                    "S_t + √(8dtB_t·log(1 + tL²/(dλ)))",
                    "Trace: the determinant by its worst case",
                    known["final_bound"],
                ),
            ]
    return links


def losses(spans: Spans) -> list[Loss]:
    found: list[Loss] = []
    for link in chain(spans):
        if np.isfinite(value := float(link.values[-1])):
            found.append(Loss(link, value, value / found[-1].value if found and found[-1].value else None))
    return found
