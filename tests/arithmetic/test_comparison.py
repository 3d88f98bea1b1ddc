"""What each way of overruling a comparison does to an entry that holds, one that fails and an undecided one."""

import numpy as np
import pytest

from linucb_check.arithmetic.interval import Interval

TRUTHS = {(True, False): "holds", (False, True): "fails", (False, False): "open"}


@pytest.mark.parametrize(
    ("method", "overruled"),
    [
        ("granted", ["holds", "holds", "holds"]),
        ("settled", ["holds", "fails", "holds"]),
        ("refuted", ["fails", "fails", "fails"]),
    ],
)
def test_only_the_named_entries_are_overruled(method, overruled):
    comparison = Interval(np.tile([-2.0, 1, -1], 2), np.tile([-1.0, 2, 1], 2)) <= 0
    found = getattr(comparison, method)(np.arange(6) < 3)
    truths = [TRUTHS.get(flags) for flags in zip(found.holds.tolist(), found.fails.tolist(), strict=True)]
    assert truths == [*overruled, "holds", "fails", "open"]
