"""Exact signs, exact Gram matrices and exact projections."""

from fractions import Fraction
from functools import reduce
from itertools import combinations

import numpy as np
import pytest
from enclose.truth import fractions
from flint import arb, fmpq, fmpq_mat

from linucb_check.arithmetic import reals
from linucb_check.arithmetic.cones import nearest_in_cone
from linucb_check.arithmetic.gram import Gram


def root(p, q=1):
    return reals.sqrt(fmpq(p, q))


def log(p, q=1):
    return reals.log(fmpq(p, q))


TAU = reals.sqrt(log(400) + log(3, 2))
ZEROS = {
    "a square factor": root(8) - 2 * root(2),
    "a rational radicand": root(1, 2) - root(2) / fmpq(2),
    "a product of roots": root(2) * root(3) - root(6),
    "a square of a sum": (root(2) + root(3)) * (root(2) + root(3)) - 5 - root(24),
    "three classes": root(12) + root(50) + root(20) - root(3) * 2 - root(2) * 5 - root(5) * 2,
    "logarithms": 3 * log(4) - 2 * log(8),
    "a product under a logarithm": log(6) + log(1, 2) - log(3),
    "tied scores": (1 + TAU * root(18)) - (1 + TAU * root(2) * 3),
    "the square of a radius": TAU * TAU - log(600),
}


@pytest.mark.parametrize("name", ZEROS)
def test_a_zero_is_recognised_and_told_from_its_neighbours(name):
    hair = fmpq(1, 10**300)
    assert [reals.sign(ZEROS[name] + shift) for shift in (-hair, 0, hair, root(2) * hair)] == [-1, 0, 1, 1]


def test_near_misses_get_their_sign():
    n = 10**80
    assert reals.sign(root(n + 1) + root(n - 1) - root(4 * n)) == -1
    assert reals.sign(log(n + 1) + log(n - 1) - 2 * log(n)) == -1
    assert reals.sign(log(n + 1, n) - fmpq(1, n + 1)) == 1
    assert reals.sign(TAU * root(n + 1) - TAU * root(n)) == 1


def test_a_zero_that_the_algebra_misses_is_undecided_and_not_guessed():
    nested = reals.sqrt(5 + root(24))
    assert reals.sign(nested - root(2) - root(3)) in (None, 0)
    assert reals.sign(reals.maximum(nested, root(2) + root(3)) - 3) == 1
    first, second = (reals.opaque(lambda: arb(0, 1)) for _ in range(2))
    assert (reals.sign(first - second), reals.sign(first - first)) == (None, 0)


def rows_of(kind, rng, n):
    rows = rng.normal(size=(n, 3))
    return {
        "floats": lambda: rows,
        "wide": lambda: rows * 10.0 ** rng.integers(-320, 300, rows.shape),
        "scaled columns": lambda: rows * [1e-310, 1, 1e25],
        "integers": lambda: np.rint(rows * 3) * [1, 0, 2.0**70],
        "rationals": lambda: fractions(rows) / rng.integers(1, 12, rows.shape).astype(object),
    }[kind]()


@pytest.mark.parametrize("kind", ["floats", "wide", "scaled columns", "integers", "rationals"])
@pytest.mark.parametrize("lam", [Fraction(1), Fraction(0.1), Fraction(5, 24)])
@pytest.mark.parametrize("weighted", [None, "floats", "wide", "rationals"])
def test_gram_matrices_are_exact(kind, lam, weighted):
    rng = np.random.default_rng(0)
    parts = [rows_of(kind, rng, 30), rows_of("floats", rng, 2), rows_of(kind, rng, 9)]
    weights = [None if weighted is None else rows_of(weighted, rng, len(part))[:, 0] for part in parts]
    gram = reduce(Gram.plus, map(Gram.of, parts, weights), Gram.ridge(lam, 2))
    rows, factors = fractions(np.concatenate(parts)), 1 if weighted is None else fractions(np.concatenate(weights))
    assert (entries_of(gram) == (rows.T * factors) @ rows + np.diag([lam, lam, 0])).all()


def entries_of(gram):
    return fractions(gram.integers) / np.outer(gram.scale, gram.scale)


@pytest.mark.parametrize("kind", ["floats", "wide", "integers", "rationals"])
def test_the_symmetric_part_is_exact(kind):
    matrix = rows_of(kind, np.random.default_rng(0), 3)
    assert (entries_of(Gram.symmetric_part(matrix)) == (fractions(matrix) + fractions(matrix).T) / 2).all()


@pytest.mark.parametrize("n", [4095, 4096, 8193, 16383])
@pytest.mark.parametrize("weight", [None, 2**40 - 1])
def test_a_gram_matrix_of_full_limbs_at_the_limit_of_one_sum(n, weight):
    x = 2**40 - 1
    gram = Gram.of(np.full((n, 1), float(x)), weight and np.full(n, float(weight)))
    assert entries_of(gram)[0, 0] == n * x * x * (weight or 1)


@pytest.mark.parametrize("seed", range(20))
def test_the_nearest_point_of_a_cone_is_the_best_over_all_faces(seed):
    rng = np.random.default_rng(seed)
    generators, target, factor = rng.integers(-1, 4, (5, 3)), rng.integers(-5, 6, 3), np.tri(3, dtype=int)
    generators[4] = generators[0] * (seed % 3)
    distances = [np.linalg.norm(factor @ target)]
    for face in (face for size in (1, 2, 3) for face in combinations(generators, size)):
        weights = np.linalg.lstsq(factor @ np.transpose(face), factor @ target)[0].clip(0)
        distances.append(np.linalg.norm(factor @ (target - weights @ face)))
    found = nearest_in_cone(*(fmpq_mat(x.tolist()) for x in (generators, target[:, None], factor.T @ factor)))
    point = np.array([float(x) for x in found.entries()])
    assert np.linalg.norm(factor @ (target - point)) == pytest.approx(min(distances), abs=1e-9)
