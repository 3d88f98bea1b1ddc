"""Ten ways to write a sound LinUCB, on the kinds of data that people have, and faults to plant in it."""

import numpy as np

import linucb_check as lc

METHODS = (
    *("solve", "inverse", "pinv", "cholesky", "eigh", "refit"),
    *("sherman_morrison", "sherman_morrison_as_printed", "recursive_least_squares", "potter"),
)
STATE = ("V", "b", "W", "theta", "logdet")
LOGS = ("scores", "radius", *STATE)
THEOREM = {"delta": 0.05, "m2": 1.0, "sigma": 0.2}


def _intercept(A):
    A[..., 0] = 1
    return A


def _one_hot(rng, A):
    return _intercept(np.eye(A.shape[-1])[1 + rng.integers(A.shape[-1] - 1, size=A.shape[:-1])])


def _late_feature(rng, A):
    A[: 3 * len(A) // 4, :, -1] = 0
    return A


FEATURES = {
    "normal": lambda rng, A: A,
    "unit": lambda rng, A: A / np.linalg.norm(A, axis=-1, keepdims=True),
    "fixed_arms": lambda rng, A: np.broadcast_to(A[0] / 3, A.shape),
    "one_hot": _one_hot,
    "units_apart": lambda rng, A: _intercept(A * np.geomspace(1e-2, 1e3, A.shape[-1])),
    "uncentred": lambda rng, A: _intercept(A + 8),
    "collinear": lambda rng, A: A[..., :1] + A / 30,
    "heavy_tails": lambda rng, A: A * np.exp(1.5 * rng.normal(size=(*A.shape[:-1], 1))),
    "sparse": lambda rng, A: A * (rng.random(A.shape) < 0.3),
    "late_feature": _late_feature,
    "ratings": lambda rng, A: _intercept(rng.integers(1, 6, size=A.shape) / 10),
}
REWARDS = {
    "noisy": lambda rng, means: means + 0.2 * rng.normal(size=means.shape),
    "clicks": lambda rng, means: 1.0 * (rng.random(means.shape) < 0.1 + 0.05 * means),
    "prices": lambda rng, means: 49.99 + means,
}


def data(features, rewards, n, d, arms, seed, dtype, disjoint=False):
    """The offers (n, arms, d), and each arm's reward."""
    rng = np.random.default_rng(seed)
    A = FEATURES[features](rng, rng.normal(size=(n, arms, d)))
    A = np.repeat(A[:, :1], arms, 1) if disjoint else A
    star = rng.normal(size=(arms if disjoint else 1, d)) / (np.sqrt(d * (A**2).mean(axis=(0, 1))) + 1e-3)
    return A.astype(dtype), REWARDS[rewards](rng, (A * star).sum(axis=-1)).astype(dtype)


class Regression:
    """Everything is computed in the features' dtype."""

    def __init__(self, method, d, lam, dtype):
        self.method, self.eye, self.lam, self.rows = method, np.eye(d, dtype=dtype), dtype(lam), []
        self.V, self.W, self.S = self.eye * self.lam, self.eye / self.lam, self.eye / np.sqrt(self.lam)
        self.b = self.theta = np.zeros(d, dtype)
        self.logdet = d * np.log(self.lam)

    def learn(self, a, x):
        method, W = self.method, self.W
        V, b, gain = self.V + np.outer(a, a), self.b + x * a, W @ a
        if method == "refit":
            self.rows.append(np.append(a, x))
            rows = np.array(self.rows)
            V, b = self.eye * self.lam + rows[:, :-1].T @ rows[:, :-1], rows[:, :-1].T @ rows[:, -1]
        logdet = np.linalg.slogdet(V)[1]
        if method in ("sherman_morrison", "recursive_least_squares"):
            W, logdet = W - np.outer(gain, gain) / (1 + a @ gain), self.logdet + np.log1p(a @ gain)
        elif method == "sherman_morrison_as_printed":
            W = W - W @ np.outer(a, a) @ W / (1 + a @ W @ a)
        elif method == "potter":
            seen = a @ self.S
            self.S = self.S - np.outer(self.S @ seen, seen) / (1 + seen @ seen + np.sqrt(1 + seen @ seen))
            W = self.S @ self.S.T
        elif method == "cholesky":
            root = np.linalg.inv(np.linalg.cholesky(V))
            W = root.T @ root
        elif method == "eigh":
            values, vectors = np.linalg.eigh(V)
            W = vectors / values @ vectors.T
        else:
            W = np.linalg.pinv(V, rtol=0) if method == "pinv" else np.linalg.inv(V)
        if method == "recursive_least_squares":
            self.theta = self.theta + W @ a * (x - a @ self.theta)
        else:
            self.theta = np.linalg.solve(V, b) if method == "solve" else W @ b
        self.V, self.b, self.W, self.logdet = V, b, W, logdet


def play(A, X, method="cholesky", lam=1.0, alpha=1.0, disjoint=False, batch=1, fault=None):
    """The keywords of a trace. With no `alpha` the radius is the theorem's. A fault begins halfway."""
    (n, arms, d), dtype = A.shape, A.dtype.type
    models, rows = [Regression(method, d, lam, dtype) for _ in range(arms if disjoint else 1)], []
    held = [{name: getattr(model, name) for name in STATE} for model in models]
    for t, offer in enumerate(A):
        now, growth = fault if t >= n // 2 else None, sum(state["logdet"] - d * np.log(dtype(lam)) for state in held)
        radius = dtype(alpha or max(1, np.sqrt(lam) + THEOREM["sigma"] * np.sqrt(2 * np.log(20) + growth)))
        W, theta = (np.array([state[name] for state in held]) for name in ("W", "theta"))
        bonus = radius * np.sqrt(((W @ offer[..., None])[..., 0] * offer).sum(axis=1))
        scores = (offer * theta).sum(axis=1) + bonus * dtype({"greedy": 0, "eager": 1.2}.get(now, 1))
        chosen = np.argsort(-scores, kind="stable")[{"worst": -1, "second_best": 1}.get(now, 0)]
        if not (now == "lost_update" and t == n - n // 10):
            models[chosen * disjoint].learn(offer[chosen], X[t, chosen])
        if update := (t + 1) % batch == 0:
            held = [{name: getattr(model, name) for name in STATE} for model in models]
        played = {"chosen": chosen, "reward": X[t, chosen], "update": update, "scores": scores, "radius": radius}
        rows.append(played | held[chosen * disjoint])
    offers = {"context": A[:, 0], "model": "disjoint", "arms": arms} if disjoint else {"actions": A}
    fields = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return fields | offers | {"lam": float(dtype(lam))} | ({"alpha": alpha} if alpha else THEOREM)


def audit(run, logs=LOGS, **options):
    fields = {name: value for name, value in run.items() if name in logs or name not in LOGS}
    return lc.audit(lc.Trace(**fields), diagnose=False, jobs=1, **options)


def printed(run, form):
    numbers = {name for name in (*LOGS, "actions", "context", "reward") if name in run}
    return run | {name: np.char.mod(form, run[name]).astype(float) for name in numbers} | {"printed_digits": 6}


def random_setting(seed):
    """The arguments of `data` and of `play`."""
    rng = np.random.default_rng(seed)

    def one_of(*options):
        return options[rng.integers(len(options))]

    shape = {"d": one_of(2, 3, 6, 12), "arms": one_of(2, 4), "seed": seed, "dtype": one_of(np.float32, np.float64)}
    lam = one_of(1.0, 1.0, 0.1, 10.0, 1e-2 if shape["dtype"] is np.float32 else 1e-6)
    learner = {"method": METHODS[seed % len(METHODS)], "lam": lam, "alpha": one_of(1.0, 0.1, None)}
    disjoint = {"disjoint": one_of(False, False, True)}
    kinds = {"features": one_of(*FEATURES), "rewards": one_of(*REWARDS)}
    return kinds | shape | disjoint, learner | disjoint | {"batch": one_of(1, 1, 7)}
