"""A bandit loop, and a LinUCB with bugs written the way people write them. It shares no code with the diagnosis."""

import numpy as np

import linucb_check as lc

STATE = ("V", "b", "W", "theta", "det", "logdet")


class Buggy:
    def __init__(self, dim, arms, lam, alpha=None, *, bugs=(), model="shared", delta=None, m2=None, sigma=1):
        self.bugs, self.arms, self.disjoint, self.t = set(bugs), arms, model == "disjoint", 0
        self.lam, self.alpha, self.delta, self.m2, self.sigma = lam, alpha, delta, m2, sigma
        self.dim = dim + bool(self.bugs & {"intercept", "intercept_unregularised"})
        start = np.eye(self.dim) * (1 / lam if "lam_inverted" in bugs else 3.7 if "lam_differs" in bugs else lam)
        if "intercept_unregularised" in bugs:
            start[-1, -1] = 1e-300
        self.V = [start.copy() for _ in range(arms if self.disjoint else 1)]
        self.b = [np.zeros(self.dim) for _ in self.V]
        self.W, self.theta = [np.linalg.inv(V) for V in self.V], [b.copy() for b in self.b]
        self.trained = set()

    def features(self, offer, arm):
        x = offer if self.disjoint else offer[arm]
        return np.append(x, 1) if len(x) < self.dim else x

    def radius(self):
        if "alpha_differs" in self.bugs:
            return 0.35
        if self.alpha is not None:
            return self.alpha
        log = np.log2 if "log_base" in self.bugs else np.log
        ratio = np.prod([np.linalg.det(V / self.lam) for V in self.V])
        sigma = 1 if "sigma_missing" in self.bugs else 0.2 if "sigma_differs" in self.bugs else self.sigma
        rho = max(1, np.sqrt(self.lam) * self.m2 + sigma * np.sqrt(2 * log(1 / self.delta) + log(ratio)))
        return np.sqrt(rho) if "beta_is_radius" in self.bugs else rho

    def scores(self, offer):
        scores, radius = [], self.radius()
        for arm in range(self.arms):
            x, k = self.features(offer, arm), arm * self.disjoint
            mean, u = x @ self.theta[k], x @ (self.V if "inverse_confused" in self.bugs else self.W)[k] @ x
            width = np.sqrt(1 + u if "bonus_plus_noise" in self.bugs else u)
            width = (
                u if "bonus_not_rooted" in self.bugs else np.sqrt(width) if "bonus_rooted_twice" in self.bugs else width
            )
            if "untrained_arm" in self.bugs and k not in self.trained:
                width = np.sqrt(self.lam * x @ x)
            scores.append(mean + radius * width + mean * ("mean_twice" in self.bugs))
        return np.array(scores)

    def select(self, offer):
        return int(np.argmax(self.scores(offer)))

    def update(self, chosen, offer, reward):
        self.t += 1
        arm = self.arms - 1 if "wrong_arm" in self.bugs else chosen
        x, k = self.features(offer, arm), arm * self.disjoint
        self.trained.add(k)
        theta_before = np.linalg.solve(self.V[k], self.b[k])
        if "forgetting" in self.bugs:
            self.V[k], self.b[k] = 0.97 * self.V[k], 0.97 * self.b[k]
        for _ in range(0 if "update_missed" in self.bugs and self.t % 9 == 0 else 1 + ("update_doubled" in self.bugs)):
            self.V[k] = self.V[k] + (x @ x.T if "inner_product" in self.bugs else np.outer(x, x))
            self.b[k] = self.b[k] + reward * x
        if "undeclared_batches" not in self.bugs:
            self.refresh([k])
        elif self.t % 7 == 0:
            self.refresh(range(len(self.V)))
        if "stale_theta" in self.bugs:
            self.theta[k] = theta_before

    def refresh(self, blocks):
        for k in blocks:
            self.W[k] = np.linalg.inv(self.V[k])
            self.theta[k] = self.W[k] @ self.b[k]

    def state(self, chosen):
        k = chosen * self.disjoint
        return {"V": self.V[k], "b": self.b[k], "W": self.W[k], "theta": self.theta[k], "radius": self.radius()}


def play(make, log=(), *, rounds=40, dim=3, arms=4, model="shared", seed=0, every=1, scale=1, centre=0, **settings):
    """The fields of a trace. `log` names what is logged, in every `every`-th round."""
    rng = np.random.default_rng(seed)
    learner = make(dim=dim, arms=arms, **settings)
    offers = rng.normal(centre, scale / np.sqrt(dim), (rounds, dim) if model == "disjoint" else (rounds, arms, dim))
    theta = rng.normal(size=(arms if model == "disjoint" else 1, dim)) / 3
    run = {name: [None] * rounds for name in ("chosen", "reward", *log)}
    with np.errstate(all="ignore"):
        for t, offer in enumerate(offers):
            chosen = run["chosen"][t] = learner.select(offer)
            seen = {name: value for name, value in learner.state(chosen).items() if name not in STATE}
            seen["scores"] = learner.scores(offer)
            run["reward"][t] = float(np.vecdot(offer, theta)[chosen] + rng.normal(0, 0.3)) * (t % 11 != 5)
            learner.update(chosen, offer, run["reward"][t])
            seen |= {name: value for name, value in learner.state(chosen).items() if name in STATE}
            for name in seen.keys() & log if (t + 1) % every == 0 else ():
                run[name][t] = np.array(seen[name])
    offered = {"context": offers, "arms": arms} if model == "disjoint" else {"actions": offers}
    return (
        {name: values for name, values in run.items() if any(x is not None for x in values)}
        | offered
        | settings
        | {"model": model}
    )


def causes(run, **changes):
    """The causes of an audit that must fail, by id."""
    report = lc.audit(lc.Trace(**run | changes))
    assert report.status == "fail"
    return {cause.id: cause for cause in report.causes}
