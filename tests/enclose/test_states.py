"""Any round's exact state can be asked for."""

from fractions import Fraction

import pytest
from enclose.truth import make_run

import linucb_check as lc
from linucb_check.report.states import exact_state
from linucb_check.trace import layout


def test_two_rounds_worked_by_hand():
    trace = lc.Trace(actions=[[1, 0], [1, 1]], chosen=[0, 1], reward=[1, "1/2"], lam=1, alpha=1)
    state = exact_state(trace, 2)
    assert (state.V.tolist(), (2 * state.b).tolist()) == ([[3, 1], [1, 2]], [3, 1])
    assert (5 * state.W).tolist() == [[2, -1], [-1, 3]]
    assert state.theta.tolist() == [Fraction(1, 2), 0]
    assert (state.det, state.pivots, state.sign, state.arm) == (5, [3, Fraction(5, 3)], 1, None)


def test_the_intercept_is_part_of_the_state():
    trace = lc.Trace(actions=[[2]], chosen=[0], reward=[1], lam=1, alpha=1, intercept="first")
    assert exact_state(trace, 1).V.tolist() == [[2, 2], [2, 5]]


@pytest.mark.parametrize("name", ["shared", "stale disjoint"])
def test_every_round_and_arm_across_blocks(name, monkeypatch):
    monkeypatch.setattr(layout, "BATCH_ROUNDS", 3)
    run = make_run(0, d=2, n=7, kind="rational", layout=name)
    trace = run.trace()
    for t, states in enumerate(run.history):
        for arm, true in enumerate(states["fresh"]):
            found = exact_state(trace, t, arm)
            assert (found.det, found.pivots) == (true.det, true.pivots)
            assert all((getattr(found, field) == getattr(true, field)).all() for field in ("V", "b", "W", "theta"))
        if t and run.disjoint:
            assert exact_state(trace, t).arm == run.chosen[t - 1]


@pytest.mark.parametrize(
    ("where", "words"), [((9,), "no round 9.*8 rounds"), ((-1,), "no round"), ((1, 3), "no arm 3")]
)
def test_a_state_that_does_not_exist(where, words):
    with pytest.raises(lc.InputError, match=words):
        exact_state(make_run(0, layout="disjoint").trace(), *where)
