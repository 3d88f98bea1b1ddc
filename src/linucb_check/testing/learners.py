"""Learners to drive: sound ones in the four usual methods, and one for each fault that the diagnosis knows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from linucb_check.diagnosis.faults import FAULTS
from linucb_check.diagnosis.variant import Floats, Variant
from linucb_check.errors import InputError

Method = Literal["solve", "inverse", "cholesky", "sherman_morrison"]
METHODS: tuple[Method, ...] = ("solve", "inverse", "cholesky", "sherman_morrison")


class SoundLearner:
    """Textbook LinUCB. The radius is `alpha`, or else the theorem's."""

    def __init__(
        self,
        dim: int,
        arms: int,
        lam: float,
        alpha: float | None = None,
        *,
        delta: float = 0.05,
        m2: float = 1.0,
        sigma: float = 1.0,
        model: str = "shared",
        method: Method = "cholesky",
        dtype: str = "float64",
    ) -> None:
        if method not in METHODS:
            raise InputError(f"method is {method!r}: use one of {', '.join(METHODS)}")
        self.lam, self.alpha, self.delta, self.m2, self.sigma = lam, alpha, delta, m2, sigma
        self.method, self.dtype, self.disjoint = method, dtype, model == "disjoint"
        blocks, self.identity = arms if self.disjoint else 1, np.eye(dim, dtype=dtype)
        self.V, self.W = np.stack([self.identity * lam] * blocks), np.stack([self.identity / lam] * blocks)
        self.b, self.theta = np.zeros((blocks, dim), dtype), np.zeros((blocks, dim), dtype)
        self.growth = np.zeros(blocks)  # log(D/D_0)

    def radius(self) -> float:
        if self.alpha is not None:
            return self.alpha
        noise = self.sigma * (2 * np.log(1 / self.delta) + self.growth.sum()) ** 0.5
        return float(max(1, self.lam**0.5 * self.m2 + noise))

    def scores(self, offer: Floats) -> NDArray[Any]:
        a = np.asarray(offer, self.dtype)
        variance = np.vecdot(np.vecdot(self.W, a[..., None, :]), a)
        return np.vecdot(a, self.theta) + self.radius() * np.sqrt(variance)

    def select(self, offer: Floats) -> int:
        return int(np.argmax(self.scores(offer)))

    def update(self, chosen: int, offer: Floats, reward: float) -> None:
        a, k = np.asarray(offer if self.disjoint else offer[chosen], self.dtype), chosen * self.disjoint
        V, b, W = self.V[k], self.b[k], self.W[k]
        V += np.outer(a, a)
        b += reward * a
        if self.method == "sherman_morrison":
            gain = W @ a
            W -= np.outer(gain, gain) / (1 + a @ gain)
        elif self.method == "cholesky":
            root = np.linalg.inv(np.linalg.cholesky(V))
            W[:] = root.T @ root
        else:
            W[:] = np.linalg.inv(V) if self.method == "inverse" else np.linalg.solve(V, self.identity)
        self.theta[k] = np.linalg.solve(V, b) if self.method == "solve" else W @ b
        if self.alpha is None:
            self.growth[k] = np.linalg.slogdet(V / self.lam).logabsdet

    def state(self, chosen: int) -> dict[str, Any]:
        k = chosen * self.disjoint
        return {"V": self.V[k], "b": self.b[k], "W": self.W[k], "theta": self.theta[k], "radius": self.radius()}


class _Widened(SoundLearner):
    """Hands its float32 results over as float64."""

    def scores(self, offer: Floats) -> Floats:
        return super().scores(offer).astype(float)

    def state(self, chosen: int) -> dict[str, Any]:
        return {name: np.asarray(value, float) for name, value in super().state(chosen).items()}


class FaultyLearner:
    """Plays a `Variant` round by round."""

    def __init__(
        self,
        switches: dict[str, Any],
        dim: int,
        arms: int,
        lam: float,
        alpha: float | None = None,
        *,
        model: str = "shared",
        **settings: Any,
    ) -> None:
        radius: dict[str, Any] = {"rule": "theorem"} if alpha is None else {"alpha": alpha}
        self.variant = replace(Variant(lam, model == "disjoint", **radius, **settings), **switches)
        self.dim, self.arms, self.rounds, self.earlier = dim, arms, 0, -1
        self.declares_intercept = settings.get("intercept", "none") != "none"
        self.blocks = arms if self.variant.disjoint and self.variant.target != "all" else 1
        # Each arm's sums: as last refreshed, one update before that, and up to date.
        self.sums = np.zeros((3, self.blocks, dim + 2, dim + 2))
        self.previous = self.sums[1].copy()
        self._refresh()

    def scores(self, offer: Floats) -> Floats:
        outlook = self.variant.outlook(self.models, np.arange(self.blocks)[None], self._actions(offer))
        return self.variant.scores(outlook, self.variant.radii(outlook, np.zeros(1))[0])[0][0]

    def select(self, offer: Floats) -> int:
        return int(np.argmax(self.scores(offer)))

    def update(self, chosen: int, offer: Floats, reward: float) -> None:
        variant, actions = self.variant, self._actions(offer)
        self.rounds += 1
        earlier, self.earlier = chosen if self.earlier < 0 else self.earlier, chosen
        rounds, count, played, before = np.array([[self.rounds], [actions.shape[1]], [chosen], [earlier]])
        (k,), row = variant.rows(rounds, actions, count, played, before, np.array([reward]))
        self.previous[k] = self.sums[2, k]
        self.sums[2, k] = variant.gamma * self.previous[k] + row.T @ row
        updates = self.sums[2, k, -2, -2].astype(int) if variant.period_per_arm else rounds[0]
        if variant.last_refresh(updates) == updates and self.rounds not in variant.unrefreshed:
            refreshed = k if variant.period_per_arm else slice(None)
            self.sums[0, refreshed], self.sums[1, refreshed] = self.sums[2, refreshed], self.previous[refreshed]
        self._refresh()

    def state(self, chosen: int) -> dict[str, Any]:
        k = np.array([chosen % self.blocks])
        names = ["V", "b", "W", "theta", "logdet"] + ["det"] * bool(self.variant.overflows)
        state = {name: self.variant.state(name, self.models, k, k + 2 * self.blocks)[0] for name in names}
        outlook = self.variant.outlook(self.models, np.arange(self.blocks)[None], np.zeros((1, self.blocks, self.dim)))
        state |= {name: value[0] for name, value in self.variant.radii(outlook, np.zeros(1))[1].items()}
        if "det" in state:
            state["det"] = np.exp(state["det"])
        if len(state["b"]) != self.dim + self.declares_intercept:  # no trace of the declared shape could hold it
            return {name: value for name, value in state.items() if not np.ndim(value)}
        return state

    def _actions(self, offer: Floats) -> Floats:
        return np.broadcast_to(offer, (self.arms, self.dim))[None] if self.variant.disjoint else np.asarray(offer)[None]

    def _refresh(self) -> None:
        older = self.blocks + np.tile(np.arange(self.blocks), 3)
        self.models = self.variant.models(self.sums.reshape(-1, self.dim + 2, self.dim + 2), older)


def faulty_learner(cause: str, form: int = 0, **settings: Any) -> Callable[..., Any]:
    """A factory, as `check_implementation` takes, of learners that commit a fault in one of its forms."""
    if cause not in FAULTS:
        raise InputError(f"there is no fault {cause!r}: use one of {', '.join(FAULTS)}")
    if cause == "not_copied":
        raise InputError("not_copied is a fault of the log, so no learner commits it")
    if not FAULTS[cause].forms:
        learner = _Widened if cause == "lower_precision" else SoundLearner
        return partial(learner, method="sherman_morrison", dtype="float32", **settings)
    chosen = FAULTS[cause].forms[form]
    return partial(
        FaultyLearner, chosen.switches | ({chosen.fitted: chosen.example} if chosen.fitted else {}), **settings
    )
