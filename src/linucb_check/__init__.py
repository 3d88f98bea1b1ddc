"""Check LinUCB runs, and every step of their regret proof, in verified arithmetic."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `--help` and the pytest plugin do not pay for numpy.
_HOMES = {
    "CannotTellError": "errors",
    "InputError": "errors",
    "SingularMatrixError": "errors",
    "Trace": "trace",
    "read_trace": "trace",
    "audit": "auditing",
    "Report": "report",
    "gauss_jordan": "inversion",
    "simulate": "simulation",
    "Recorder": "recorder",
    "coverage": "sweeps",
    "audit_many": "sweeps",
    "count_operations": "cost",
}
_SUBMODULES = ("testing", "adapters")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
