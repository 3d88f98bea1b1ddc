"""Split products, against Fractions."""

from fractions import Fraction

import numpy as np
import pytest

from linucb_check.arithmetic.pairs import Pairs
from linucb_check.arithmetic.split_product import split_error, split_product

fractions = np.frompyfunc(Fraction, 1, 1)


def exact(pair):
    return fractions(pair.hi) + fractions(pair.lo)


def lengths(rows):
    return np.linalg.norm(rows.hi, axis=1)


@pytest.mark.parametrize("terms", [1, 2, 7, 64, 513])
@pytest.mark.parametrize("kind", ["normal", "positive", "graded", "thirds"])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("splits", [1, 2])
def test_each_entry_is_within_its_bound(terms, kind, symmetric, splits):
    rng = np.random.default_rng(terms)
    rows = rng.uniform(1.9, 2, (2, 3, terms)) if kind == "positive" else rng.normal(size=(2, 3, terms))
    rows *= 10.0 ** rng.integers(-30, 30, rows.shape if kind == "graded" else (2, 3, 1))
    left, right = (Pairs().lift(fractions(x) / 3 if kind == "thirds" else x) for x in rows)
    right = left if symmetric else right
    errors = abs(exact(split_product(left, right, splits)) - exact(left) @ exact(right).T).astype(float)
    assert (errors <= split_error(terms, splits) * np.outer(lengths(left), lengths(right))).all()
    assert split_error(terms, splits) < (2e-18, 1e-22)[splits - 1]
