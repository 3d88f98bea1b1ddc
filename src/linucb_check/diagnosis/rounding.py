"""Faults of rounding. No replay can match their digits, so each is known by its mark and by the size of its errors."""

from dataclasses import replace

import numpy as np

from linucb_check.allowance.rule import CAP, EPSILON
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.printed import HALF_EPSILON, half_type
from linucb_check.diagnosis.rerun import rerun

_FIRST = 8  # wrong rounds


def lower_precision(search: Search) -> str | None:
    """A wrong field holds nothing but float32 numbers, and everything is right to float32's accuracy."""
    if search.base.dtype == "float32" or not search.numeric:
        return None
    narrow = [name for name, values in _wrong_fields(search).items() if _is_float32(name, values)]
    coarse = replace(search, judge=replace(search.judge, rtol=None))
    if not narrow or not coarse.reproduces(replace(search.base, dtype="float32")):
        return None
    error = max(float(search.baseline.error[name].max()) for name in narrow)
    return f"The run was computed in float32: every logged `{narrow[0]}` is one, with errors of up to {error:.1e}"


def half_precision(search: Search) -> str | None:
    """A wrong field holds nothing but 16-bit floats, and its first errors are no more than their rounding.

    Later errors say nothing, since sums in such a type soon stop growing.
    """
    for name, values in _wrong_fields(search).items():
        errors = search.baseline.error[name][search.baseline.wrong[name]]
        if (kind := half_type(values)) and (error := float(np.median(errors[:_FIRST]))) <= 4 * HALF_EPSILON[kind]:
            return (
                f"The run was computed or stored in {kind}: every logged `{name}` is a {kind} number, with errors of "
                f"{error:.1e} at first and of up to {errors.max():.1e}. That is too coarse to tell rounding from a "
                "fault. Compute and log in float32 or float64, or declare with --rtol the error that you accept."
            )
    return None


def _wrong_fields(search: Search) -> dict[str, FloatArray]:
    fields = ((name, logged) for name, logged in search.probes.logged.items() if name != "choice")
    return {name: logged.values[logged.present] for name, logged in fields if search.baseline.wrong[name].any()}


def _is_float32(name: str, values: FloatArray) -> bool:
    values = np.exp(values) if name == "det" else values
    narrowed = values.astype(np.float32)
    if np.allclose(narrowed, values, rtol=1e-13, atol=0):
        return True
    # Float32s written with the fewest digits that identify them. A log rounded to %.6f or %.7g can look the same.
    sample, short = values.ravel()[:500].tolist(), [float(str(value)) for value in narrowed.ravel()[:500]]
    long = {value for value in sample if value not in (round(value, 6), float(f"{value:.7g}"))}
    return sample == short and len(long) >= 4


def lost_definiteness(search: Search) -> str | None:
    """W, or a width computed from it, goes negative, and nothing is wrong until rounding can explain that."""
    judge, probes, base = search.judge, search.probes, search.base
    broken = np.zeros(len(probes.rows), bool)
    if scores := probes.logged.get("scores"):
        broken |= scores.present & np.isnan(scores.values).any(axis=1)
    if W := probes.logged.get("W"):
        finite = W.present & np.isfinite(W.values).all(axis=(1, 2))
        broken[finite] |= np.linalg.eigvalsh(W.values[finite] / 2 + W.values[finite].mT / 2)[:, 0] <= 0
    if not broken.any() or judge.excerpt.changes is not None:
        return None
    replay = rerun(base, judge.excerpt, probes)
    used = [replay.after] * bool(len(replay.after)) + ([replay.outlook.index] if replay.outlook else [])
    conditioning = replay.models.conditioning[np.column_stack(used)].max(axis=1)
    first = int(np.argmax(broken))
    rounding = EPSILON[base.dtype] * conditioning
    if not rounding[first] >= 0.1 or (rounding[search.wrong] < CAP / 100).any():
        return None
    for name in ("V", "b"):  # plain sums keep their accuracy
        if name in probes.logged and search.baseline.wrong[name].any():
            return None
    if W and not steps_are_sound(search, first, replay.models.V[replay.after]):
        return None
    return (
        f"Rounding has cost W its positive definiteness by round {judge.excerpt.rounds[probes.rows[first]]}, "
        f"where ‖V‖/λ = {conditioning[first]:.1e} is too much for {base.dtype}"
    )


def steps_are_sound(search: Search, last: int, V: FloatArray) -> bool:
    """Whether each logged W up to probe `last` is, but for rounding, an inverse of V or a Sherman–Morrison step."""
    excerpt, base, logged = search.judge.excerpt, search.base, search.probes.logged["W"]
    size = V.shape[1]
    unit = 4 * (size + 2) * EPSILON[base.dtype]
    blocks = excerpt.chosen * base.disjoint
    known = {
        int(row): W for row, W in zip(search.probes.rows[logged.present], logged.values[logged.present], strict=True)
    }
    for probe in np.flatnonzero(logged.present[: last + 1]):
        row, W = int(search.probes.rows[probe]), logged.values[probe]
        if np.abs(W @ V[probe] - np.eye(size)).max() <= unit * (np.abs(W) @ np.abs(V[probe])).max() < size:
            continue
        earlier = np.flatnonzero(blocks[:row] == blocks[row])
        old = known.get(int(earlier[-1])) if len(earlier) else None if excerpt.before.any() else np.eye(size) / base.lam
        if old is None or not excerpt.update[: row + 1].all():
            continue
        a = base.features(excerpt.actions[row, excerpt.chosen[row]])
        gain, reach = old @ a, (np.abs(old) @ np.abs(a)).max()
        pull = np.abs(gain).max() / abs(1 + a @ gain)
        slack = unit * (np.abs(old).max() + 2 * pull * reach + pull**2 * reach * np.abs(a).sum())
        if not np.abs(W - old + np.outer(gain, a @ old) / (1 + a @ gain)).max() <= slack:
            return False
    return True
