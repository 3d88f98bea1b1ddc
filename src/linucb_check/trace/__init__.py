"""Traces: the model of a run, and its readers and writers."""

from linucb_check.trace.formats import read_trace
from linucb_check.trace.model import Trace

__all__ = ["Trace", "read_trace"]
