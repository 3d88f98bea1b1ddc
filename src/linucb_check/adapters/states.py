"""An arm's state as a library keeps it: some of V, b, W and θ̂, or just λ while the dimension is unknown."""

from typing import Any

import numpy as np

from linucb_check.errors import InputError

State = dict[str, Any]


def prior(lam: float) -> State:
    return {"V": lam, "b": 0.0}


def _is_prior(state: State) -> bool:
    return "V" in state and not np.ndim(state["V"])


def in_full(state: State, d: int) -> State:
    return {"V": state["V"] * np.eye(d), "b": np.zeros(d)} if _is_prior(state) else state


def is_same(one: State, other: State | None) -> bool:
    return other is not None and one.keys() == other.keys() and all(np.array_equal(one[k], other[k]) for k in one)


def as_start(state: State, lam: float) -> State | None:
    """The V and b from which a run goes on, or None if they are λI and 0."""
    if _is_prior(state):
        return None if state["V"] == lam else state
    matrix = np.asarray(state["V" if "V" in state else "W"], float)
    if not (np.isfinite(matrix).all() and (np.linalg.eigvalsh(matrix) > 0).all()):
        raise InputError("the model's matrix is not positive definite, so no run of LinUCB can start from it.")
    V = matrix if "V" in state else np.linalg.inv(matrix)
    b = np.asarray(state["b"], float) if "b" in state else V @ state["theta"]
    return None if np.array_equal(V, lam * np.eye(len(V))) and not b.any() else {"V": (V + V.T) / 2, "b": b}


def from_upper(triangle: Any) -> Any:
    return np.triu(triangle) + np.triu(triangle, 1).T
