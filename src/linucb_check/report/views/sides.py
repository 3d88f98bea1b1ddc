"""The two sides of a claim as it is stated."""

from linucb_check.arithmetic.comparison import Comparison
from linucb_check.checks import Check
from linucb_check.checks.quantities import Quantities


def as_stated(check: Check, comparison: Comparison, q: Quantities) -> Comparison:
    """Under the theorem's rule `radius` holds by construction, and then compares nothing."""
    if check.id == "radius" and q.settings.radius_rule == "theorem":
        return q.held_rho <= q.held_radius
    return comparison
