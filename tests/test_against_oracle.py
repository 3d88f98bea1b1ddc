"""The audit, in every arithmetic, against a literal implementation on small random traces."""

import json
from collections import Counter
from fractions import Fraction
from functools import cache

import oracle
import pytest
from random_traces import random_trace

import linucb_check as lc

SEEDS = range(120)


@cache
def expectation(seed):
    settings, rounds, options = random_trace(seed)
    return settings, rounds, options, oracle.audit(settings, rounds, **options)


def disagreements(report, expected, arithmetic):
    may_be_undecided = arithmetic in ("float", "precise")
    undecided = any(check["verdict"] == "undecided" for check in report["checks"].values())
    for key in ("rounds", "dimension", *["status"] * (not undecided)):
        if report[key] != expected[key]:
            yield f"{key} is {report[key]}, not {expected[key]}"
    for name, (verdict, first_round) in expected["checks"].items():
        got = report["checks"][name]["verdict"], report["checks"][name]["first_round"]
        # A coarse arithmetic may leave the first bad round open, and find a later one.
        late = may_be_undecided and got[0] == verdict and first_round and got[1] > first_round
        if got != (verdict, first_round) and not late and not (may_be_undecided and got[0] == "undecided"):
            yield f"{name} is {got}, not {verdict, first_round}"
    for name in expected["values"].keys() | report["values"].keys():
        if name not in expected["values"] or name not in report["values"]:
            if name in report["values"] or not may_be_undecided:
                yield f"only one side has the value {name}"
            continue
        true, (low, high) = expected["values"][name], map(Fraction, report["values"][name])
        room = true / 10 ** (6 if name == "final_bound" else 35)  # that bound may round L upward
        if not low - room <= true <= high + true / 10**35:
            yield f"{name} = {float(true)} is outside {report['values'][name]}"
        elif not may_be_undecided and high - low > max(1, true) / 10**6:
            yield f"{name} is as wide as {report['values'][name]}"


def write(path, settings, rounds):
    path.write_text("".join(json.dumps(line) + "\n" for line in [{"settings": settings}, *rounds]))
    return path


@pytest.mark.parametrize("seed", SEEDS)
def test_every_arithmetic_agrees_with_the_oracle(seed, tmp_path):
    settings, rounds, options, expected = expectation(seed)
    trace = lc.read_trace(write(tmp_path / "trace.jsonl", settings, rounds))
    for arithmetic in ["auto", "float", "precise", "exact", *["all"] * (seed % 8 == 0)]:
        report = lc.audit(trace, arithmetic=arithmetic, diagnose=False, **options).to_dict()
        assert list(disagreements(report, expected, arithmetic)) == [], arithmetic


def test_the_traces_reach_every_status_and_many_verdicts():
    results = [expectation(seed)[-1] for seed in SEEDS]
    assert {result["status"] for result in results} == {"pass", "fail", "inconclusive"}
    seen = Counter((name, verdict) for result in results for name, (verdict, _) in result["checks"].items())
    assert all(seen[name, "proved"] for name in oracle.CHECK_IDS if name != "in_action_set")
    assert all(seen[name, "violated"] for name in [*oracle.HYPOTHESES, "choice"])
    assert all(seen[name, "excused"] for name in ["containment", "optimism", "round_regret", "trace_bound"])
    assert not any(seen[name, "violated"] for name in oracle.LEMMAS)
