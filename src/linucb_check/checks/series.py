"""The quantities that a report shows, by name: for its values, its plots and its table of rounds."""

from collections.abc import Callable
from dataclasses import dataclass

from linucb_check.arithmetic.comparison import Num
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import DELTA, EVERY_OFFER, NO_FORGETTING, NO_SLATES, OFFER, PROMPT, RADIUS, STAR, Need


@dataclass(frozen=True)
class Series:
    read: Callable[[Quantities], Num]
    needs: tuple[Need, ...] = ()


_SUMMED = (RADIUS, EVERY_OFFER)
SERIES = {
    "width": Series(lambda q: q.width),
    "log_det_ratio": Series(lambda q: q.log_ratio),
    "potential": Series(lambda q: q.potential, (NO_FORGETTING,)),
    "trace_bound": Series(lambda q: q.trace_bound, (NO_FORGETTING,)),
    "rho": Series(lambda q: q.rho, (DELTA,)),
    "radius": Series(lambda q: q.radius, (RADIUS,)),
    "top_radius": Series(lambda q: q.top_radius, (RADIUS,)),
    "double_bonus": Series(lambda q: q.double_bonus, (RADIUS,)),
    "played_score": Series(lambda q: q.played_score, (RADIUS,)),
    "shortfall": Series(lambda q: q.shortfall, (RADIUS, OFFER)),
    "slack": Series(lambda q: q.slack, (RADIUS, OFFER)),
    "estimate_error": Series(lambda q: q.error, (STAR,)),
    "round_regret": Series(lambda q: q.regret, (STAR, OFFER)),
    "regret": Series(lambda q: q.total_regret, (STAR, EVERY_OFFER)),
    "squared_regret": Series(lambda q: q.total_squared_regret, (STAR, *_SUMMED, NO_SLATES)),
    "total_slack": Series(lambda q: q.total_slack, _SUMMED),
    "regret_certificate": Series(lambda q: q.regret_certificate, _SUMMED),
    "regret_bound": Series(lambda q: q.regret_bound, (*_SUMMED, PROMPT)),
    "final_bound": Series(lambda q: q.final_bound, (*_SUMMED, PROMPT)),
}
