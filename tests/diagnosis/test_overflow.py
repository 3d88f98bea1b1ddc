"""An overflow of the determinant is named only where the log shows one."""

import numpy as np
import pytest

import linucb_check as lc


@pytest.mark.parametrize(("first_broken", "is_named"), [(6, True), (25, False)])
def test_a_finite_logarithm_past_the_range_is_no_overflow(first_broken, is_named):
    """Each round adds 13.8 to the logarithm, so a float32 determinant overflows in round 7."""
    actions, logdet = 1000 * np.eye(40, dtype=np.float32), np.log(1e6 + 1) * np.arange(1, 41)
    logdet[first_broken:] = np.inf
    report = lc.audit(lc.Trace(action=actions, reward=np.ones(40), logdet=logdet, lam=1, policy="any", dtype="float32"))
    assert report["logged_det"].first_round == first_broken + 1
    assert ("det_overflow" in [cause.id for cause in report.causes]) == is_named
