"""Plain numpy LinUCB in the ways that people write it, with everything logged."""

import numpy as np

import linucb_check as lc

THEOREM = {"lam": 0.5, "delta": 0.1, "m2": 0.6, "sigma": 0.1, "L": 1.0}
LOGS = ("scores", "radius", "beta", "V", "b", "W", "theta", "det", "logdet")


def unit_actions(rng, n, K, d):
    actions = rng.normal(size=(n, K, d))
    return actions / np.linalg.norm(actions, axis=-1, keepdims=True)


def _solved(method, V, b, W, a):
    if method == "sherman-morrison":
        W = W - np.outer(W @ a, W @ a) / (1 + a @ W @ a)
    elif method == "cholesky":
        root = np.linalg.inv(np.linalg.cholesky(V))
        W = root.T @ root
    else:
        W = np.linalg.inv(V)
    return W, np.linalg.solve(V, b) if method == "solve" else W @ b


def play(n=30, d=3, *, method="inverse", dtype=np.float64, actions=None, refresh=1, rewards=None, **settings):
    """The keywords of an `lc.Trace`. The settings default to THEOREM; `alpha` fixes the radius."""
    rng, settings = np.random.default_rng(0), THEOREM | settings
    actions = (unit_actions(rng, n, 4, d) if actions is None else actions).astype(dtype)
    n, _, d = actions.shape
    star, lam = unit_actions(rng, 1, 1, d)[0, 0] / 2, settings["lam"]
    V, b = lam * np.eye(d, dtype=dtype), np.zeros(d, dtype)
    held, rows = {"V": V, "b": b, "W": np.eye(d, dtype=dtype) / lam, "theta": b}, []
    for t, offer in enumerate(actions):
        growth = np.linalg.slogdet(held["V"])[1] - d * np.log(lam)
        rho = lam**0.5 * settings["m2"] + settings["sigma"] * np.sqrt(growth - 2 * np.log(settings["delta"]))
        radius = dtype(settings.get("alpha", max(1, rho)))
        scores = offer @ held["theta"] + radius * np.sqrt(((offer @ held["W"]) * offer).sum(axis=1))
        a = offer[scores.argmax()]
        x = dtype(a @ star + rng.uniform(-0.1, 0.1) if rewards is None else rewards[t])
        V, b, update = V + np.outer(a, a), b + x * a, (t + 1) % refresh == 0
        if update:
            held = dict(zip(("V", "b", "W", "theta"), (V, b, *_solved(method, V, b, held["W"], a)), strict=True))
        held |= {"det": np.linalg.det(held["V"]), "logdet": np.linalg.slogdet(held["V"])[1]}
        before = {"scores": scores, "radius": radius, "beta": radius**2}
        rows.append({"chosen": scores.argmax(), "reward": x, "update": update, **before, **held})
    return (
        {name: np.array([row[name] for row in rows]) for name in rows[0]}
        | settings
        | {"actions": actions, "theta_star": star}
    )


def without_logs(run):
    return {name: value for name, value in run.items() if name not in LOGS}


def audit(run, arithmetic="auto", **options):
    return lc.audit(lc.Trace(**run), arithmetic, diagnose=False, **options)


def problems(report):
    return {check.id: (check.verdict.value, check.first_round) for check in report.problems}


def violations(report):
    return {check.id: check.first_round for check in report.having("violated")}
