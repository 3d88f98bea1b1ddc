"""LinUCB in floats, round by round, by each of the usual methods. It proves nothing: it makes runs to audit."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from linucb_check.model.changes import Changes
from linucb_check.model.radius import FloatRadius

Method = Literal["solve", "inverse", "cholesky", "sherman_morrison"]
METHODS: tuple[Method, ...] = ("solve", "inverse", "cholesky", "sherman_morrison")


class Learner:
    """Each array has a row for each lane. An offer is K actions, or one context for all lanes."""

    def __init__(
        self, rule: FloatRadius, V: NDArray[Any], b: NDArray[Any], lam: float, method: Method = "cholesky"
    ) -> None:
        """It starts from that state, and computes in its dtype."""
        self._rule, self._method, self._first_logdet = rule, method, b.shape[1] * math.log(lam)
        self.V, self.b, self.W = V.copy(), b.copy(), np.linalg.inv(V)
        self.theta = np.vecdot(self.W, b[:, None])
        self._growth = np.linalg.slogdet(V / lam).logabsdet.tolist()  # log(det V/λ^d)
        self.radius = rule(max(0.0, sum(self._growth)))

    @staticmethod
    def untrained(lanes: int, dim: int, lam: float, dtype: Any = float) -> tuple[NDArray[Any], NDArray[Any], float]:
        return np.tile(np.eye(dim, dtype=dtype) * lam, (lanes, 1, 1)), np.zeros((lanes, dim), dtype), lam

    def scores(self, offer: NDArray[Any]) -> NDArray[Any]:
        a = np.asarray(offer, self.V.dtype)
        return np.vecdot(a, self.theta) + self.radius * np.sqrt(np.vecdot(np.vecdot(self.W, a[..., None, :]), a))

    def learn(self, lane: int, action: NDArray[Any], reward: float) -> None:
        a, V, b, W = np.asarray(action, self.V.dtype), self.V[lane], self.b[lane], self.W[lane]
        V += np.outer(a, a)
        b += reward * a
        gain = W @ a
        u = a @ gain
        if self._method == "sherman_morrison":
            W -= np.outer(gain, gain) / (1 + u)
        elif self._method == "cholesky":
            root = np.linalg.inv(np.linalg.cholesky(V))
            W[:] = root.T @ root
        else:
            W[:] = np.linalg.inv(V) if self._method == "inverse" else np.linalg.solve(V, np.eye(len(V), dtype=V.dtype))
        self.theta[lane] = np.linalg.solve(V, b) if self._method == "solve" else W @ b
        self._grow(lane, float(np.log1p(u)))

    def go_through(self, changes: Changes, refill: float) -> None:
        """Any changes, after which each lane that they touched is inverted afresh. A discount keeps `refill`·I."""
        for lane in set(changes.lanes.tolist()):
            V, b = self.V[lane], self.b[lane]
            gram = np.zeros((len(b) + 1,) * 2)
            gram[:-1, :-1], gram[:-1, -1] = V, b
            gram = changes[changes.lanes == lane].roughly_applied(gram, refill * np.eye(len(gram)))
            V[:], b[:] = (gram + gram.T)[:-1, :-1] / 2, gram[:-1, -1]
            self.W[lane], self.theta[lane] = np.linalg.inv(V), np.linalg.solve(V, b)
            self._grow(lane, np.linalg.slogdet(V).logabsdet - self._first_logdet - self._growth[lane])

    def _grow(self, lane: int, step: float) -> None:
        self._growth[lane] += step
        self.radius = self._rule(max(0.0, sum(self._growth)))

    def logged(self, name: str, lane: int) -> Any:
        """The value that a trace logs under this name after an update."""
        if name == "logdet":
            return self._first_logdet + self._growth[lane]
        return {"V": self.V, "b": self.b, "W": self.W, "theta": self.theta}[name][lane].copy()

    def factor(self) -> NDArray[Any]:
        """An S with SSᵀ = W, of the first lane."""
        return np.linalg.cholesky(self.W[0])


class SquareRootLearner(Learner):
    """Keeps a factor S of W = SSᵀ (Potter's update), which loses half as many digits as Sherman–Morrison."""

    def __init__(self, rule: FloatRadius, V: NDArray[Any], b: NDArray[Any], lam: float, *, keep_sums: bool) -> None:
        super().__init__(rule, V, b, lam)
        # [S | θ̂] of each lane, so that one product gives an action's width and mean.
        self._both = np.concatenate([np.linalg.inv(np.linalg.cholesky(V)).mT, self.theta[..., None]], axis=2)
        self.theta, self._keep_sums = self._both[..., -1], keep_sums

    def scores(self, offer: NDArray[Any]) -> NDArray[Any]:
        is_shared = len(self._both) == 1 and offer.ndim == 2
        seen = offer.dot(self._both[0]) if is_shared else (offer[..., None, :] @ self._both)[:, 0]
        return seen[:, -1] + self.radius * np.sqrt(np.vecdot(seen[:, :-1], seen[:, :-1]))

    def learn(self, lane: int, action: NDArray[Any], reward: float) -> None:
        both = self._both[lane]
        seen = action.dot(both)
        u, gain = float(seen[:-1].dot(seen[:-1])), both[:, :-1].dot(seen[:-1])
        root = math.sqrt(1 + u)
        seen[-1] = (seen[-1] - reward) * (1 + 1 / root)
        both -= gain[:, None] * (seen / (1 + u + root))
        self._grow(lane, math.log1p(u))
        if self._keep_sums:
            self.V[lane] += np.outer(action, action)
            self.b[lane] += reward * action

    def logged(self, name: str, lane: int) -> Any:
        return self.factor(lane) @ self.factor(lane).T if name == "W" else super().logged(name, lane)

    def factor(self, lane: int = 0) -> NDArray[Any]:
        return self._both[lane, :, :-1].copy()
