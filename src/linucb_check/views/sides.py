"""The two sides of a claim as it is stated."""

from linucb_check.arithmetic.comparison import Comparison
from linucb_check.checks import Check
from linucb_check.checks.quantities import Quantities


def as_stated(check: Check, comparison: Comparison, q: Quantities) -> Comparison:
    """Two checks hold by construction under some rules, and then compare nothing."""
    rule = q.settings.radius_rule
    if check.id == "radius" and rule == "theorem":
        return q.held_rho <= q.held_radius
    if check.id == "beta_monotone" and rule == "fixed":
        return q.radius <= q.radius
    return comparison
