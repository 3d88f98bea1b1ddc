"""Sound runs of a kind that the trace does not declare. They are looked for when no fault explains a failure."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.evidence import Excerpt
from linucb_check.diagnosis.faults import FAULTS, Fault, Form, decay
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.rerun import STATE, rerun
from linucb_check.diagnosis.sums import Past, model_columns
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
    if not (matrix := search.probes.logged.get("V") or search.probes.logged.get("W")):
        return None
    probes = np.flatnonzero(matrix.present)
    if not all(np.isfinite(matrix.values[probe]).all() for probe in probes):
        return None
    for id, says, declared, excerpt, names in _readings(search, probes):
        # Each Probes caches its replays, which must not outlive their excerpt.
        other = Search(replace(search.judge, excerpt=excerpt), search.probes.only(names), search.base)
        if not len(other.wrong):
            return id, says, declared, other
    return None


def _logged_sums(search: Search, probe: int) -> tuple[FloatArray, FloatArray]:
    """Return [V | b] as a probe logs it, and what that holds beyond the replay. A b that is not known is replayed."""
    logged, replay = search.probes.logged, rerun(search.base, search.judge.excerpt, search.probes)
    (true_V,), (true_b,) = (values[replay.after[[probe]]] for values in (replay.models.V, replay.models.b))
    V = logged["V"].values[probe] if "V" in logged else np.linalg.inv(logged["W"].values[probe])
    b = (
        logged["b"].values[probe]
        if "b" in logged
        else V @ logged["theta"].values[probe]
        if "theta" in logged
        else true_b
    )
    return np.column_stack([V, b]), np.column_stack([V - true_V, b - true_b])


def _with_surplus(search: Search, firsts: dict[int, int], used: Indices) -> Past | None:
    """Return the past plus what each lane's first probe holds beyond the replay, if updates could have made that."""
    past, grams = search.judge.excerpt.before, {}
    for lane, probe in firsts.items():
        sums, surplus = _logged_sums(search, probe)
        sizes = np.linalg.eigvalsh(surplus[:, :-1])
        if not sizes[0] >= -1e-4 * sizes[-1]:
            return None
        grams[lane] = np.array(past[lane])
        grams[lane][used[:, None], np.append(used, -1)] += surplus
        grams[lane][-1, -1] += np.linalg.solve(sums[:, :-1], surplus[:, -1]) @ surplus[:, -1]
    return Past(len(past), lambda lane: grams[lane] if lane in grams else past[lane])


def _readings(search: Search, probes: Indices) -> Iterator[tuple[str, str, str, Excerpt, set[str]]]:
    excerpt, base, names = search.judge.excerpt, search.base, set(search.probes.logged)
    rows, used = search.probes.rows[probes], model_columns(excerpt.actions.shape[2], base.intercept)
    lanes = excerpt.chosen[rows] * base.disjoint
    seen, firsts = np.unique(lanes, return_index=True)

    # What each arm's first logged state holds beyond the replay is a first state, if all later ones hold it too.
    first_probes = dict(zip(seen.tolist(), probes[firsts].tolist(), strict=True))
    if len(rows) > len(seen) and probes[0] >= search.wrong[0] and (past := _with_surplus(search, first_probes, used)):
        yield (
            "undeclared_start",
            f"The learner did not start from λI and b = 0: round {excerpt.rounds[rows[0]]} already logs a state that "
            "the rounds before it did not make",
            "give the state before round 1 as `initial_V` and `initial_b` (--initial FILE.npz); or, if this file "
            "continues others, audit them together with --one-run",
            replace(excerpt, before=past),
            (names if len(seen) == len(past) else names & STATE) if names & {"b", "theta"} else names & _OF_V,
        )

    # Each step of V is a multiple of AAᵀ. With one feature that says nothing.
    if excerpt.changes is None and len(used) > 1 and len(rows) > 2 and rows[-1] + 1 == len(rows):
        added = np.column_stack([excerpt.actions[rows, excerpt.chosen[rows]], np.ones(len(rows)), excerpt.reward[rows]])
        a, weights = added[:, used], np.ones(len(rows))
        for lane in seen:
            earlier: FloatArray | float = 0
            for place in np.flatnonzero(lanes == lane):
                extra = _logged_sums(search, probes[place])[1][:, :-1]
                weights[place] += np.nan_to_num(a[place] @ (extra - earlier) @ a[place] / (a[place] @ a[place]) ** 2)
                earlier = extra
        if weights.min() > -1e-3:
            yield (
                "undeclared_weights",
                f"The updates have weights, from {max(weights.min().round(6), 0):.3g} to {weights.max():.3g}",
                "log each round's `weight` (in a table, name its column with --weight-column)",
                replace(excerpt, changes=Changes(rows, lanes, added, weights)),
                names,
            )
