"""One pass over a trace in one ladder of arithmetics."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial

import numpy as np

from linucb_check.arithmetic.environment import require_ieee_floats
from linucb_check.checks import CHECKS
from linucb_check.engine.deciding import BlockAudit
from linucb_check.engine.history import IntervalHistory, RereadHistory
from linucb_check.engine.ladder import RUNGS, Ladder, Replay
from linucb_check.engine.premises import Premises
from linucb_check.engine.tally import Tally
from linucb_check.engine.values import final_values, running_values
from linucb_check.replay.block import blocks
from linucb_check.replay.scene import Scene
from linucb_check.results import CheckResult, Findings, Status, Verdict
from linucb_check.trace import Trace

Observer = Callable[[BlockAudit], None]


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
    new_reread = partial(RereadHistory, history, partial(scenes, trace, rtol, ties))
    reread = {exact: new_reread() for exact in (False, True)}
    tallies, rungs = [Tally(check) for check in CHECKS.values()], np.zeros(len(RUNGS), int)
    with np.errstate(all="ignore"):
        for scene, replay in _replays(scenes(trace, rtol, ties), ladder, jobs):
            audit = BlockAudit(scene, replay, history, reread)
            premises.enter(audit)
            for tally in tallies:
                tally.add(audit, premises)
            rungs += np.bincount(replay.rung, minlength=len(RUNGS))
            values = running_values(audit)
            for observe in observers:
                observe(audit)
        values = final_values(audit, values, new_reread)
    results = {tally.check.id: tally.result() for tally in tallies}
    return Findings(
        status=_status(results, tallies, trace.settings.delta is not None),
        rounds=audit.block.start + audit.block.size,
        dimension=audit.block.dimension,
        checks=results,
        values=values,
        rungs=dict(zip(RUNGS, rungs.tolist(), strict=True)),
    )
