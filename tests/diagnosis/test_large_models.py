"""Models with too many features to be stacked, which are replayed one state at a time."""

import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from diagnosis.runs import Buggy, causes, play

import linucb_check as lc
from linucb_check.diagnosis import FAULTS, Case, diagnose
from linucb_check.diagnosis.rerun import rerun
from linucb_check.diagnosis.undeclared import kinds

FIXED = {"lam": 0.4, "alpha": 1.3}
FORMS = [form for fault in [*FAULTS.values(), *kinds(True).values()] if not fault.scoring for form in fault.forms]
EXAMPLES = {"weight": 0.7, "delay": 3, "window": 5}


def buggy(*bugs, log=("scores",), model="shared", dim=70, **options):
    return play(partial(Buggy, bugs=bugs, model=model), log, model=model, dim=dim, **FIXED | options)


def case_of(run, **changes):
    trace = lc.Trace(**run | changes)
    return Case(trace, lc.audit(trace, diagnose=False))


def checkpoint(arms, dim):
    """Return a trained state in which feature 0 is all but empty, as some are in sentence embeddings."""
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(arms, 300, dim)) / np.sqrt(dim)
    rows[..., 0] *= 1e-30
    return {"initial_V": FIXED["lam"] * np.eye(dim) + rows.mT @ rows, "initial_b": rows.sum(axis=1)}


@pytest.mark.parametrize("trained", [False, True])
def test_one_state_at_a_time_agrees_with_a_stack_under_every_fault(trained, monkeypatch):
    run = buggy("alpha_differs", log=("scores", "theta"), model="disjoint", dim=24, arms=2, rounds=30)
    run["context"][:, 0] *= 1e-30
    search = case_of(run, **checkpoint(2, 24) if trained else {}).near

    def replayed(variant, most_stacked):
        monkeypatch.setattr("linucb_check.diagnosis.rerun.MOST_STACKED", most_stacked)
        replay = rerun(variant, search.judge.excerpt, replace(search.probes, replays={}))
        assert replay.models.is_stacked == bool(most_stacked)
        state = {name: variant.state(name, replay.models, replay.after, replay.fresh) for name in ("V", "W", "logdet")}
        theta = variant.state("theta", replay.models, replay.after, replay.fresh)
        theta[:, int(variant.intercept == "first")] *= 1 if variant.inner_product else 1e30
        return state | {"theta": theta, "mean": replay.outlook.mean, "variance": replay.outlook.variance}

    for form in FORMS:
        variant = replace(search.base, **form.switches | ({form.fitted: form.example} if form.fitted else {}))
        variant = replace(variant, decay_period=variant.decay_period or 4)
        if form.fitted in EXAMPLES:
            variant = replace(variant, **{form.fitted: EXAMPLES[form.fitted]})
        stacked, single = replayed(variant, 64), replayed(variant, 0)
        for name, values in stacked.items():
            np.testing.assert_allclose(single[name], values, rtol=1e-7, atol=1e-8, err_msg=f"{name}: {form.says}")


@pytest.mark.parametrize("model", ["shared", "disjoint"])
@pytest.mark.parametrize("log", [("scores",), ("theta",), ("scores", "W")], ids="+".join)
@pytest.mark.parametrize("bug", ["lam_differs", "inner_product", "update_doubled", "wrong_arm", "forgetting"])
def test_a_fault_in_the_state_is_named_and_no_other(bug, log, model):
    assert set(causes(buggy(bug, log=log, model=model))) == {bug}


@pytest.mark.parametrize("bug", ["alpha_differs", "bonus_not_rooted", "inverse_confused", "stale_theta", "intercept"])
def test_a_fault_in_the_scores_is_named_and_no_other(bug):
    assert set(causes(buggy(bug, model="disjoint"))) == {bug}


def test_a_state_that_is_logged_now_and_then_beside_scores_in_every_round():
    run = buggy("lam_differs", log=("scores", "W"))
    run["W"] = [W if t % 2 else None for t, W in enumerate(run["W"])]
    assert set(causes(run)) == {"lam_differs"}


def test_one_wrong_entry_among_many_matrices_is_shown_and_has_no_cause():
    run = buggy(log=("W",), dim=260, rounds=20)
    run["W"][11][200, 7] += 0.5
    report = lc.audit(lc.Trace(**run))
    assert (report.stage, report.causes) == ("W", [])
    assert "entry [200, 7]" in report.stage_message


def test_many_arms_take_less_than_three_matrices_each_beyond_the_audit():
    arms, dim = 40, 200
    run = buggy("update_missed", model="disjoint", dim=dim, arms=arms, rounds=30)
    tracemalloc.start()
    try:
        case, audited = case_of(run), tracemalloc.get_traced_memory()[1]
        found, peak = diagnose([case]), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [cause.id for cause in found.causes] == ["update_missed"]
    assert peak - audited < 3 * 8 * arms * dim**2
