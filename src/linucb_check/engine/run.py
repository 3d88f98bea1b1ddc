"""One pass over a trace in one ladder of arithmetics."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache

import numpy as np

from linucb_check.arithmetic.environment import require_ieee_floats
from linucb_check.checks import CHECKS
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import EVERY_OFFER, RADIUS, STAR, Need
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.history import IntervalHistory, RereadHistory
from linucb_check.engine.ladder import RUNGS, Ladder, Replay
from linucb_check.engine.premises import Premises
from linucb_check.engine.tally import Tally
from linucb_check.replay.block import blocks
from linucb_check.replay.scene import Scene
from linucb_check.results import CheckResult, Findings, Status, Verdict
from linucb_check.trace import Trace

Observer = Callable[[BlockAudit], None]

VALUE_WIDTH = 1e-6  # of max{1, |value|}
_VALUES: dict[str, tuple[str, tuple[Need, ...]]] = {
    "log_det_ratio": ("log_ratio", ()),
    "regret": ("total_regret", (STAR, EVERY_OFFER)),
    "regret_bound": ("regret_bound", (RADIUS, EVERY_OFFER)),
    "final_bound": ("final_bound", (RADIUS, EVERY_OFFER)),
    "regret_certificate": ("regret_certificate", (RADIUS, EVERY_OFFER)),
}


def scenes(trace: Trace, rtol: float | None = None, ties: str = "any") -> Iterator[Scene]:
    scene = None
    for block in blocks(trace):
        scene = Scene(block, scene, rtol, ties)
        yield scene


@cache
def _keep_freed_memory() -> None:
    """Freeing one large array stops glibc from handing each block's memory back, and faulting it in again."""
    np.empty(31 << 20, np.uint8)


def _replay(scene: Scene, ladder: Ladder) -> tuple[Scene, Replay]:
    require_ieee_floats()
    return scene, Replay(scene.block, ladder)


def _replays(scenes: Iterator[Scene], ladder: Ladder, jobs: int) -> Iterator[tuple[Scene, Replay]]:
    """In order. Blocks are independent given their anchors, and numpy works on them without the interpreter's lock."""
    if jobs == 1:
        yield from (_replay(scene, ladder) for scene in scenes)
        return
    pending: deque[Future[tuple[Scene, Replay]]] = deque()
    with ThreadPoolExecutor(jobs) as pool:
        for scene in scenes:
            pending.append(pool.submit(_replay, scene, ladder))
            if len(pending) > jobs:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _running_values(q: Quantities, audit: BlockAudit) -> dict[str, tuple[float, float]]:
    if audit.meeting([RADIUS]) is not None:
        _ = q.top_radius  # carried through blocks whose checks do not read it
    names = (name for name, (_, needs) in _VALUES.items() if audit.meeting(needs) is not None)
    last = {name: getattr(q, _VALUES[name][0])[-1] for name in names}
    return {name: (float(value.lo), float(value.hi)) for name, value in last.items()}


def _final_values(audit: BlockAudit, found: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    values = {}
    for name, (low, high) in found.items():
        if not audit.scene.offered_so_far[-1] and EVERY_OFFER in _VALUES[name][1]:
            continue
        if not high - low <= VALUE_WIDTH * max(1, low) and audit.replay.balls_allowed:
            q = audit.quantities(audit.replay.balls, np.array([audit.block.size - 1]))
            finer = getattr(q, _VALUES[name][0]).bounds()
            low, high = max(low, float(finer.lo[0])), min(high, float(finer.hi[0]))
        if np.isfinite([low, high]).all():
            values[name] = (max(low, 0.0), high)
    return values


def _status(results: dict[str, CheckResult], tallies: list[Tally], claims_theorem: bool) -> Status:
    violated = {id for id, result in results.items() if result.verdict == Verdict.VIOLATED}
    if violated - {"range", "confidence"}:
        return "fail"
    excused = any(tally.really_excused and tally.check.id != "beta_monotone" for tally in tallies)
    undecided = any(result.verdict == Verdict.UNDECIDED for result in results.values())
    return "inconclusive" if undecided or (claims_theorem and (excused or "confidence" in violated)) else "pass"


def run(
    trace: Trace, ladder: Ladder, *, rtol: float | None, ties: str, jobs: int, observers: Sequence[Observer] = ()
) -> Findings:
    _keep_freed_memory()
    require_ieee_floats()
    history, premises = IntervalHistory(), Premises()
    reread = {exact: RereadHistory(history, lambda: scenes(trace, rtol, ties)) for exact in (False, True)}
    tallies, rungs = [Tally(check) for check in CHECKS.values()], np.zeros(len(RUNGS), int)
    with np.errstate(all="ignore"):
        for scene, replay in _replays(scenes(trace, rtol, ties), ladder, jobs):
            audit = BlockAudit(scene, replay, history, reread)
            premises.enter(audit)
            for tally in tallies:
                tally.add(audit, premises)
            rungs += np.bincount(replay.rung, minlength=len(RUNGS))
            values = _running_values(audit.q, audit)
            for observe in observers:
                observe(audit)
        values = _final_values(audit, values)
    results = {tally.check.id: tally.result() for tally in tallies}
    return Findings(
        status=_status(results, tallies, trace.settings.delta is not None),
        rounds=audit.block.start + audit.block.size,
        dimension=audit.block.dimension,
        checks=results,
        values=values,
        rungs=dict(zip(RUNGS, rungs.tolist(), strict=True)),
    )
