"""The operation count of LinUCB, measured."""

from linucb_check.experiments.cost.measure import Cost, count_operations

__all__ = ["Cost", "count_operations"]
