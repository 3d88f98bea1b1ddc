"""One scenario, played and audited."""

from dataclasses import dataclass

import numpy as np

from linucb_check.allowance.estimates import RoundingEstimate
from linucb_check.allowance.rule import CAP, EPSILON
from linucb_check.auditing import audit
from linucb_check.diagnosis import Case
from linucb_check.diagnosis.stage import STAGES, first_wrong
from linucb_check.engine.findings import CheckResult
from linucb_check.testing.playing import Game, Subject
from linucb_check.testing.scenarios import Scenario
from linucb_check.testing.script import Script

# For the choices of a learner of unknown type, on ordinary data: several times what float32 loses there.
_CHOICE_RTOL = 2e-4


def _doubted(case: Case) -> list[CheckResult]:
    """Return the checks whose errors are more than sound learners make, though no fault is proved, earliest first."""
    found = (check for check in case.checks.values() if check.verdict == "undecided" and check.id in STAGES)
    return sorted((c for c in found if c.failure or c.id == "choice"), key=lambda check: check.first_round or 0)


@dataclass(frozen=True, eq=False)
class Trial:
    scenario: Scenario
    script: Script
    game: Game
    case: Case | None  # None if the learner broke down with nothing wrong before
    failed_in: int = 0  # the round; 0 if it passed
    problem: str = ""

    @staticmethod
    def of(subject: Subject, scenario: Scenario, script: Script) -> "Trial":
        game = Game(subject, script)
        crashed = Trial(scenario, script, game, None, len(game.chosen), f"In round {len(game.chosen)}, {game.error}")
        if game.error and len(game.chosen) == 1:
            return crashed
        trace, rtol = game.trace(), None
        if subject.declared.dtype is None and not scenario.hard and not game.logged:
            trace, rtol = trace.with_settings(dtype="float64"), _CHOICE_RTOL
        case = Case(trace, audit(trace, rtol=rtol, jobs=1, diagnose=False), rtol)
        if case.failures:
            id = min(case.failures, key=case.failures.__getitem__)
            return Trial(scenario, script, game, case, case.failures[id], f"{id}: {case.checks[id].message}")
        if game.error:  # only now, as a crash often follows from a wrong step
            return crashed
        for check in _doubted(case):  # with no numbers of one round, only the whole run shows it
            round = check.first_round if check.failure and check.first_round else len(script)
            return Trial(scenario, script, game, case, round, f"{check.id}: {check.message}")
        return Trial(scenario, script, game, case)

    @property
    def stage(self) -> str | None:
        if not (self.case and self.failed_in):
            return None
        return first_wrong(self.case) or next((STAGES[check.id] for check in _doubted(self.case)), "choice")

    @property
    def proved(self) -> set[str]:
        checks = self.case.checks.values() if self.case else ()
        return {check.id for check in checks if check.group == "implementation" and check.verdict == "proved"}

    def is_past_the_dtype(self) -> bool:
        """Whether a sound learner might fail here too: rounding is not ruled out, or may well reach the cap."""
        if self.scenario.hard and self.case and not self.case.failures and not self.game.error:
            return True
        offers, rounds = self.script.offers.reshape(-1, self.scenario.dim), len(self.script)
        lam = self.script.arguments["lam"]
        V = offers.T @ offers * (rounds / len(offers)) + lam * np.eye(self.scenario.dim)
        nothing, updates = np.zeros((1, len(V))), np.array([rounds], float)
        estimate = RoundingEstimate.of(EPSILON[self.game.dtype], V[None], nothing, nothing, updates, lam)
        return self.scenario.hard and bool(estimate.W_shares.max() ** 2 >= CAP)
