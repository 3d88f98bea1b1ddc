"""A pool of local processes that needs no `if __name__ == "__main__"` guard."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from multiprocessing import parent_process

_MOST_DEFAULT_JOBS = 8
# The workers already fill the cores.
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")


def cores() -> int:
    import loky

    return loky.cpu_count()


def default_jobs() -> int:
    return 1 if parent_process() else min(cores(), _MOST_DEFAULT_JOBS)  # a worker's siblings have the other cores


@contextmanager
def local_pool(size: int) -> Iterator[Executor]:
    import loky

    pool = loky.ProcessPoolExecutor(size, env=_ONE_THREAD)
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()
