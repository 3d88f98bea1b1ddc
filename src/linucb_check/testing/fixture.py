"""What the `linucb_recorder` fixture does."""

from pathlib import Path
from typing import Any

from linucb_check.formats import Trace
from linucb_check.recorder import Recorder
from linucb_check.testing.assertions import assert_trace

__tracebackhide__ = True


class _Watched(Recorder):
    rounds_read = -1

    def trace(self) -> Trace:
        self.rounds_read = len(self)
        return super().trace()


class Recorders:
    """The recorders of one test. Recording and never auditing would be a test that cannot fail."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._made: list[_Watched] = []

    def make(self, *path: Any, **settings: Any) -> Recorder:
        self._made.append(_Watched(*path, **settings))
        return self._made[-1]

    def assert_unread_ones_pass(self) -> None:
        for number, recorder in enumerate(self._made, 1):
            if recorder.rounds_read == len(recorder):
                continue
            trace = recorder.trace()
            try:
                assert_trace(trace)
            except AssertionError as failure:
                if (path := recorder.path) is None:
                    trace.write(path := self._folder / f"linucb-trace-{number}.jsonl")
                raise AssertionError(f"{failure}\nThe trace is in {path}") from None

    def close(self) -> None:
        for recorder in self._made:
            recorder.close()
