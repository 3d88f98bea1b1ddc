"""A reference LinUCB on a seeded linear bandit."""

from linucb_check.simulation.environments import Environment
from linucb_check.simulation.scenario import simulate
from linucb_check.simulation.selectors import Belief, best_action

__all__ = ["Belief", "Environment", "best_action", "simulate"]
