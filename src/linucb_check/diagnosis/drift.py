"""Tell rounding that has built up from a fault, by measuring how far sound float32 code strays on the same rounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.rerun import rerun
from linucb_check.diagnosis.rounding import steps_are_sound
from linucb_check.model.learner import Learner
from linucb_check.model.radius import FloatRadius
from linucb_check.trace.batch import Indices

_FURTHER = 10  # probes past the first wrong one: two programs do not have their worst errors in the same round
_LIKENESS = 10  # how many times the error of sound code the log may have
_GROSS = 0.1  # an error this large looks like any other fault, unless each step of W can be followed


def accumulated_rounding(search: Search) -> str | None:
    """Around the first failure, no field is much further off than a sound float32 learner's."""
    excerpt, probes, base = search.judge.excerpt, search.probes, search.base
    if base.dtype != "float32" or not search.numeric or not excerpt.update.all() or excerpt.changes is not None:
        return None
    first = int(search.wrong[0])
    near = slice(first + 1 + _FURTHER)
    wrong = [name for name, rounds in search.baseline.wrong.items() if rounds[near].any()]
    errors = {name: float(search.baseline.error[name][near].max()) for name in wrong}
    sound = _sound_errors(search, probes.rows[near])
    if not all(error <= _LIKENESS * sound.get(name, 0) for name, error in errors.items()):
        return None
    replay = rerun(base, excerpt, probes)
    is_gross = max(search.baseline.error[name][first] for name in wrong) > _GROSS
    if is_gross and not ("W" in probes.logged and steps_are_sound(search, first, replay.models.V[replay.after])):
        return None
    name = max((name for name in wrong if name != "choice"), key=errors.__getitem__, default=None)
    if name is None:
        return None
    used = replay.after if len(replay.after) or not replay.outlook else replay.outlook.index
    return (
        f"Rounding in float32 has built up: by round {excerpt.rounds[probes.rows[near][-1]]} the logged `{name}` is "
        f"off by {errors[name]:.1e}, and that of a sound float32 replay by {sound[name]:.1e}. "
        f"There ‖V‖/λ = {replay.models.conditioning[used[near]].max():.1e}"
    )


def _sound_errors(search: Search, rows: Indices) -> dict[str, float]:
    """The largest relative error of each field after those rows, with W updated or with V inverted afresh."""
    excerpt, base = search.judge.excerpt, search.base
    true_V, true_b, _ = _learned(search, rows, np.float64)
    V, b, updated = _learned(search, rows, np.float32)
    offers, outlook = base.features(excerpt.actions[rows]), rerun(base, excerpt, search.probes).outlook
    radius = base.radii(outlook, excerpt.radius[search.probes.rows])[0][: len(rows), None] if outlook else 0

    def fields(V: FloatArray, b: FloatArray, W: NDArray[Any]) -> dict[str, FloatArray]:
        theta, a = np.vecdot(W, b[:, None]), offers.astype(W.dtype)
        scores = np.vecdot(a, theta[:, None]) + radius * np.sqrt(np.abs(np.vecdot(a @ W, a)))
        return {"V": V, "b": b, "W": W, "theta": theta, "scores": scores, "choice": scores}

    true = fields(true_V, true_b, np.linalg.inv(true_V))
    methods = [fields(V, b, W) for W in (updated, np.linalg.pinv(V, rtol=0))]
    sizes = {name: size[: len(rows)] for name, size in search.baseline.size.items()}
    return {
        name: max(_largest_error(method[name], true[name], sizes[name]) for method in methods)
        for name in true.keys() & sizes
    }


def _largest_error(values: FloatArray, true: FloatArray, size: FloatArray) -> float:
    return float(
        np.fmax.reduce(abs(values - true).reshape(len(true), -1)[:, : size.shape[1]] / size, axis=None, initial=0)
    )


def _learned(search: Search, rows: Indices, dtype: type[np.floating]) -> tuple[FloatArray, FloatArray, FloatArray]:
    """V, b and the Sherman–Morrison W of the played arm after each of the rows, all computed in `dtype`."""
    excerpt, base = search.judge.excerpt, search.base
    start = base.models(excerpt.before, np.arange(len(excerpt.before)), excerpt.kept)
    learner = Learner(
        FloatRadius.of(base.lam, 0), start.V.astype(dtype), start.b.astype(dtype), base.lam, "sherman_morrison"
    )
    chosen, wanted, kept = excerpt.chosen[: rows[-1] + 1], set(rows.tolist()), []
    played = base.features(excerpt.actions[np.arange(len(chosen)), chosen])
    for row, (k, a) in enumerate(zip(chosen * base.disjoint, played, strict=True)):
        learner.learn(k, a, float(excerpt.reward[row]))
        if row in wanted:
            kept.append([learner.logged(name, k) for name in ("V", "b", "W")])
    Vs, bs, Ws = map(np.array, zip(*kept, strict=True))
    return Vs, bs, Ws
