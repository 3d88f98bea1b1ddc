"""Sound runs of a kind that the trace does not declare. They are looked for when no fault explains a failure."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.evidence import Excerpt, model_columns
from linucb_check.diagnosis.faults import FAULTS, Fault, Form, decay
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.rerun import STATE, rerun
from linucb_check.model.changes import Changes
from linucb_check.trace.batch import Indices

_OF_V = {"V", "W", "det", "logdet"}
_IF_NOT_MEANT = "If that is not meant, add each round to V and b once, as soon as it is played."
_WEIGHT = Form("Each update has the weight {value}", {}, "weight", declared="pass --weight {value}")
_DELAY = Form("Each update arrives {value} rounds late", {}, "delay", declared="pass --delay {value}")
_WINDOW = Form("Each update is taken out again after {value} rounds", {}, "window", declared="pass --window {value}")


def kinds(disjoint: bool) -> dict[str, Fault]:
    """Those that one or two numbers describe."""
    ways = product((False, True), (False, True), (False, True)[: 1 + disjoint], (False, True))
    decays = [decay(lam, every, after, periodic) for periodic, after, every, lam in ways if periodic or after or every]
    return {
        "forgetting": replace(FAULTS["forgetting"], forms=(_WINDOW, *decays)),
        "undeclared_weights": Fault(_IF_NOT_MEANT, (_WEIGHT,)),
        "undeclared_delay": Fault(_IF_NOT_MEANT, (_DELAY,)),
    }


def read_off_the_log(search: Search) -> tuple[str, str, str, Search] | None:
    """A first state, or a weight for each round: its id, what it is, how to declare it, and a search that it passes."""
    if (logged := _logged_sums(search)) is None:
        return None
    for id, says, declared, excerpt, probes in _readings(search, *logged):
        # Each Probes caches its replays, which must not outlive their excerpt.
        other = Search(replace(search.judge, excerpt=excerpt), search.probes.only(probes), search.base)
        if not len(other.wrong):
            return id, says, declared, other
    return None


def _logged_sums(search: Search) -> tuple[Indices, FloatArray] | None:
    """The probes that log V or W, and [V | b] there. Where b cannot be known it is that of the replay."""
    logged = search.probes.logged
    matrix = logged.get("V") or logged.get("W")
    if matrix is None or not np.isfinite(matrix.values).all():
        return None
    probes, replay = np.flatnonzero(matrix.present), rerun(search.base, search.judge.excerpt, search.probes)
    V = matrix.values[probes] if "V" in logged else np.linalg.inv(matrix.values[probes])
    b = replay.models.b[replay.after[probes]]
    if "theta" in logged:
        b = np.vecdot(V, logged["theta"].values[probes, None])
    return probes, np.concatenate([V, (logged["b"].values[probes] if "b" in logged else b)[..., None]], axis=2)


def _readings(search: Search, probes: Indices, sums: FloatArray) -> Iterator[tuple[str, str, str, Excerpt, set[str]]]:
    excerpt, base, names = search.judge.excerpt, search.base, set(search.probes.logged)
    replay, rows = rerun(base, excerpt, search.probes), search.probes.rows[probes]
    lanes, used = excerpt.chosen[rows] * base.disjoint, model_columns(excerpt.actions.shape[2], base.intercept)
    replayed = np.concatenate([replay.models.V, replay.models.b[..., None]], axis=2)[replay.after[probes]]
    seen, firsts = np.unique(lanes, return_index=True)

    # What each arm's first logged state holds beyond the replay is a first state, if all later ones hold it too.
    surplus, before = (sums - replayed)[firsts], excerpt.before.copy()
    sizes = np.linalg.eigvalsh(surplus[..., :-1])
    if len(rows) > len(seen) and probes[0] >= search.wrong[0] and (sizes[:, 0] >= -1e-4 * sizes[:, -1]).all():
        before[seen[:, None, None], used[:, None], np.append(used, -1)] += surplus
        before[seen, -1, -1] += np.vecdot(
            np.linalg.solve(sums[firsts, :, :-1], surplus[..., -1:])[..., 0], surplus[..., -1]
        )
        yield (
            "undeclared_start",
            f"The learner did not start from λI and b = 0: round {excerpt.rounds[rows[0]]} already logs a state that "
            "the rounds before it did not make",
            "give the state before round 1 as `initial_V` and `initial_b` (--initial FILE.npz); or, if this file "
            "continues others, audit them together with --one-run",
            replace(excerpt, before=before),
            (names if len(seen) == len(before) else names & STATE) if names & {"b", "theta"} else names & _OF_V,
        )

    # Each step of V is a multiple of AAᵀ. With one feature that says nothing.
    if excerpt.changes is None and len(used) > 1 and len(rows) > 2 and rows[-1] + 1 == len(rows):
        added = np.column_stack([excerpt.actions[rows, excerpt.chosen[rows]], np.ones(len(rows)), excerpt.reward[rows]])
        extra = (sums - replayed)[..., :-1]
        for lane in seen:
            extra[lanes == lane] = np.diff(extra[lanes == lane], axis=0, prepend=0)
        a = added[:, used]
        weights = 1 + np.nan_to_num(np.vecdot(np.vecdot(extra, a[:, None]), a) / np.vecdot(a, a) ** 2)
        if weights.min() > -1e-3:
            yield (
                "undeclared_weights",
                f"The updates have weights, from {max(weights.min().round(6), 0):.3g} to {weights.max():.3g}",
                "log each round's `weight` (in a table, name its column with --weight-column)",
                replace(excerpt, changes=Changes(rows, lanes, added, weights)),
                names,
            )
