"""A reference LinUCB on a seeded linear bandit."""

from linucb_check.experiments.simulation.environments import Environment
from linucb_check.experiments.simulation.selectors import Belief, best_action
from linucb_check.experiments.simulation.simulating import simulate

__all__ = ["Belief", "Environment", "best_action", "simulate"]
