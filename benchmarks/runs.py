"""Seeded inputs for the benchmarks, and the plain numpy LinUCB that plays them."""

import math
from dataclasses import dataclass

import numpy as np

import linucb_check as lc

DELTA, M2, SIGMA = 0.05, 0.5, 0.25


@dataclass
class Problem:
    features: np.ndarray  # (rounds, arms, d), or (rounds, d) when disjoint
    star: np.ndarray
    noise: np.ndarray
    lam: float = 1.0

    @property
    def disjoint(self):
        return self.features.ndim == 2


def problem(kind, d, arms, rounds, seed=1):
    rng = np.random.default_rng(seed)
    shape = {"disjoint": (rounds, d), "fixed": (1, arms, d)}.get(kind, (rounds, arms, d))
    features = rng.standard_normal(shape)
    if kind == "ill":
        rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
        features = features @ (np.geomspace(1, 1e-6, d)[:, None] * rotation)
    if kind == "sparse":
        features *= (rng.random(shape) < 0.1) | (np.arange(d) == rng.integers(d, size=(*shape[:-1], 1)))
    if kind == "one-hot":
        features = np.eye(d)[None]
    features /= np.sqrt(np.einsum("...d,...d->...", features, features))[..., None]
    if kind in ("fixed", "one-hot"):
        features = np.broadcast_to(features, (rounds, *features.shape[1:]))
    star = rng.standard_normal((arms, d) if kind == "disjoint" else d)
    size = 0 if kind == "one-hot" else 1  # with no signal and no noise, most rounds are exact ties
    star *= size * 0.4 / np.linalg.norm(star)
    return Problem(features, star, size * 0.1 * rng.standard_normal(rounds), 1e-12 if kind == "ill" else 1.0)


def play(problem, rounds=None, sherman_morrison=False):
    """Uncertified LinUCB: the choices and the rewards. It inverts V afresh each round unless told not to."""
    features, d = problem.features[:rounds], problem.features.shape[-1]
    stars = problem.star.reshape(-1, d)
    V = np.stack([problem.lam * np.eye(d)] * len(stars))
    W, b, theta = np.linalg.inv(V), np.zeros_like(stars), np.zeros_like(stars)
    chosen, reward = np.empty(len(features), int), np.empty(len(features))
    prior, log_term, disjoint = math.sqrt(problem.lam) * M2, -2 * math.log(DELTA), problem.disjoint
    for t, offer in enumerate(features):
        radius = max(1.0, prior + SIGMA * math.sqrt(log_term))
        if disjoint:
            variances = W @ offer @ offer
            i = block = (theta @ offer + radius * np.sqrt(variances)).argmax()
            a = offer
        else:
            variances = np.vecdot(offer @ W[0], offer)
            i, block = (offer @ theta[0] + radius * np.sqrt(variances)).argmax(), 0
            a = offer[i]
        chosen[t], reward[t] = i, a @ stars[block] + problem.noise[t]
        b[block] += reward[t] * a
        if sherman_morrison:
            image = W[block] @ a
            W[block] -= image[:, None] * (image / (1 + variances[i]))
        else:
            V[block] += a[:, None] * a
            W[block] = np.linalg.inv(V[block])
        theta[block] = W[block] @ b[block]
        log_term += math.log1p(variances[i])
    return chosen, reward


def fields(problem, chosen, reward):
    """The keywords of `lc.Trace`."""
    offer = {"context": problem.features, "model": "disjoint", "arms": len(problem.star)}
    return {
        **(offer if problem.disjoint else {"actions": problem.features}),
        **{"lam": problem.lam, "delta": DELTA, "m2": M2, "sigma": SIGMA, "L": 1, "theta_star": problem.star},
        "chosen": chosen,
        "reward": reward,
        "policy": "linucb" if problem.lam == 1 else "any",  # floats cannot choose well at condition number 1e12
    }


def audited(fields, **options):
    return lc.audit(lc.Trace(**fields), **options)
