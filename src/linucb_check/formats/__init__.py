"""Readers and writers. Each reader is a `trace.source.Source`, and `opening` chooses among them."""

from linucb_check.formats.opening import Trace, read_trace

__all__ = ["Trace", "read_trace"]
