"""Sweeps on a real cluster of two worker processes, on loopback."""

import json
import os

import pytest
from click.testing import CliRunner

import linucb_check as lc
from linucb_check.cli import main

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_the_commands_give_the_same_results_on_a_cluster(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which the workers know nothing of
    for seed in range(3):
        lc.simulate(dim=2, rounds=20, seed=seed).write(f"{seed}.jsonl")
    (tmp_path / "broken.jsonl").write_text("{")
    for command, code in [("audit .", 2), ("coverage --runs 6 --rounds 20 --sigma 0.01 --noise-scale 3", 1)]:
        here = CliRunner().invoke(main, [*command.split(), "--json", "--jobs", "1"])
        there = CliRunner().invoke(main, [*command.split(), "--json", "--scheduler", cluster.scheduler_address])
        assert there.exit_code == here.exit_code == code
        assert json.loads(there.stdout) == json.loads(here.stdout)


def test_a_worker_killed_in_a_run_changes_nothing(cluster, tmp_path):
    fuse, test_process = tmp_path / "fuse", os.getpid()

    class Fragile:
        theta_star = (0.3,)

        def __init__(self, rng):
            self.rng = rng

        def offer(self):
            return self.rng.uniform(-1, 1, (3, 1))

        def reward(self, action, chosen):
            if os.getpid() != test_process and fuse.exists():
                fuse.unlink(missing_ok=True)
                os._exit(1)
            return 0.3 * action[0] + self.rng.normal()

    options = {"environment": Fragile, "runs": 10, "rounds": 20, "sigma": 0.3}
    expected = lc.coverage(jobs=1, **options)
    fuse.touch()
    with distributed.Client(cluster) as client:
        assert lc.coverage(executor=client.get_executor(pure=False), **options) == expected
    assert not fuse.exists()
    assert 0 < expected.confidence.left < 10


@pytest.mark.parametrize("address", ["nonsense://127.0.0.1", "tcp://127.0.0.1:port"])
def test_a_malformed_address_is_bad_input(address):
    result = CliRunner().invoke(main, ["coverage", "--scheduler", address])
    assert result.exit_code == 2
    assert "tcp://host:8786" in result.stderr
