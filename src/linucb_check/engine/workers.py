"""Replay the blocks of a long trace on several cores. Given their anchors, blocks are independent.

Threads gain little, since the work is many short numpy calls. So it goes to processes, through a few scratch files that
are written over again and again: they stay in the page cache, which is several times as fast as a pipe.
"""

import pickle
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from linucb_check.arithmetic.environment import require_ieee_floats
from linucb_check.engine.ladder import IDENTITIES, Ladder, Replay
from linucb_check.processes import cores, local_pool
from linucb_check.replay.block import Block
from linucb_check.replay.scene import Scene

_WORTH_A_POOL = 1.5  # seconds of replay still to do; starting the workers takes about half a second
_MAX_DEFAULT_JOBS = 8


class _Writer(pickle.Pickler):
    """What both sides already hold goes by its place in `known`."""

    def __init__(self, file: Any, known: list[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(item): place for place, item in enumerate(known)}

    def persistent_id(self, item: Any) -> int | None:
        return self._places.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, np.ndarray) and item.size and 0 in item.strides:  # a broadcast view stays one
            distinct = item[tuple(slice(1 if stride == 0 else None) for stride in item.strides)]
            return np.broadcast_to, (distinct.copy(), item.shape)
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: Any, known: list[Any]) -> None:
        super().__init__(file)
        self._known = known

    def persistent_load(self, place: int) -> Any:
        return self._known[place]


def _send(item: Any, slot: Path, known: list[Any]) -> None:
    with slot.open("r+b") as file:
        _Writer(file, known).dump(item)


def _receive(slot: Path, known: list[Any]) -> Any:
    with slot.open("rb") as file:
        return _Reader(file, known).load()


def _serve(slot: Path, ladder: Ladder) -> None:
    require_ieee_floats()
    block: Block = _receive(slot, [])
    _send(Replay(block, ladder), slot, [block, *IDENTITIES])


def _in_processes(scenes: Iterator[Scene], ladder: Ladder, jobs: int) -> Iterator[tuple[Scene, Replay]]:
    from tempfile import TemporaryDirectory

    pending: deque[tuple[Scene, Path, Future[None]]] = deque()

    def oldest() -> tuple[Scene, Replay]:
        scene, slot, future = pending.popleft()
        future.result()
        return scene, _receive(slot, [scene.block, *IDENTITIES])

    with TemporaryDirectory(prefix="linucb-check-") as folder, local_pool(jobs) as pool:
        for count, scene in enumerate(scenes):
            slot = Path(folder, str(count % (2 * jobs)))
            slot.touch()
            _send(scene.block, slot, [])
            pending.append((scene, slot, pool.submit(_serve, slot, ladder)))
            if len(pending) == 2 * jobs:
                yield oldest()
        while pending:
            yield oldest()


def _default_jobs() -> int:
    from multiprocessing import parent_process

    return 1 if parent_process() else min(cores(), _MAX_DEFAULT_JOBS)  # a worker's siblings have the other cores


def replays(
    scenes: Iterator[Scene], ladder: Ladder, jobs: int | None, rounds: int | None
) -> Generator[tuple[Scene, Replay], None, None]:
    """In order. With no `jobs`, the first blocks show whether the rest of about so many `rounds` repay a pool."""
    fastest = np.inf
    for count, scene in enumerate(scenes):
        left = (rounds or 0) - scene.block.start
        if count and jobs is None and left > max(_WORTH_A_POOL / fastest, scene.block.size):
            jobs = _default_jobs()
        if count and jobs is not None and jobs > 1:
            yield from _in_processes(chain([scene], scenes), ladder, jobs)
            return
        start = time.perf_counter()
        replay = Replay(scene.block, ladder)
        fastest = min(fastest, (time.perf_counter() - start + 1e-9) / scene.block.size)
        yield scene, replay
