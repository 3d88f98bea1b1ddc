"""Seeded runs that leave a fault nowhere to hide. None has λ = 1, α = 1, or as many arms as features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from zlib import crc32

import numpy as np
from numpy.random import Generator

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.testing.learners import SoundLearner
from linucb_check.trace.batch import Flags, Indices

Shape = tuple[int, ...]
FREE = -1
_GRID = 64  # numbers are multiples of 1/64: short in print, and the same in float32
_POOL = 48  # offers from which a close call is picked
_CLOSEST = 5e-4  # as a share of the largest score; a closer call would be within float32's tolerance


@dataclass(frozen=True)
class Script:
    """Everything about a run but the learner's choices."""

    arguments: dict[str, Any]  # for the factory
    offers: FloatArray  # (n, K, d), or (n, d) contexts
    rewards: FloatArray  # (n, K)
    forced: Indices  # (n,) the arm to play, or FREE
    update: Flags  # (n,) False: the update waits for the end of its batch

    def __len__(self) -> int:
        return len(self.forced)

    def take(self, rounds: Indices) -> "Script":
        return Script(
            self.arguments, self.offers[rounds], self.rewards[rounds], self.forced[rounds], self.update[rounds]
        )


def _uneven(rng: Generator, shape: Shape) -> FloatArray:
    return rng.normal(size=shape) * rng.uniform(0.4, 2, (*shape[:-1], 1)) / np.sqrt(shape[-1])


def _repeated(rng: Generator, shape: Shape) -> FloatArray:
    """The axes and their opposites: ties between copies, and between mirror images."""
    return np.vstack([np.eye(shape[-1]), -np.eye(shape[-1])])[rng.integers(2 * shape[-1], size=shape[:-1])] * 1.5


def _sparse(rng: Generator, shape: Shape) -> FloatArray:
    """Many zero entries, some zero vectors, and one feature that is always 0."""
    kept = (rng.random(shape) < 0.6) & (rng.random((*shape[:-1], 1)) < 0.85) & (np.arange(shape[-1]) != 1)
    return 2 * _uneven(rng, shape) * kept


def _collinear(rng: Generator, shape: Shape) -> FloatArray:
    x = _on_grid(_uneven(rng, (*shape[:-1], 2)))
    return np.concatenate([x, x[..., :1], x[..., :1] - x[..., 1:]], axis=-1)


def _on_grid(values: FloatArray) -> FloatArray:
    return (np.round(values * _GRID) / _GRID).astype(np.float32).astype(float) + 0.0  # no −0.0


@dataclass(frozen=True)
class Scenario:
    name: str
    about: str
    dim: int
    arms: int
    lam: float
    alpha: float
    rounds: int = 60
    features: Callable[[Generator, Shape], FloatArray] = _uneven
    clicks: bool = False  # rewards of 0 and 1
    batch: int = 1
    warm_up: int = 0
    close_calls: bool = False
    hard: bool = False  # the arithmetic is on trial here, more than the algorithm

    def script(self, seed: int, model: str, radius_rule: str, intercept: str) -> Script:
        rng = np.random.default_rng([seed, crc32(self.name.encode())])
        offer = (self.dim,) if model == "disjoint" else (self.arms, self.dim)
        pool = _on_grid(self.features(rng, (self.rounds, _POOL if self.close_calls else 1, *offer)))
        actions = pool[:, :, None] if model == "disjoint" else pool
        theta = rng.normal(size=(self.arms if model == "disjoint" else 1, self.dim))
        means = np.vecdot(actions, theta / np.sqrt(np.mean(pool**2, axis=tuple(range(pool.ndim - 1))) * self.dim + 1))
        rewards = means + rng.normal(0.25, 0.5, means.shape)
        rewards = (rewards > 0.5).astype(float) if self.clicks else _on_grid(rewards)

        theorem = {"delta": 0.125, "m2": 0.5 / max(self.lam**0.5, 1), "sigma": 0.25 + self.alpha / 4}
        radius = theorem if radius_rule == "theorem" else {"alpha": self.alpha}
        arguments = {"dim": self.dim, "arms": self.arms, "lam": self.lam, **radius}
        rounds = np.arange(self.rounds)
        forced = np.where(rounds < self.warm_up, rounds % self.arms, FREE)
        script = Script(arguments, pool[:, 0], rewards[:, 0], forced, (rounds + 1) % self.batch == 0)
        if not self.close_calls:
            return script
        picks = _close_calls(script, actions, rewards, model, intercept)
        return replace(script, offers=pool[rounds, picks], rewards=rewards[rounds, picks])


def _close_calls(script: Script, actions: FloatArray, rewards: FloatArray, model: str, intercept: str) -> list[int]:
    """In each round, the offer whose two best scores are nearest: there a small error changes the choice."""
    if intercept != "none":
        actions = np.insert(actions, 0, 1, axis=-1)
    guide = SoundLearner(**script.arguments | {"dim": actions.shape[-1]}, model=model, method="sherman_morrison")
    picks = []
    for pool, paid, forced in zip(actions, rewards, script.forced.tolist(), strict=True):
        scores = guide.scores(pool)
        second, best = np.sort(scores)[:, -2:].T
        gaps = (best - second) / (np.abs(scores).max(axis=1) + 1e-9)
        picks.append(pick := int(np.argmin(np.where(gaps > _CLOSEST, gaps, np.inf))))
        chosen = int(np.argmax(scores[pick])) if forced == FREE else forced
        guide.update(chosen, pool[pick, 0] if model == "disjoint" else pool[pick], paid[pick, chosen])
    return picks


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario("plain", "more arms than features, and norms other than 1", 3, 5, 0.25, 1.75),
        Scenario("wide", "more features than arms, and a large λ", 7, 3, 3.0, 0.625),
        Scenario("untrained", "many arms that have no data yet", 2, 16, 0.125, 0.375),
        Scenario("ties", "repeated actions with equal scores", 3, 6, 0.5, 1.25, features=_repeated, clicks=True),
        Scenario("zeros", "zero features, actions and rewards", 5, 4, 0.375, 0.75, features=_sparse, clicks=True),
        Scenario("collinear", "features that are sums of others", 4, 6, 1.5, 2.5, features=_collinear),
        Scenario("warm_up", "updates for arms that the learner did not choose", 4, 3, 0.625, 1.5, warm_up=12),
        Scenario("batches", "six choices, then their six updates", 3, 4, 0.75, 1.375, batch=6),
        Scenario("close_calls", "two best scores nearly equal", 3, 4, 0.375, 1.625, 120, warm_up=4, close_calls=True),
        Scenario("long", "a long run", 4, 3, 6.0, 2.25, 1200, warm_up=3, close_calls=True),
        Scenario(
            "unscaled",
            "features of sizes 1, 10 and 100",
            *(3, 4, 0.5, 0.75),
            features=lambda rng, shape: rng.normal(size=shape) * [1, 10, 100],
            hard=True,
        ),
        Scenario(
            "large",
            "large features and λ: det V is past 1e308",
            *(24, 3, 2.0**44, 1.5, 20),
            features=lambda rng, shape: _uneven(rng, shape) * 2**22,
            hard=True,
        ),
        Scenario(
            "uncentred",
            "features that all lie near 4000",
            *(3, 4, 0.5, 0.75, 30),
            features=lambda rng, shape: rng.normal(4000, 25, shape),
            hard=True,
        ),
    )
}
