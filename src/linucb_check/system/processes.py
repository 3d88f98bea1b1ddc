"""A pool of local processes that needs no `if __name__ == "__main__"` guard, and that leaves none behind."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cached_property
from multiprocessing import parent_process
from typing import Any

_MOST_DEFAULT_JOBS = 8
# The workers already fill the cores.
_ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"
)
_LOOK_EVERY = 0.25  # seconds


def cores() -> int:
    import loky

    return loky.cpu_count()


def default_jobs() -> int:
    return 1 if parent_process() else min(cores(), _MOST_DEFAULT_JOBS)  # a worker's siblings have the other cores


@contextmanager
def local_pool(size: int) -> Iterator[Executor]:
    import loky

    pool = loky.ProcessPoolExecutor(size, env=_ONE_THREAD, initializer=_start_worker, initargs=(os.getpid(),))
    ended = threading.Event()
    watched = (pool._processes, pool._result_queue._writer, ended)
    threading.Thread(target=_notice_deaths, args=watched, daemon=True).start()
    try:
        yield pool
        pool.shutdown()
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    finally:
        ended.set()


def _notice_deaths(workers: dict[int, Any], results: Any, ended: threading.Event) -> None:
    """loky waits for the rest of a result whose worker died in sending it, until every end of that pipe is closed."""
    while not ended.wait(_LOOK_EVERY):
        if any(worker.exitcode for worker in list(workers.values())) and not ended.wait(_LOOK_EVERY):
            for worker in list(workers.values()):
                worker.terminate()
            results.close()
            return


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process, and is the parent's to handle
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(_LOOK_EVERY)
    os._exit(1)


def _renew_property_locks() -> None:
    """Python 3.11 locks a cached property while any thread computes it. In a forked child that thread is gone."""
    modules = [module for name, module in sys.modules.items() if name.startswith("linucb_check.")]
    for owner in {value for module in modules for value in vars(module).values() if isinstance(value, type)}:
        for attribute in vars(owner).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = threading.RLock()


if sys.version_info < (3, 12) and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_property_locks)
