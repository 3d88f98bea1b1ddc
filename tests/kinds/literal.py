"""Each kind of run, round by round as the manual words it, in any number type. It shares no code with the package."""

from fractions import Fraction

import numpy as np

import linucb_check as lc

KINDS = {
    "first state": {"pretrain": 12},
    "weights": {"weights": True},
    "replay": {"unlearned": 0.6},
    "delays": {"delays": 5},
    "discount": {"discount": 0.9},
    "fading λ": {"discount": 0.97, "discount_lam": True},
    "a discount now and then": {"every": 4},
    "the played arms fade": {"discount": 0.8, "discount_arms": "played", "slate": 2},
    "window": {"window": 4},
    "slates": {"slate": 3, "unavailable": 0.3},
    "a service": {"pretrain": 12, "weights": True, "unlearned": 0.2, "delays": 5, "unavailable": 0.3, "every": 3},
    "late slates in a window": {"slate": 2, "delays": 3, "window": 3, "pretrain": 5, "weights": True},
}
SETTINGS = ("discount", "discount_lam", "discount_arms", "window")
fractions = np.frompyfunc(Fraction, 1, 1)


class Sums:
    """V and b of each arm. `number` turns a logged value into the type to compute in."""

    def __init__(self, settings, d, number):
        self.settings, self.number, self.updates, self.t = settings, number, {}, 0
        self.lanes = settings.get("arms", 1)
        self.ridge = number(np.eye(d)) * number(settings["lam"])
        self.V = np.array(np.broadcast_to(number(settings.get("initial_V", self.ridge)), (self.lanes, d, d)))
        self.b = np.array(np.broadcast_to(number(settings.get("initial_b", 0.0)), (self.lanes, d)))

    def add(self, lane, w, a, x):
        self.V[lane] += w * np.outer(a, a)
        self.b[lane] += w * x * a

    def fade(self, lane, gamma):
        kept = self.ridge * (not self.settings.get("discount_lam"))
        self.V[lane], self.b[lane] = kept + gamma * (self.V[lane] - kept), gamma * self.b[lane]

    def end_round(self, row):
        settings, number, self.t = self.settings | row, self.number, self.t + 1
        played, weight = np.atleast_1d(row["chosen"]), settings.get("weight", 1)
        for k, x in zip(played, np.atleast_1d(row["reward"]), strict=True) if weight else ():
            update = k % self.lanes, number(weight), number(row["actions"][k]), number(x)
            self.updates.setdefault(self.t + settings.get("delay", 0), []).append(update)
        if settings.get("discount", 1) != 1:
            for lane in set(played % self.lanes) if settings.get("discount_arms") == "played" else range(self.lanes):
                self.fade(lane, number(settings["discount"]))
        for update in self.updates.get(self.t, ()):
            self.add(*update)
        for lane, w, a, x in self.updates.get(self.t - settings["window"], ()) if "window" in settings else ():
            self.add(lane, -w, a, x)


class Inverting(Sums):
    """A learner that inverts V afresh."""

    def __init__(self, settings, d, dtype=np.float64):
        super().__init__(settings, d, lambda x: np.asarray(x, float).astype(dtype)[()])

    def inverses(self):
        return np.linalg.inv(self.V)

    def scores(self, A):
        W, lanes = self.inverses(), np.arange(len(A)) % self.lanes
        theta, variances = np.vecdot(W, self.b[:, None]), np.vecdot(np.vecdot(W[lanes], A[:, None]), A)
        return np.vecdot(A, theta[lanes]) + self.number(self.settings["alpha"]) * np.sqrt(abs(variances))

    def state(self, lane):
        W = self.inverses()[lane].copy()
        return {"V": self.V[lane].copy(), "b": self.b[lane].copy(), "W": W, "theta": W @ self.b[lane]}


class Updating(Inverting):
    """One that adds to W, and takes from it, by Sherman–Morrison."""

    def __init__(self, settings, d, dtype=np.float64):
        super().__init__(settings, d, dtype)
        self.W = np.linalg.inv(self.V)

    def inverses(self):
        return self.W

    def add(self, lane, w, a, x):
        super().add(lane, w, a, x)
        gain = self.W[lane] @ a
        self.W[lane] -= np.outer(gain, gain) * (w / (1 + w * (a @ gain)))

    def fade(self, lane, gamma):
        super().fade(lane, gamma)
        is_scaled = self.settings.get("discount_lam")
        self.W[lane] = self.W[lane] / gamma if is_scaled else np.linalg.inv(self.V[lane])


def play(kind, offers, rewards, *, disjoint=False, learner=Inverting, log=(), mistake=None, seed=0, **more):
    """The settings and the rounds of a run on those offers (n, K, d) and rewards (n, K).

    In round `mistake` it plays the worst action on offer.
    """
    rng, (_, K, d), dtype = np.random.default_rng(seed), offers.shape, offers.dtype.type
    settings = {"lam": 0.7, "alpha": 0.9} | {name: kind[name] for name in SETTINGS if name in kind} | more
    settings |= {"model": "disjoint", "arms": K} if disjoint else {}
    if kind.get("pretrain"):
        earlier = Inverting(settings, d, dtype)
        for t in rng.integers(len(offers), size=kind["pretrain"]):
            earlier.add(t % K % earlier.lanes, 1, offers[t, t % K], rewards[t, t % K])
        settings |= {"initial_V": earlier.V, "initial_b": earlier.b}
    model, rounds = learner(settings, d, dtype), []
    for t, A in enumerate(offers, 1):
        row, scores, m = {"actions": A}, model.scores(A), rng.integers(1, kind.get("slate", 1) + 1)
        order = np.argsort(-scores, kind="stable")
        if kind.get("unavailable"):
            row["available"] = rng.permutation((rng.random(K) > kind["unavailable"]) | (np.arange(K) <= m))
            order = order[row["available"][order]]
        played = rng.permutation([*order[: m - 1], order[-1 if t == mistake else m - 1]])
        row |= {"chosen": played.tolist(), "reward": rewards[t - 1, played].tolist()}
        row |= {"weight": float(dtype(rng.uniform(0.2, 3)))} if kind.get("weights") else {}
        row |= {"weight": 0, "reward": [None] * m} if rng.random() < kind.get("unlearned", 0) else {}
        row |= {"delay": int(rng.integers(kind["delays"] + 1))} if kind.get("delays") else {}
        row |= {"discount": 0.6} if kind.get("every") and t % kind["every"] == 0 else {}
        model.end_round(row)
        logged = model.state(played[0] % model.lanes) | {"scores": scores}
        rounds.append(row | {name: logged[name] for name in log})
    return settings, rounds


def small_run(kind, n=24, d=2, seed=0, **options):
    rng = np.random.default_rng(seed)
    offers = rng.uniform(-1, 1, (n, 4, d))
    star = rng.normal(size=(4 if options.get("disjoint") else 1, d)) / 8
    rewards = (offers * star).sum(axis=2) + rng.normal(size=(n, 4)) / 10
    return play(kind, offers, rewards, seed=seed, theta_star=star, **options)


def trace(settings, rounds, **changes):
    """A round's own value of a setting is filled in where it has none."""
    names = dict.fromkeys(name for row in rounds for name in row)
    fields = {name: [row.get(name, settings.get(name)) for row in rounds] for name in names}
    return lc.Trace(**settings | fields | changes)
