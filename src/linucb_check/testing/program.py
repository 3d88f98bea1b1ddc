"""A learner in any language: a program that reads one JSON object a line, and writes one in reply."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from io import BufferedReader
from queue import Empty, SimpleQueue
from threading import Thread
from typing import IO, Any, Self

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.errors import InputError
from linucb_check.system.terminal import printable, split_command
from linucb_check.testing.calls import as_request
from linucb_check.testing.protocol import LONGEST_LINE, ProtocolError, parse_reply

_SHOWN = 4000  # bytes, of the end of its error output
_PATIENCE = 0.2  # seconds between looks at whether it still runs


class ProgramCrash(Exception):
    """The program ended before it replied."""


class Program:
    """A factory for `check_implementation`, to be used in a `with` block. The command is not given to a shell.

    One process plays all the runs, and is started again if it crashes. It has `timeout` seconds for each reply.
    """

    def __init__(self, command: str | Sequence[str], timeout: float = 30) -> None:
        try:
            self.words = split_command(command) if isinstance(command, str) else list(map(os.fspath, command))
        except ValueError as error:
            raise InputError(f"the command {command!r} cannot be split into words: {error}.") from None
        if not self.words:
            raise InputError('the command is empty. Give one, such as "node learner.js".')
        if not timeout > 0:
            raise InputError(f"timeout is {timeout}. Give a number of seconds above 0.")
        self.timeout, self._reply = timeout, dict[str, Any]()
        self._process: _Process | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the program, and all that it started."""
        if self._process:
            self._process.end()
        self._process = None

    def __call__(self, **arguments: Any) -> Self:
        self._ask("new", arguments)
        return self

    def select(self, offer: FloatArray, **more: Any) -> Any:
        return self._ask("select", {"offer": offer} | more)["chosen"]

    def scores(self, *_: Any) -> Any:
        return self._reply.get("scores")

    def update(self, chosen: int, offer: FloatArray, reward: float, **more: Any) -> None:
        self._ask("update", {"chosen": chosen, "offer": offer, "reward": reward} | more)

    def state(self) -> dict[str, Any]:
        return self._reply

    def _ask(self, op: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            process = self._process = self._process or _Process(self.words)
            line = process.exchange(f"{as_request(op, arguments)}\n".encode(), self.timeout)
            if line is None:
                raise ProtocolError(
                    f"the program did not reply to `{op}` within {self.timeout:g} s. It must write one line for each "
                    f"line that it reads, and flush its output after it.{process.error_output()}"
                )
            if not line:
                raise ProgramCrash(
                    f"the program {process.ending()} before it replied to `{op}`.{process.error_output()}"
                )
            self._reply = parse_reply(op, line)
        except BaseException:
            self.close()
            raise
        return self._reply


class _Process:
    def __init__(self, words: list[str]) -> None:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self._child = subprocess.Popen(words, **pipes, start_new_session=True)
        except (OSError, ValueError) as error:
            raise ProtocolError(
                f"cannot start {words[0]!r}: {getattr(error, 'strerror', error)}. The command is split into words and "
                "not given to a shell, so its first word must be a program."
            ) from None
        self._requests, self._replies = SimpleQueue[bytes](), SimpleQueue[bytes]()
        # A pipe can block on a write as well as on a read, and neither takes a timeout.
        Thread(target=self._converse, args=(self._child.stdin, self._child.stdout), daemon=True).start()
        self._errors = b""
        self._listener = Thread(target=self._keep_last_errors, args=(self._child.stderr,), daemon=True)
        self._listener.start()

    def _keep_last_errors(self, errors: BufferedReader) -> None:
        """One byte more than is shown tells that there was more."""
        with suppress(OSError), errors:
            while data := errors.read1():
                self._errors = (self._errors + data)[-_SHOWN - 1 :]

    def _converse(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        with suppress(OSError), requests, replies:
            while request := self._requests.get():
                with suppress(OSError):  # it has gone, but may have left a line that says why
                    requests.write(request)
                    requests.flush()
                while (line := replies.readline(LONGEST_LINE)).isspace():
                    pass
                self._replies.put(line)

    def exchange(self, request: bytes, timeout: float) -> bytes | None:
        """Its next line: empty if it has ended, and None if the time is up."""
        self._requests.put(request)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            has_ended = self._child.poll() is not None  # a process that it started may hold the pipe open
            with suppress(Empty):
                return self._replies.get(timeout=_PATIENCE)
            if has_ended:
                return b""
        return None

    def ending(self) -> str:
        try:
            code = self._child.wait(5 * _PATIENCE)
        except subprocess.TimeoutExpired:
            return "closed its standard output"
        return f"ended with exit code {code}" if code >= 0 else f"was ended by a signal ({signal.strsignal(-code)})"

    def error_output(self) -> str:
        self._listener.join(_PATIENCE)  # for what is still in the pipe
        text = printable("\n".join(self._errors[-_SHOWN:].decode(errors="replace").strip().expandtabs().splitlines()))
        return f" Its error output{' ends' if len(self._errors) > _SHOWN else ''}:\n{text}" if text else ""

    def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # nothing of it is left
            if os.name == "posix":
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.kill()
        self._requests.put(b"")
        self._child.wait()
