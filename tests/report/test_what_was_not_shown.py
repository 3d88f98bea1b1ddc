"""A report says how much it showed, and is of the input that it audited."""

import hashlib
import json

import numpy as np
import pytest
from click.testing import CliRunner

import linucb_check as lc
from linucb_check.cli import main

RUN = {"actions": [[2, 0], [0, 1]], "chosen": [0, 1, 0], "reward": [0, 0, 1], "lam": 1, "alpha": 1}
WORST_ARM = {"actions": [[1], [-1]], "chosen": [1] * 90, "reward": [-0.5] * 90, "theta_star": [0.5], "policy": "any"}


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"forced": True}, "not `forced`"),
        ({"actions": None, "chosen": None, "action": [[1, 0]] * 3}, "the offered actions"),
        ({"actions": [[1, 0], [0, 1]], "update": False}, "rounds whose scores differ"),
        ({"actions": [[1, 0]], "chosen": [0] * 3}, "rounds whose scores differ"),
    ],
)
def test_a_trace_in_which_nothing_could_have_failed(change, advice):
    report = lc.audit(lc.Trace(**RUN | change))
    assert (report.status, report.exit_code, report.choices.decisive) == ("inconclusive", 3, 0)
    for view in (report.summary, str(report), report.to_html().replace("<code>", "`").replace("</code>", "`")):
        assert "nothing in this trace could have failed" in view
        assert advice in view
    assert 'errors="1"' in report.to_junit()
    for enough in ({"theta_star": [0, 0]}, {"policy": "any"}, {"radius": 1}):
        assert lc.audit(lc.Trace(**RUN | change | enough)).status == "pass"


def test_the_choices_are_counted():
    offers = [[[1], [1 - 1e-10]], [[1], [1 - 1e-10], [0]], [[1], [-1]], [[1], [0]], [[1], [0]]]
    run = {"actions": offers, "chosen": [0, 1, 1, 0, 1], "reward": [0] * 5, "forced": [0, 0, 0, 0, 1]}
    report = lc.audit(lc.Trace(**run, lam=1, alpha=1))
    assert report.to_dict()["choices"] == {"judged": 4, "decisive": 2, "tolerated": 1}
    assert "Of 4 choices judged, 2 were decisive and 1 accepted only by tolerance." in report.summary


def test_a_bound_that_holds_only_by_its_slack():
    report = lc.audit(lc.Trace(**WORST_ARM, lam=1, delta=0.05, m2=0.5, sigma=0.1))
    check, slack = report["regret_bound"], report.values["slack"][0]
    assert (report.status, check.verdict, check.premise) == ("inconclusive", "excused", "slack")
    assert check.first_round == next(t for t in range(1, 91) if t > np.sqrt(8 * t * np.log(1 + t)))
    assert slack == pytest.approx(sum(t / (1 + t) for t in range(90)))
    for view in (str(report), report.to_html()):
        assert f"= {slack:.5g}" in view
    assert "thanks to the slack" in report.explain(90)
    assert report.rounds_table()["total_slack_low"][-1] == pytest.approx(slack)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    ("checks", "code"), [("choice", 0), ("choice,logged_W", 1), ("logged_W --require choice", 1), ("choise", 2)]
)
def test_a_required_check_must_be_proved(checks, code, copies, tmp_path):
    paths = [str(tmp_path / f"{copy}.jsonl") for copy in range(copies)]
    for path in paths:
        lc.Trace(**RUN).write(path)
    result = CliRunner().invoke(main, ["audit", *paths, "--require", *checks.split(), "--jobs", "1"])
    assert result.exit_code == code
    assert ("`logged_W` is required, but is skipped" in result.output) == (code == 1)


def test_a_required_check_in_every_view():
    report = lc.audit(lc.Trace(**RUN), require=["logged_W"])
    assert json.loads(json.dumps(report.to_dict()))["status"] == "fail"
    assert 'failures="1"' in report.to_junit()
    assert "is required" in report.to_html()


@pytest.mark.parametrize("suffix", ["jsonl", "npz", "csv", "parquet"])
@pytest.mark.parametrize("cached", [0, 1000])
def test_a_report_keeps_the_hash_of_what_it_audited(suffix, cached, tmp_path, monkeypatch):
    monkeypatch.setattr("linucb_check.trace.run._CACHED_CELLS", cached)
    lc.Trace(**RUN).write(path := tmp_path / f"run.{suffix}")
    digest, report, unread = hashlib.sha256(path.read_bytes()).hexdigest(), lc.audit(path), lc.read_trace(path)
    lc.Trace(**RUN | {"reward": [0, 0, 2]}).write(path, overwrite=True)
    assert report.to_dict()["input"]["sha256"] == digest
    for view in (lambda: report.explain(1), report.rounds_table, lambda: report.state(1), lambda: lc.audit(unread)):
        with pytest.raises(lc.InputError, match="has changed"):
            view()


def test_a_log_may_go_on_growing(tmp_path):
    with lc.Recorder(path := tmp_path / "run.jsonl", lam=1, alpha=1) as recorder:
        recorder.record(actions=[[1], [0]], chosen=0, reward=0)
        digest, trace = hashlib.sha256(path.read_bytes()).hexdigest(), recorder.trace()
        recorder.record(actions=[[1], [0]], chosen=1, reward=0)
    report = lc.audit(trace)
    assert (report.status, report.rounds, report.digest) == ("pass", 1, digest)
