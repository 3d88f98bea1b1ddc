import json
import shlex
import sys

import pytest
from click.testing import CliRunner

from linucb_check.cli import main

MODULE = """
from linucb_check.testing.learners import SoundLearner, faulty_learner

print("loading")
sound, faulty, number = SoundLearner, faulty_learner("wrong_arm", model="disjoint"), 3
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "my_bandit.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield lambda line: CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    sys.modules.pop("my_bandit", None)


@pytest.mark.parametrize("module", ["my_bandit", "./my_bandit.py"])
def test_a_sound_learner(run, module):
    done = run(f"verify {module}:sound --scenario plain --json")
    assert (done.exit_code, json.loads(done.stdout)["scenarios"]) == (0, {"plain": "pass"})


def test_a_fault_is_named_saved_and_replayed(run):
    done = run("verify my_bandit:faulty --model disjoint --seed 3 --scenario wide --scenario plain -o short.jsonl")
    assert done.exit_code == 1
    assert "Cause `wrong_arm`" in done.stdout
    assert run("audit short.jsonl").exit_code == 1
    again = run(done.stdout.partition("To replay: linucb-check ")[2])
    assert again.exit_code == 1
    assert again.stdout.partition("Shrunk")[2] == done.stdout.partition("Shrunk")[2]


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        ("my_bandit", "MODULE:NAME"),
        ("absent:make", "No module named 'absent'"),
        ("absent.py:make", "no file absent.py"),
        ("my_bandit:absent", "no attribute 'absent'"),
        ("my_bandit:number", "function or a class"),
        ("my_bandit:sound --scenario easy", "close_calls"),
        ("my_bandit:sound -o my_bandit.py", "--force"),
    ],
)
def test_bad_input(run, arguments, mentions):
    done = run(f"verify {arguments}")
    assert done.exit_code == 2
    assert mentions in done.stderr
