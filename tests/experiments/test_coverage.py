import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import linucb_check as lc
from linucb_check.cli import main

SMALL = {"dim": 2, "arms": 3, "rounds": 30}


def leaves(trace):
    """Whether e_t > ρ_t in some round, in plain floats."""
    settings = trace.settings
    (batch,) = trace.batches()
    V, b = np.eye(2), np.zeros(2)
    for action, reward in zip(batch.actions[np.arange(len(batch)), batch.chosen], batch.reward, strict=True):
        error = np.linalg.solve(V, b) - settings.theta_star[0]
        rho = settings.m2 + settings.sigma * np.sqrt(np.log(np.linalg.det(V) / float(settings.delta) ** 2))
        if np.sqrt(error @ V @ error) > rho:
            return True
        V, b = V + np.outer(action, action), b + reward * action
    return False


def test_the_runs_that_left_are_those_that_a_plain_loop_finds():
    options = SMALL | {"sigma": 0.5, "noise_scale": 1}
    result = lc.coverage(runs=20, seed=2, jobs=1, **options)
    expected = [seed for seed in range(200_000, 200_020) if leaves(lc.simulate(seed=seed, **options))]
    assert 0 < len(expected) < 20
    assert result.seeds_that_left == expected
    assert result.confidence.share == len(expected) / 20
    assert result.counts == {"pass": 20 - len(expected), "fail": 0, "inconclusive": len(expected), "error": 0}
    with ThreadPoolExecutor(2) as pool:
        assert lc.coverage(runs=20, seed=2, executor=pool, **options) == result


def run(*flags):
    return CliRunner().invoke(main, ["coverage", "--runs", "8", "--rounds", "30", "--jobs", "1", *flags])


@pytest.mark.parametrize("noise", ["gaussian", "bounded", "bernoulli"])
def test_only_a_sigma_that_is_far_too_small_exits_1(noise):
    honest = run("--noise", noise, "--sigma", "3", "--noise-scale", "3")
    assert (honest.exit_code, "statistics, not proof" in honest.stdout) == (0, True)
    understated = run("--noise", noise, "--sigma", "0.01", "--noise-scale", "3", "--json")
    report = json.loads(understated.stdout)
    assert understated.exit_code == 1
    assert report["delta"] == 0.05 < report["interval"][0] < report["share"]


def test_a_broken_hypothesis_is_reported_even_if_no_run_leaves():
    result = run("--theta-star", "0.3,0.1", "--m2", "0.1", "--noise-scale", "0")
    assert result.exit_code == 1
    assert "0 of 8 runs left" in result.stdout
    assert "parameter_norm" in result.stdout


BANDIT = """
class Steady:
    theta_star = [0.1, 0.2]
    def __init__(self, rng): pass
    def offer(self): return {"ball": 1}
    def reward(self, action, chosen): return action @ self.theta_star

def lazy(action_set, belief):
    return [0, 0]
"""


def test_the_command_loads_an_environment_and_a_selector(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # so that sys.path is restored
    (tmp_path / "steady_bandit.py").write_text(BANDIT)
    command = ["coverage", "--runs", "2", "--rounds", "3", "--jobs", "1", "--environment", "steady_bandit:Steady"]
    assert CliRunner().invoke(main, command).exit_code == 0
    result = CliRunner().invoke(main, [*command, "--selector", "steady_bandit:lazy", "--json"])
    assert [failure["violated"] for failure in json.loads(result.stdout)["failures"]] == [{"choice": 1}] * 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--runs", "0"], "runs is 0"),
        (["--runs", "100001"], "past the limit"),
        (["--level", "95"], "level is 95"),
        (["--sigma", "-1"], "sigma"),
        (["--environment", "no_such_module:Bandit"], "no_such_module"),
        (["--environment", "math:sqrt"], "broke off in the run with seed 0: TypeError"),
    ],
)
def test_bad_flags_exit_2(flags, words):
    result = run(*flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
