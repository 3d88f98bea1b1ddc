import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import linucb_check as lc
from linucb_check.cli import main


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs/more").mkdir(parents=True)
    Path("runs/.hidden").mkdir()
    small = {"dim": 2, "arms": 3, "rounds": 20}
    lc.simulate(**small).write("runs/good.jsonl")
    lc.simulate(**small, seed=1, delta=0.1).write("runs/more/good.npz")
    lc.simulate(**small, sigma=0.01, noise_scale=9).write("runs/left.jsonl.gz")
    lc.simulate(**small, alpha=1, log="W").with_settings(lam=2).write("runs/wrong.jsonl")
    for name in ("broken.jsonl", "notes.txt", ".hidden/x.jsonl", "._good.jsonl"):
        Path("runs", name).write_text("{")


def test_a_folder_gives_one_summary_and_a_bad_file_does_not_stop_the_rest():
    summary = lc.audit_many("runs", jobs=1)
    assert {Path(file.name).as_posix(): file.status for file in summary.files} == {
        "runs/broken.jsonl": "error",
        "runs/good.jsonl": "pass",
        "runs/left.jsonl.gz": "inconclusive",
        "runs/more/good.npz": "pass",
        "runs/wrong.jsonl": "fail",
    }
    assert summary.files[0].message.startswith("line 1")
    assert summary.files[-1].violated["logged_W"] == 1
    assert [Path(name).name for name in summary.ignored] == ["notes.txt"]
    share = summary.confidence
    assert (share.left, share.runs, share.delta) == (1, 3, 0.1)
    assert lc.audit_many([Path("runs")], jobs=2) == summary


@pytest.mark.parametrize(
    ("names", "code"),
    [("more", 0), ("left.jsonl.gz", 3), ("left.jsonl.gz missing.jsonl", 2), ("broken.jsonl wrong.jsonl", 1)],
)
def test_the_command_exits_with_the_worst_status(names, code):
    paths = [f"runs/{name}" for name in ["good.jsonl", *names.split()]]
    result = CliRunner().invoke(main, ["audit", *paths, "--jobs", "1"])
    assert result.exit_code == code
    assert f"{len(paths)} files" in result.stdout
    assert "statistics, not proof" in result.stdout


def test_flags_reach_every_file():
    result = CliRunner().invoke(main, ["audit", "runs/good.jsonl", "runs/more", "--jobs", "1", "--json", "--L", "0.1"])
    assert [file["violated"] for file in json.loads(result.stdout)["files"]] == [{"feature_norm": 1}] * 2


def test_a_file_named_twice_is_one_run():
    assert lc.audit_many(["runs/more", "./runs/more/good.npz"]).confidence.runs == 1


def test_nothing_to_audit_is_not_a_pass():
    Path("empty").mkdir()
    for paths in ([], ["empty"]):
        with pytest.raises(lc.InputError):
            lc.audit_many(paths)
