"""Hold each thing that a learner logged against what it logged as the inputs of that step."""

from dataclasses import dataclass, field, replace

import numpy as np

from linucb_check.allowance.rule import CAP
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.diagnosis.case import Case
from linucb_check.diagnosis.evidence import MATRICES, Probes
from linucb_check.diagnosis.fitting import Search
from linucb_check.diagnosis.models import Outlook
from linucb_check.diagnosis.rerun import STATE, Rerun
from linucb_check.diagnosis.systems import at_once
from linucb_check.trace.batch import Flags, Indices, Logged


@dataclass(frozen=True)
class Step:
    """One field, with the rounds that log it on the first axis of each array."""

    rounds: Indices
    logged: FloatArray
    expected: FloatArray  # from its own inputs, with true values for those that were not logged
    true: FloatArray
    allowed: FloatArray
    size: FloatArray
    is_own: Flags  # whether all the inputs were logged
    parts: dict[str, FloatArray] = field(default_factory=dict)  # for telling the shape of a difference

    def _most(self, errors: FloatArray) -> FloatArray:
        return np.nan_to_num(errors, nan=np.inf).reshape(len(errors), -1).max(axis=1)

    @property
    def is_sound(self) -> bool:
        """In every round whose inputs were logged. Where none were, the true ones may do."""
        holds = self._most(abs(self.logged - self.expected) - self.allowed) <= 0
        judged = self.is_own & np.isfinite(self._most(abs(self.expected))) if self.is_own.any() else slice(None)
        return bool(holds[judged].all()) and bool(holds[judged].size)

    @property
    def is_broken(self) -> bool:
        """Plainly and in most rounds, as the inputs that a fault leaves may be badly conditioned."""
        errors = self._most((abs(self.logged - self.expected) - self.allowed) / self.size)[self.is_own]
        return bool(2 * np.sum((errors > CAP) & np.isfinite(errors)) > len(errors))

    def inherits(self, round: int) -> bool:
        """Whether its own inputs explain nearly all of the error in that round."""
        own, whole = (self._most(abs(self.logged - other) / self.size) for other in (self.expected, self.true))
        return bool(((self.rounds == round) & (10 * own < whole)).any())


def held_steps(case: Case) -> dict[str, Step]:
    """By check, over the rounds around the first failure. Scores need the state of every arm, which may be too much."""
    search = case.near
    if case.is_too_large:
        search = replace(search, probes=search.probes.only(STATE))
    if not search.probes.logged:
        return {}
    own = _Own(search, search.judge.replay(search.base, search.probes))
    steps = own.of_the_state()
    return steps | (own.of_the_offer(own.replay.outlook) if own.replay.outlook else {})


def _few_states(search: Search) -> dict[str, Logged]:
    """Return the probed fields. One that takes a matrix to judge has only a few rounds, from its first wrong one."""
    logged, most = dict(search.probes.logged), at_once(search.judge.excerpt.actions.shape[2] + 1)
    for name in logged.keys() & STATE - {"b"}:
        counts, wrong = logged[name].present.cumsum(), search.baseline.wrong[name]
        skipped = np.clip(counts[wrong.argmax()] - 2, 0, max(counts[-1] - most, 0))
        logged[name] = replace(
            logged[name], present=logged[name].present & (skipped < counts) & (counts <= skipped + most)
        )
    return logged


def _inverses(matrices: FloatArray) -> FloatArray:
    """NaN where there is none."""
    found = np.full_like(matrices, np.nan)
    usable = np.isfinite(np.linalg.slogdet(matrices).logabsdet)
    found[usable] = np.linalg.inv(matrices[usable])
    return found


class _Own:
    """The replayed states, with the learner's own values in place of the true ones wherever it logged them."""

    def __init__(self, search: Search, replay: Rerun) -> None:
        self.search, self.replay, self.logged = search, replay, _few_states(search)
        # For each field and state, the probe that logs it, or −1.
        self.probe = {name: np.full(len(replay.models.b), -1) for name in ("V", "b", "W", "theta")}
        for name in self.probe.keys() & self.logged.keys():
            present = self.logged[name].present
            self.probe[name][replay.after[present]] = np.flatnonzero(present)
        self.has = {name: probes >= 0 for name, probes in self.probe.items()}
        self.has_matrix = self.has["V"] | self.has["W"]

    def _true(self, name: str, states: Indices) -> FloatArray:
        return self.search.base.state(name, self.replay.models, states, states)

    def _own(self, name: str, states: Indices) -> FloatArray:
        """Return each value as it was logged, or else as it follows from what was."""
        found = np.empty((len(states), *[self.replay.models.b.shape[1]] * (2 if name in MATRICES else 1)))
        is_logged, inverse = self.has[name][states], "W" if name == "V" else "V"
        is_implied = ~is_logged & self.has[inverse][states] & (name in MATRICES)
        if is_logged.any():
            found[is_logged] = self.logged[name].values[self.probe[name][states[is_logged]]]
        if is_implied.any():
            found[is_implied] = _inverses(self._own(inverse, states[is_implied]))
        if (rest := ~is_logged & ~is_implied).any():
            found[rest] = self._product(states[rest]) if name == "theta" else self._true(name, states[rest])
        return found

    def _times_W(self, states: Indices, rows: FloatArray, entrywise: bool = False) -> FloatArray:
        found, is_own = np.empty(rows.shape), self.has_matrix[states]
        found[~is_own] = self.replay.models.used.times("W", states[~is_own], rows[~is_own], entrywise)
        for state in np.unique(states[is_own]):
            found[states == state] = rows[states == state] @ self._own("W", np.array([state])).mT
        return found

    def _product(self, states: Indices) -> FloatArray:
        return self._times_W(states, self._own("b", states)[:, None], entrywise=True)[:, 0]

    def _step(self, name: str, expected: FloatArray, true: FloatArray, is_own: Flags, **parts: FloatArray) -> Step:
        """The arrays are for the probes that log the field."""
        log, search = self.logged[name], self.search
        rows, values = search.probes.rows[log.present], log.values[log.present]
        fit, places = search.baseline, log.present
        if name in MATRICES:  # the baseline may hold only their worst entries
            places = np.ones(len(rows), bool)
            fit = search.judge.compare(search.base, Probes(rows, {name: Logged(places, values)}))
        size = fit.size[name][places].reshape(expected.shape)
        size = np.fmax(size, parts.pop("size", abs(expected) if expected.ndim > 1 else 0))
        shares = np.broadcast_to(fit.allowed[name], fit.residual[name].shape)[places].reshape(size.shape)
        return Step(search.judge.excerpt.rounds[rows], values, expected, true, shares * size, size, is_own, parts)

    def _earlier(self, name: str) -> tuple[Indices, Indices]:
        """The states that log the field, and for each the one that its arm logged before, or −1."""
        present, search = self.logged[name].present, self.search
        states = self.replay.after[present]
        lanes = search.judge.excerpt.chosen[search.probes.rows[present]] * search.base.disjoint
        earlier = np.full(len(states), -1)
        for lane in np.unique(lanes):
            own = np.flatnonzero(lanes == lane)
            earlier[own[1:]] = states[own[:-1]]
        return states, earlier

    def _carried_on(self, name: str, states: Indices, earlier: Indices) -> FloatArray:
        """V or b if all that happened since the earlier state were done right."""
        kept, is_first, earlier = self.replay.models.kept, earlier < 0, np.where(earlier < 0, states, earlier)
        error = (self._own(name, earlier) - self._true(name, earlier)).T * (kept[states] / kept[earlier])
        return self._true(name, states) + np.where(is_first, 0, error).T

    def _before(self, name: str, states: Indices, earlier: Indices) -> FloatArray:
        """What each arm logged before. At its first round, the declared start if that is the textbook's."""
        excerpt, base = self.search.judge.excerpt, self.search.base
        identity = np.eye(self.replay.models.b.shape[1])
        start = {"V": identity * base.lam, "W": identity / base.lam}.get(name, np.zeros(len(identity)))
        is_cold = excerpt.start == 0 and not excerpt.before.any()
        first = np.where((self.replay.models.updates[states] <= 1) & is_cold, start.T[..., None], np.nan)
        return np.where(earlier >= 0, self._own(name, np.where(earlier < 0, states, earlier)).T, first).T

    def of_the_state(self) -> dict[str, Step]:
        steps = {}
        for name in sorted(self.logged.keys() & STATE):
            states, earlier = self._earlier(name)
            if name in ("det", "logdet"):
                expected, true = np.linalg.slogdet(self._own("V", states)).logabsdet, self._true(name, states)
                step = self._step(name, expected, true, self.has_matrix[states])
                if "logged_det" not in steps or self.search.is_wrong({name}):
                    steps["logged_det"] = step
                continue
            parts = {"before": self._before(name, states, earlier)}
            if name == "theta":
                expected, is_own = self._product(states), (self.has_matrix & self.has["b"])[states]
                parts["size"] = np.vecdot(abs(self._own("W", states)), abs(self._own("b", states)[:, None]))
            elif name == "W":
                is_own = self.has["V"][states]
                V = np.where(is_own[:, None, None], self._own("V", states), self._carried_on("V", states, earlier))
                expected = _inverses(V)
            else:
                expected, is_own = self._carried_on(name, states, earlier), earlier >= 0
            steps[f"logged_{name}"] = self._step(name, expected, self._true(name, states), is_own, **parts)
        return steps

    def of_the_offer(self, true: Outlook) -> dict[str, Step]:
        excerpt, rows, base = self.search.judge.excerpt, self.search.probes.rows, self.search.base
        outlook, states = true, true.index.ravel()
        if self.has_any:
            offers = true.features.reshape(len(states), -1, true.features.shape[2])
            distinct, places = np.unique(states, return_inverse=True)
            vectors = self._own("theta", distinct)[places, None], self._times_W(states, offers)
            mean, variance = (np.vecdot(offers, vector).reshape(true.mean.shape) for vector in vectors)
            outlook = replace(true, mean=mean, variance=variance)
        declared, shown = base.radii(true, excerpt.radius[rows])
        radius, steps = np.where(excerpt.radius[rows] > 0, excerpt.radius[rows], declared), {}
        true_scores, offered = base.scores(true, declared)[0], excerpt.offered(rows)
        for name in shown.keys() & self.logged.keys():
            present = self.logged[name].present
            steps["logged_beta"] = self._step(name, shown[name][present], shown[name][present], ~present[present])
        scores, is_own = np.where(offered, true_scores, -np.inf), np.zeros(len(rows), bool)
        if log := self.logged.get("scores"):
            part = np.s_[log.present, : log.values.shape[1]]
            mean, bonus = outlook.mean[part], (radius[:, None] * np.sqrt(outlook.variance))[part]
            known = (self.has_matrix & (self.has["theta"] | self.has["b"]))[true.index]
            # An arm that has not been logged is held to the true state, unless others can be held to their own.
            counted = (offered & (known | ~known.any(axis=1, keepdims=True)))[part]
            step = self._step(
                "scores",
                np.where(counted, mean + bonus, log.values[part]),
                np.where(counted, true_scores[part], log.values[part]),
                known[log.present].sum(axis=1) > 0,
                size=abs(mean) + bonus,
            )
            parts = {"mean": mean, "bonus": bonus, "offered": offered[part], "radius": radius[log.present]}
            steps["logged_scores"] = replace(step, parts=parts)
            scores[part], is_own = np.where(offered[part], log.values[part], -np.inf), log.present
        if log := self.logged.get("choice"):
            chosen, scores = excerpt.chosen[rows][log.present], scores[log.present]
            played, best = scores[np.arange(len(chosen)), chosen], scores.max(axis=1)
            size = np.nan_to_num(abs(scores), posinf=0).max(axis=1)
            allowed = self.search.baseline.allowed["choice"][log.present, 0] * size
            true_best = np.where(offered, true_scores, -np.inf)[log.present].max(axis=1)
            true_gap = true_best - true_scores[log.present][np.arange(len(chosen)), chosen]
            parts = {"scores": scores, "chosen": chosen.astype(float), "mean": true.mean[log.present]}
            rounds = excerpt.rounds[rows[log.present]]
            steps["choice"] = Step(rounds, played, best, played + true_gap, allowed, size, is_own[log.present], parts)
        return steps

    @property
    def has_any(self) -> bool:
        return any(has.any() for has in self.has.values())
