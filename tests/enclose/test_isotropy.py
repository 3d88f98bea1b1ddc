"""The shortcut for the trace bound's equality applies only where V_t really is a multiple of I."""

from fractions import Fraction

import numpy as np
import pytest
from checks.learner import audit, problems

import linucb_check as lc
from linucb_check.engine.passes import block_facts
from linucb_check.trace import layout


def isotropic_rounds(**run):
    trace = lc.Trace(**run, reward=[0] * len(run["chosen"]), lam=1, alpha=1)
    return np.concatenate([facts.isotropy.rounds for facts in block_facts(trace)]).tolist()


@pytest.mark.parametrize("seed", range(12))
def test_against_the_matrices_themselves(seed, monkeypatch):
    monkeypatch.setattr(layout, "BATCH_ROUNDS", 1 + seed % 5)
    rng, d = np.random.default_rng(seed), 1 + seed % 3
    chosen = np.concatenate([rng.permutation(np.tile(range(d), 1 + k % 2)) for k in range(5)])
    played = np.eye(d)[chosen] * rng.choice([-0.3, 0.3], (len(chosen), 1))
    spoilt = rng.integers(1, 2 * len(chosen))
    played[spoilt : spoilt + 1] *= 2
    diagonals = np.cumsum(played != 0, axis=0)
    true = ((np.ptp(diagonals, axis=1) == 0) & (np.arange(len(chosen)) < spoilt)).tolist()
    assert isotropic_rounds(actions=played[:, None], chosen=0 * chosen) == true
    assert isotropic_rounds(context=played.sum(axis=1)[:, None], chosen=chosen, model="disjoint", arms=d) == true


def test_an_action_off_the_axes_is_not_counted():
    assert isotropic_rounds(actions=[[1, 0], [1e-300, 1]], chosen=[0, 1]) == [False, False]


def test_a_length_is_not_confused_with_its_nearest_float(monkeypatch):
    monkeypatch.setattr(layout, "BATCH_ROUNDS", 1)
    assert isotropic_rounds(actions=[[[2**53 + 3]], [[2**53 + 4]]], chosen=[0, 0]) == [True, False]


def test_the_shortcut_needs_the_length_to_be_within_L():
    run = {"actions": [[1]], "chosen": [0], "reward": [0], "lam": 1, "alpha": 1, "dtype": "exact"}
    assert problems(audit(run | {"L": 1}, "float")) == {}
    assert problems(audit(run | {"L": 1 - Fraction(1, 10**40)}))["trace_bound"] == ("excused", 1)
