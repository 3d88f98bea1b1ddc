"""A lock for an object that threads share, and that may be pickled or inherited through a fork."""

import os
from collections.abc import Callable
from threading import RLock
from weakref import WeakSet


class Lock:
    """Use it as `with lock.threads`. A copy, and a forked child, get one that no thread holds."""

    def __init__(self) -> None:
        self.threads, self.process = RLock(), os.getpid()
        _EVERY_LOCK.add(self)

    def __reduce__(self) -> tuple[Callable[[], "Lock"], tuple[()]]:
        return Lock, ()


_EVERY_LOCK = WeakSet[Lock]()


def _renew_locks() -> None:
    """The thread that held one does not exist in the child, and would never release it."""
    for lock in _EVERY_LOCK:
        lock.threads = RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
