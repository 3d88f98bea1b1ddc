"""The state, the radius and the scores of a round, beside what was logged."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Num
from linucb_check.arithmetic.floats import widened
from linucb_check.checks.registry import DELTA, EVERY_OFFER, OFFER, RADIUS, STAR, Need
from linucb_check.enclose.enclosures import LOGGED_ARRAYS
from linucb_check.report.views.explain.notation import aligned, matrix, number, vector
from linucb_check.report.views.explain.one_round import OneRound
from linucb_check.report.views.explain.states import pivots
from linucb_check.trace import Run

_WIDTH = 116
_RULES = {"theorem": "max{1, ρ_t}", "fixed": "α", "logged": "as logged", "formula": "the formula"}
_MOST_PIVOTS = 64  # they are found one number at a time


def _section(title: str, rows: list[list[str]]) -> list[str]:
    return ["", title, *(f"  {line}" for line in aligned(rows))]


def _entry(name: str, true: list[str], logged: list[str]) -> list[list[str]]:
    """The logged value goes beside the true one, or under it when the two would not fit."""
    if logged and len(true[0]) + len(logged[0]) + 32 <= _WIDTH:
        true, logged = (
            [f"{a}   {'logged' if i == 0 else '':6}  {b}" for i, (a, b) in enumerate(zip(true, logged, strict=True))],
            [],
        )
    labelled = ((name, "=", true), ("  logged", "", logged))
    return [
        [*((label, sign) if i == 0 else ("", "")), line]
        for label, sign, lines in labelled
        for i, line in enumerate(lines)
    ]


class Working:
    def __init__(self, trace: Run, one: OneRound, size: int) -> None:
        self.trace, self.one, self.size = trace, one, size
        self.q, self.index, self.facts = one.q, one.index, one.audit.facts
        self.block, self.batch = self.facts.block, self.facts.batch
        self.lane, index = int(self.block.lane[one.index]), one.index
        self.played = list(dict.fromkeys(one.q.played[:, 0].tolist()))
        self.stale = bool((self.block.states_before("held", index) != self.block.states_before("fresh", index)).any())

    def lines(self) -> Iterator[str]:
        one = self.one
        yield from self._heading()
        yield from self._state(f"Before the round (t − 1 = {one.t - 1:,})", one.before, logged=False)
        if (held := int(self.block.states_before("held", self.index)[self.lane])) != one.before:
            yield from self._state("What the learner held, from its last refresh", held, logged=False)
        yield from self._radius()
        yield from self._scores()
        yield from self._played()
        held = int(self.block.held_after[self.index])
        yield from [] if self.block.is_plain else self._changes()
        update = "V += A·Aᵀ, b += X·A, and " * self.block.is_plain
        title = f"After the round (t = {one.t:,}): {update}Gauss–Jordan on [V | I]"
        yield from self._state(title, one.after, logged=held == one.after)
        if held != one.after:
            yield from self._state("What the learner held after it, not having refreshed", held, logged=True)

    def _logged(self, name: str) -> Any:
        log = self.batch.logged.get(name)
        return log.at(self.index) if log is not None and log.present[self.index] else None

    def _arm(self, k: int) -> str:
        labels = self.trace.arm_labels
        return f"{k} ({labels[k]})" if labels and k < len(labels) else str(k)

    def _heading(self) -> Iterator[str]:
        settings, failing = self.facts.settings, [check.id for check in self.one.judged() if not self.one.holds(check)]
        found = f"not holding: {', '.join(failing)}" if failing else "every check holds"
        yield f"Round {self.one.t:,} of {self.trace.name or 'the trace'}; {found}."
        symbols = {"lam": "λ", "alpha": "α", "delta": "δ", "m2": "m2", "sigma": "σ", "L": "L"}
        given = [f"{s} = {number(v)}" for name, s in symbols.items() if (v := getattr(settings, name)) is not None]
        yield f"d = {self.block.dimension}, {', '.join(given)}. A number is exact unless it has ≈.".replace("= ≈", "≈ ")
        if self.block.settings.has_arms:
            yield f"The model is disjoint: the matrices are the block of arm {self._arm(self.lane)}, which was played."
        if self.block.d > self.size:
            yield f"Shown are {self.size} of {self.block.d} rows and columns: --size gives more."

    def _state(self, title: str, index: int, logged: bool) -> list[str]:
        states, size, count = self.one.states, self.size, min(self.size, _MOST_PIVOTS)
        V, b, W, theta = (states.corner(name, index, size + 1) for name in LOGGED_ARRAYS)

        def both(name: str, true: Any, write: Any, field: str | None = None) -> list[list[str]]:
            value = self._logged(field or name) if logged else None
            return _entry(name, write(true), [] if value is None else write(value))

        def as_matrix(values: Any) -> list[str]:
            return matrix(values, size)

        def as_vector(values: Any) -> list[str]:
            return [vector(values, size)]

        rows = both("V", V, as_matrix) + both("b", b, as_vector)
        rows += _entry("pivots", [vector(pivots(states, index, count + 1), count)], [])
        rows += both("D = ∏p", states.det(index), lambda x: [number(x)], "det")
        if logged and self._logged("logdet") is not None:
            rows += both("log D", states.field.log(states.det(index)), lambda x: [number(x)], "logdet")
        rows += both("W = V⁻¹", W, as_matrix, "W")
        return _section(title, rows + both("θ̂ = W·b", theta, as_vector, "theta"))

    def _radius(self) -> list[str]:
        q, rows = self.q, []
        if self.one.has(DELTA):
            rows += _entry("ρ_t = √λ·m2 + σ√(2·log(1/δ) + log(D_{t−1}/D_0))", [number(q.rho)], [])
        if self.one.has(RADIUS):
            rule = _RULES[q.settings.radius_rule or ""]
            stale = self.stale and q.settings.radius_rule in ("theorem", "formula")
            rows += _entry(f"√β_t = {rule}", [number(q.radius)], []) if stale else []
            name, logged = "√β_t that the learner held" if stale else f"√β_t = {rule}", self._logged("radius")
            rows += _entry(name, [number(q.held_radius)], [] if logged is None else [number(logged)])
            if (logged := self._logged("beta")) is not None:
                rows += _entry("β_t", [number(q.held_radius * q.held_radius)], [number(logged)])
        formula = f", by the formula {q.settings.radius_formula}" * (q.settings.radius_rule == "formula")
        return _section(f"The radius{formula}", rows) if rows else []

    def _scores(self) -> list[str]:
        q, index = self.q, self.index
        count, chosen, has_set = self.batch.count[index], self.batch.chosen[index], self.facts.has_set[index]
        listed = list(range(count)) if self.batch.offered[index] else [chosen]
        listed = [k for k in listed if self.batch.available is None or self.batch.available[index, k]]
        actions = [vector(widened(self.batch.actions[index, k]), self.size) for k in listed]
        names = [("A_t" if k == 0 else f"vertex {k - 1}") if has_set else self._arm(k) for k in listed]
        names = names if self.batch.offered[index] or self.block.settings.has_arms else ["A_t"]
        columns = {"action": names, **({"a": actions} if max(map(len, actions)) <= 30 else {})}
        numbers = {"⟨θ̂, a⟩": q.held[0], "√(aᵀWa)": q.held[1]}
        numbers |= {"U_t(a)": q.held_scores} if self.one.has(RADIUS) else {}
        numbers |= {"logged": logged[:, None]} if (logged := self._logged("scores")) is not None else {}
        numbers |= {"U_t, fresh": q.scores} if self.stale and self.one.has(RADIUS) else {}
        numbers |= {"⟨θ*, a⟩": q.means} if self.one.has(STAR) else {}
        columns |= {name: [number(values[k, 0]) for k in listed] for name, values in numbers.items()}
        best = np.zeros(count, bool)
        if self.one.has(RADIUS, OFFER) and not self._is_curved():
            rivals = q.held_scores.where(
                np.isin(np.arange(q.held_scores.shape[0]), listed)[:, None], q.held_scores.least()
            )
            best = ~(q.held_scores >= rivals.top(len(self.played))[-1]).fails[:, 0]
        marks = [["played"] * int(k in self.played) + ["best"] * int(best[k]) for k in listed]
        columns[""] = [f"← {', '.join(mark)}" if mark else "" for mark in marks]
        state = ", in the state that the learner held" * self.stale
        title = f"The scores: U_t(a) = ⟨θ̂, a⟩ + √β_t·√(aᵀWa){state}"
        lines = _section(title, [list(columns), *map(list, zip(*columns.values(), strict=True))])
        if self._is_curved() and self.one.has(RADIUS):
            lines.append(f"  The best score over the set is {number(q.held_played_score + q.held_shortfall)}.")
        return lines + ["  The round is forced, so its choice is not judged."] * bool(self.batch.forced[index])

    def _is_curved(self) -> bool:
        curved = self.facts.curved
        return curved is not None and bool(curved[self.index])

    def _played(self) -> list[str]:
        q, rewards, rows = self.q, np.atleast_1d(self.batch.reward[self.index]), []
        for place, k in enumerate(self.played):
            rows += [["A_t", "the action played", vector(widened(self.batch.actions[self.index, k]), self.size)]]
            rows += [["X_t", "its reward", number(rewards[place])]]
            if self.batch.weight is not None:
                rows += [["w_t", "its weight", number(np.atleast_1d(self.batch.weight[self.index])[place])]]
        if self.batch.delay is not None:
            rows += [["", "the round at whose end it arrives", f"{self.one.t + self.batch.delay[self.index]:,}"]]
        if len(self.played) == 1:
            rows += [["u_t", "A_tᵀ·W_{t−1}·A_t", number(q.width * q.width)]]
        (sums, column), several = self.one.sums, "s" * (len(self.played) > 1)
        lines: list[tuple[str, str, Callable[[], Num], tuple[Need, ...]]] = [
            ("ε_t", f"the best score{several} − the played one{several}", lambda: q.shortfall, (RADIUS, OFFER)),
            ("s_t", "ε_t if the choice is accepted, else 0", lambda: q.slack, (RADIUS, OFFER)),
            ("e_t", "‖θ̂_{t−1} − θ*‖ in the V_{t−1} norm", lambda: q.error, (STAR,)),
            ("r_t", f"the best mean{several} − the played one{several}", lambda: q.regret, (STAR, OFFER)),
            ("R_t", "r_1 + … + r_t", lambda: sums.total_regret[column], (STAR, EVERY_OFFER)),
        ]
        rows += [[symbol, meaning, number(read())] for symbol, meaning, read, needs in lines if self.one.has(*needs)]
        return _section("The round", rows)

    def _changes(self) -> list[str]:
        changes = self.block.leading[self.one.made.states]
        changes, rows = changes[changes.rounds == self.one.t - 1], []
        for lane, row, weight, keep in zip(
            changes.lanes, changes.rows, changes.factors("weights"), changes.factors("keeps"), strict=True
        ):
            arm = [f"arm {self._arm(lane)}"] * self.block.settings.has_arms
            if keep != 1:
                faded = "V ← γV" if self.block.settings.discount_lam else "V ← λI + γ(V − λI)"
                rows += [[*arm, f"{faded}, b ← γb", f"γ = {number(keep)}"]]
            else:
                sign, A = "+" if weight > 0 else "−", vector(row[:-1], self.size)
                rows += [
                    [
                        *arm,
                        f"V {sign}= w·A·Aᵀ, b {sign}= w·X·A",
                        f"w = {number(abs(weight))}, X = {number(row[-1])}, A = {A}",
                    ]
                ]
        more = [f"  … and {len(rows) - 2 * self.size:,} more"] * (len(rows) > 2 * self.size)
        return _section("What is learned at its end", rows[: 2 * self.size] or [["nothing"]]) + more
