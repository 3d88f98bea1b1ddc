"""One pass over a trace in one ladder of arithmetics."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from linucb_check.arithmetic.environment import require_ieee_floats
from linucb_check.checks import Checks
from linucb_check.checks.facts import Facts
from linucb_check.enclose.ladder import RUNGS, Ladder
from linucb_check.engine.choices import Choices
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.findings import CheckResult, Findings, Status, Verdict
from linucb_check.engine.history import IntervalHistory, RereadHistory
from linucb_check.engine.premises import Premises
from linucb_check.engine.resolution import Resolver
from linucb_check.engine.tally import Tally
from linucb_check.engine.values import Ends, final_values, running_values
from linucb_check.engine.workers import enclosed_blocks
from linucb_check.model.block import blocks
from linucb_check.trace import Run
from linucb_check.trace.kind import Kind

Observer = Callable[[BlockAudit], None]


def block_facts(trace: Run, rtol: float | None = None, ties: str = "any", kind: Kind | None = None) -> Iterator[Facts]:
    facts = None
    for block in blocks(trace):
        facts = Facts(block, facts, rtol, ties, kind)
        yield facts


def _unshown(trace: Run, results: dict[str, CheckResult], decisive: int) -> str | None:
    settings, choice = trace.settings, results["choice"]
    logs = [id for id in results if id.startswith("logged_")] + ["radius"] * (settings.radius_rule == "logged")
    could_fail = decisive or settings.theta_star is not None or any(results[id].rounds_judged for id in logs)
    if could_fail or settings.policy != "linucb":
        return trace.unshown
    if choice.rounds_judged:
        why, log = "every offered action would have been accepted in every round", "rounds whose scores differ"
    else:
        why, log = "no choice could be judged", str(choice.lacking)
    return (
        f"nothing in this trace could have failed, since {why} and no value is logged. Log {log}, or any of "
        "`scores`, `theta`, `W`, `V` and `b`. If the choices are not LinUCB's, declare `policy: any`."
    )


def _status(results: dict[str, CheckResult], tallies: list[Tally], claims_theorem: bool, shown: bool) -> Status:
    violated = {id for id, result in results.items() if result.verdict == Verdict.VIOLATED}
    if violated - {"range", "confidence"}:
        return "fail"
    excused = any(tally.really_excused and tally.check.id != "beta_monotone" for tally in tallies)
    undecided = any(result.verdict == Verdict.UNDECIDED for result in results.values())
    uncovered = claims_theorem and (excused or "confidence" in violated)
    return "inconclusive" if undecided or uncovered or not shown else "pass"


def one_pass(
    trace: Run,
    ladder: Ladder,
    checks: Checks,
    *,
    rtol: float | None,
    ties: str,
    jobs: int | None,
    observers: Sequence[Observer] = (),
    kind: Kind | None = None,
) -> Findings:
    """Unless the run's `kind` is given, early blocks may judge a lemma that a later one withdraws."""
    require_ieee_floats()
    history, premises, choices, resolver = IntervalHistory(), Premises(), Choices(), Resolver()
    facts_of = partial(block_facts, trace, rtol, ties, kind)
    tallies, rungs = [Tally(check) for check in checks.reported.values()], np.zeros(len(RUNGS), int)
    eliminations = 0

    def audits(history: IntervalHistory) -> Generator[tuple[BlockAudit, dict[str, Ends]], None, None]:
        """Yield each block's audit, and the values after it."""
        reread = {exact: RereadHistory(history, facts_of) for exact in (False, True)}
        with closing(enclosed_blocks(facts_of(), ladder, checks.identities, jobs, trace.rounds_hint)) as prepared:
            for facts, fine, enclosed in prepared:
                audit = BlockAudit(checks, facts, fine, enclosed, history, reread)
                yield audit, running_values(audit)

    with np.errstate(all="ignore"), closing(audits(history)) as in_order:
        for audit, values in in_order:  # noqa: B007
            premises.enter(audit)
            for tally in tallies:
                tally.add(audit, premises)
            choices.add(audit)
            resolver.add(audit)
            eliminations += int(np.count_nonzero(audit.enclosed.is_eliminated))
            rungs += np.bincount(audit.enclosed.rung, minlength=len(RUNGS))
            for observe in observers:
                observe(audit)
        values = final_values(audit, values, partial(RereadHistory, history, facts_of))
        of_choice = next(tally for tally in tallies if tally.check.id == "choice")
        again = (earlier for earlier, _ in audits(IntervalHistory())) if audit.block.start else [audit]
        allowance = f"`{trace.settings.dtype}`" if rtol is None else "this `rtol`"
        if not of_choice.is_violated and (doubt := choices.doubt(allowance, again)):
            of_choice.doubt(*doubt)
    results = {tally.check.id: tally.result() for tally in tallies}
    unshown = _unshown(trace, results, choices.counts.decisive)
    status = _status(results, tallies, trace.settings.delta is not None, unshown is None)
    return Findings(
        status=status,
        rounds=audit.block.start + audit.block.size,
        dimension=audit.block.dimension,
        checks=results,
        values=values,
        rungs=dict(zip(RUNGS, rungs.tolist(), strict=True)),
        eliminations=eliminations,
        choices=choices.counts,
        resolution=None if status == "fail" else resolver.resolution,
        unshown=unshown,
    )
