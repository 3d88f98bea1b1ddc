"""A run's declared first state, checked: it must be one that a learner can have."""

from fractions import Fraction

import numpy as np

from linucb_check.arithmetic.definite import inverse_form_bound
from linucb_check.arithmetic.floats import nearest_floats
from linucb_check.arithmetic.gram import squared_length
from linucb_check.errors import InputError
from linucb_check.trace.batch import Numbers
from linucb_check.trace.numbers import shown
from linucb_check.trace.settings import Settings

# V_ij and V_ji may differ by this share of √(V_ii·V_jj), as sums in different orders do.
_ASYMMETRY = {"float64": 1e-9, "float32": 1e-4, "exact": 0.0}


def checked_energies(settings: Settings) -> tuple[Fraction, ...]:
    """For each distinct first state, a bound on b_0ᵀV_0⁻¹b_0. It stands in for the ΣX² that led there."""
    V, b = settings.initial_V, settings.initial_b
    if V is None:
        return () if b is None else tuple(squared_length(own.tolist()) / settings.lam_or_one for own in b)
    b = np.zeros(V.shape[1:2])[None] if b is None else b
    energies = []
    for arm in range(max(len(V), len(b))):
        own, name = V[arm % len(V)], f"setting initial_V{f' of arm {arm}' * (len(V) > 1)}"
        _require_symmetry(own, name, settings)
        if (energy := inverse_form_bound(own, b[arm % len(b)])) is None:
            raise InputError(f"{name} is not positive definite. It is the whole matrix V, with its λI.")
        energies.append(energy)
    return tuple(energies)


@np.errstate(all="ignore")
def _require_symmetry(V: Numbers, name: str, settings: Settings) -> None:
    printing = 0 if settings.printed_digits is None else 10.0 ** (1 - settings.printed_digits)
    roots = np.sqrt(abs(nearest_floats(V.diagonal())))
    near = abs(nearest_floats(V - V.T)) < (_ASYMMETRY[settings.dtype] + printing) * np.outer(roots, roots)
    if len(wrong := np.argwhere((V != V.T) & ~near)):
        i, j = wrong[0].tolist()
        raise InputError(
            f"{name} is not symmetric: entry [{i}, {j}] is {shown(V[i, j])} and entry [{j}, {i}] is {shown(V[j, i])}."
            " If the code keeps one triangle, mirror it; if it computes in float32, pass --dtype float32."
        )
