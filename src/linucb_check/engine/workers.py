"""Enclose the blocks of a long trace on several cores. Given their anchors, blocks are independent.

Threads gain little, since the work is many short numpy calls. So it goes to processes.
"""

import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain

import numpy as np

from linucb_check.arithmetic.environment import require_ieee_floats
from linucb_check.checks.facts import Facts
from linucb_check.enclose.enclosing import Enclosed, FineValues, Identity
from linucb_check.enclose.ladder import Ladder
from linucb_check.model.block import RereadingError
from linucb_check.system.processes import default_jobs, local_pool

_WORTH_A_POOL = 1.5  # seconds of work still to do; starting the workers takes about half a second

Prepared = tuple[Facts, FineValues, Enclosed]


def _serve(fine: FineValues, identities: Sequence[Identity]) -> Enclosed | None:
    """Return None if the block needs exact anchors that it did not bring."""
    require_ieee_floats()
    try:
        return Enclosed(fine, identities)
    except RereadingError:
        return None


def _in_processes(
    blocks: Iterator[Facts], ladder: Ladder, identities: Sequence[Identity], jobs: int
) -> Iterator[Prepared]:
    pending: deque[tuple[FineValues, Facts, Future[Enclosed | None] | None]] = deque()
    needs_exact_anchors = not ladder.bordered
    with local_pool(jobs) as pool:
        for facts in chain(blocks, [None]):
            if facts is not None:
                # Where exact numbers are long, fine arithmetic reads the trace again, which a worker cannot.
                fine = FineValues(facts.block, ladder)
                if needs_exact_anchors:
                    _ = facts.block.exact_anchors
                pending.append((fine, facts, None if facts.block.is_long else pool.submit(_serve, fine, identities)))
            while pending and (facts is None or len(pending) == 2 * jobs):
                fine, oldest, future = pending.popleft()
                enclosed = None if future is None else future.result()
                needs_exact_anchors |= future is not None and enclosed is None
                yield oldest, fine, enclosed or Enclosed(fine, identities)


def enclosed_blocks(
    blocks: Iterator[Facts], ladder: Ladder, identities: Sequence[Identity], jobs: int | None, rounds: int | None
) -> Generator[Prepared, None, None]:
    """In order. With no `jobs`, the first blocks show whether the rest of about so many `rounds` repay a pool."""
    fastest = np.inf
    for count, facts in enumerate(blocks):
        left = (rounds or 0) - facts.block.start
        if count and jobs is None and left > max(_WORTH_A_POOL / fastest, facts.block.size):
            jobs = default_jobs()
        if count and jobs is not None and jobs > 1 and not facts.block.is_long:
            yield from _in_processes(chain([facts], blocks), ladder, identities, jobs)
            return
        start, fine = time.perf_counter(), FineValues(facts.block, ladder)
        enclosed = Enclosed(fine, identities)
        fastest = min(fastest, (time.perf_counter() - start + 1e-9) / facts.block.size)
        yield facts, fine, enclosed
