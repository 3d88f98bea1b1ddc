"""What the checks of choices and of logged scores share: each score's size, and the error that rounding explains."""

import numpy as np

from linucb_check.allowance.rule import Tolerance, known, score_size
from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.floats import FloatArray, as_num
from linucb_check.checks.quantities import Quantities
from linucb_check.trace.batch import Indices


def _states(q: Quantities) -> Indices:
    return q.block.states_before("held", q.rounds)


def sizes(q: Quantities) -> Num:
    ageing, states = q.facts.ageing, _states(q)
    rewards = q.lift(ageing.sizes.reward_norm[states]), q.lift(ageing.sizes.typical_reward[states])
    return q.on_offer(score_size(*q.held, q.held_radius, *rewards))


def are_sharp(q: Quantities, share: float) -> bool:
    """Whether rounding surely explains less than that share of any score's size. Sound float64 runs stop here."""
    widths, updates = q.held[1].bounds().hi, q.facts.ageing.sizes.total_weight[_states(q)]
    widths = widths.reshape(q.block.lanes, q.block.lane_width, -1).max(axis=1)
    return q.facts.ageing.scores_are_sharp(share, float(np.sqrt((widths * widths * updates).max())))


def rounding(q: Quantities, tolerance: Tolerance) -> Num | None:
    """None where it cannot matter."""
    if tolerance.is_fixed or are_sharp(q, tolerance.floor / 2):
        return None
    in_estimate, in_width = (q.lift(error[:, q.rounds]) for error in q.facts.ageing.score_errors)
    return q.on_offer(in_estimate + q.held_radius * in_width)


def rough_rounding_share(q: Quantities) -> FloatArray:
    """In each round, the largest of `rounding` over `sizes`, in plain floats."""
    ageing, states, radius = q.facts.ageing, _states(q), q.held_radius.bounds().hi
    estimate, width = (as_num(part.bounds().hi) for part in q.held)
    size = score_size(estimate, width, radius, ageing.sizes.reward_norm[states], ageing.sizes.typical_reward[states])
    in_estimate, in_width = (error[:, q.rounds] for error in ageing.score_errors)
    shares, rivals = np.asarray((in_estimate + radius * in_width) / size), q.block.offers.rivals
    return known(np.fmax.reduce(shares if rivals is None else shares * rivals[:, q.rounds]))
