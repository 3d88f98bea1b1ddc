"""A validated run: its settings and its rounds, from whichever source."""

from linucb_check.trace.run import Run

__all__ = ["Run"]
