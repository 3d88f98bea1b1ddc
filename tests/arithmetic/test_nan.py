"""No endpoint is ever NaN. If one were, it must decide nothing."""

import numpy as np
import pytest

from linucb_check.arithmetic.interval import Interval


@pytest.mark.parametrize("chosen", [0, 1])
def test_a_nan_score_does_not_show_that_the_played_action_is_best(chosen):
    scores = np.array([[1.0], [np.nan]])
    comparison = Interval(scores, scores).lead_over(np.array([chosen]), None) <= 0
    assert not comparison.holds.any()
    assert not comparison.fails.any()
