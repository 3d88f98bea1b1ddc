"""What differs on Windows, tried on any system."""

import errno

import click
import pytest

import linucb_check as lc
from linucb_check.cli import options
from linucb_check.system import terminal


@pytest.fixture(autouse=True)
def _windows(monkeypatch):
    for module in (terminal, options):
        monkeypatch.setattr(module, "IS_WINDOWS", True)


def test_a_command_keeps_its_backslashes_and_is_printed_with_double_quotes():
    command = r'"C:\Program Files\node.exe" src\learner.js'
    words = lc.testing.Program(command).words
    assert (words, terminal.join_command(words)) == ([r"C:\Program Files\node.exe", r"src\learner.js"], command)


def test_a_closed_pipe_is_no_error(monkeypatch, tmp_path):
    def closed(text):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(click, "echo", closed)
    with (tmp_path / "output").open("w") as output:
        monkeypatch.setattr("sys.stdout", output)
        options.echo("a result")
        output.write("what Python flushes on exit")
    assert not (tmp_path / "output").read_text()
