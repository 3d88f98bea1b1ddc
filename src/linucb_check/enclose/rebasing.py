"""A block in other coordinates, in which floats can certify it.

Widths, estimates and ratios of determinants do not depend on the features' basis. So a block whose numbers are too
large or too small is *rescaled*, and an ill-conditioned one is *whitened*. proofs/rounding.md has the argument.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from linucb_check.arithmetic import triangular
from linucb_check.arithmetic.exact_maps import MATRIX_BITS, powers_of_two, rounded_images, shifted
from linucb_check.arithmetic.floats import LARGEST, SMALLEST, FloatArray, in_range, widened
from linucb_check.arithmetic.gram import Gram
from linucb_check.arithmetic.interval import Interval
from linucb_check.enclose.enclosures import Enclosures, Restore
from linucb_check.model.anchor import Anchor
from linucb_check.model.block import Block, distinct_actions
from linucb_check.model.prefix_sums import rough_grams
from linucb_check.trace.batch import Indices, Numbers

_HALF_RANGE = 100  # the float bounds cover sizes within 2^± this


@dataclass(frozen=True)
class Rebased:
    block: Block
    restore: Restore = lambda name, found: found  # an enclosure, back in the trace's own coordinates
    units: Mapping[str, int] = field(default_factory=dict)  # of a rescaled block: each value's power of two

    def writing_to(self, enclosures: Enclosures) -> Enclosures:
        return enclosures.through(self.restore)


def _exponents(sizes: Iterable[Any]) -> list[int]:
    ratios = (Fraction(size) for size in sizes if size)
    return [x.numerator.bit_length() - x.denominator.bit_length() for x in ratios]


def _is_in_range(block: Block) -> bool:
    star, rewards = block.theta_star, block.rows[:, -1]
    fits = SMALLEST <= block.settings.lam_or_one <= LARGEST and block.offers.covered.all()
    return bool(fits and in_range(rewards[None]).all() and (star is None or in_range(star).all()))


def rescaled(block: Block) -> Rebased:
    """In units that bring its numbers within the range of the float bounds. Itself if it is there, or none do."""
    if block.is_long or _is_in_range(block):
        return Rebased(block)
    actions, star = widened(distinct_actions(block.batch.actions)), block.settings.theta_star
    anchors = [anchor.diagonal_bits() for anchor in set(block.exact_anchors)]
    sizes = [bits // 2 for diagonal in anchors for bits in diagonal] + _exponents([max(actions.max(), -actions.min())])
    if max(sizes) - min(sizes) > 2 * _HALF_RANGE:
        return Rebased(block)
    k = (max(sizes) + min(sizes)) // 2
    sizes = _exponents([abs(block.rows[:, -1]).max()]) + [
        e + k for e in _exponents([0 if star is None else abs(star).max()])
    ]
    m = (max(sizes, default=0) + min(sizes, default=0)) // 2
    # A feature's unit becomes 2^k, and a reward's 2^m.
    units = {"V": 2 * k, "W": -2 * k, "b": k + m, "theta": m - k, "squared_norm": 2 * k, "squared_error": 2 * m}
    units |= dict.fromkeys(("mean", "fresh estimate", "held estimate"), m)
    exponents = np.append(np.full(block.d, -k), -m)
    settings = replace(
        block.settings,
        lam=block.settings.lam_or_one / Fraction(4) ** k,
        theta_star=None if star is None else shifted(star, np.array([k - m])),
    )
    other = block.with_numbers(
        shifted(actions, exponents[:1]),
        shifted(block.rows, exponents),
        _mapped(block, lambda gram: gram.scaled_by(powers_of_two(exponents))),
        settings,
    )
    return Rebased(other, lambda name, found: found * Fraction(2) ** units[name] if units.get(name) else found, units)


def _mapped(block: Block, change: Callable[[Gram], Gram]) -> list[Anchor]:
    found = {anchor: anchor.with_gram(change(anchor.gram)) for anchor in set(block.exact_anchors)}
    return [found[anchor] for anchor in block.exact_anchors]


def repays_whitening(block: Block, open_rounds: Indices) -> bool:
    """It costs some K·d operations in every round of the block, where pairs cost d³ in each open one."""
    actions = distinct_actions(block.batch.actions)
    is_cheaper = len(open_rounds) >= 32 * block.lanes and len(open_rounds) * block.d**3 >= 4 * (
        actions.size + block.rows.size
    )
    is_possible = not block.is_long and object not in (actions.dtype, block.rows.dtype)
    return is_cheaper and is_possible and block.d >= 4 and not block.batch.logged.keys() & {"V", "W", "b"}


def _whitener(block: Block) -> tuple[FloatArray, Indices, int] | None:
    """N, e and j, such that N·diag(2^e) roughly whitens the last states, and has the determinant 2^(jd)."""
    V = rough_grams(block, block.starts[1:] - 1)[:, :-1, :-1].sum(axis=0)
    exponents = -(np.frexp(V.diagonal())[1] // 2).astype(np.intp)
    V = np.ldexp(V, exponents[:, None] + exponents) + 2.0**-50 * block.d * np.eye(block.d)
    R = triangular.inverse(triangular.cholesky(V[None]))[0]
    R /= R.diagonal()[:, None]
    if not abs(R).max() < 2.0 ** (MATRIX_BITS - 2):
        return None
    powers = MATRIX_BITS - 2 - np.frexp(abs(R).max(axis=1))[1]
    powers[: -(powers.sum() + exponents.sum()) % block.d] += 1
    return np.rint(np.ldexp(np.tril(R), powers[:, None])), exponents, int(powers.sum() + exponents.sum()) // block.d


def whitened(base: Rebased) -> Rebased | None:
    """In a basis in which the block's last states are near I. Each feature is its exact image, rounded once."""
    from flint import fmpq_mat

    from linucb_check.enclose.stepping import entries, rational_matrix

    block = base.block
    if (found := _whitener(block)) is None:
        return None
    (N, exponents, j), actions, star = found, widened(distinct_actions(block.batch.actions)), block.settings.theta_star
    vectors = shifted(np.concatenate([actions.reshape(-1, block.d), block.rows[:, :-1]]), exponents)
    if vectors.dtype != np.float64 or (images := rounded_images(vectors.astype(float, copy=False), N)) is None:
        return None
    T: Numbers = shifted(N, exponents)
    if star is not None:  # ⟨θ*, a⟩ stays as it is
        solved = entries(fmpq_mat.solve(rational_matrix(T.T), rational_matrix(star.T))).T
        star = np.array([[Fraction(int(x.p), int(x.q)) for x in row] for row in solved], dtype=object)
    other = block.with_numbers(
        images[: -len(block.rows)].reshape(actions.shape),
        np.column_stack([images[-len(block.rows) :], block.rows[:, -1]]),
        _mapped(block, lambda gram: gram.scaled_by(powers_of_two(np.append(exponents, 0))).mixed_by(N)),
        replace(block.settings, lam=block.settings.lam_or_one * Fraction(4) ** j, theta_star=star),
    )
    return Rebased(other, lambda name, x: base.restore(name, Interval.lift(T.T) @ x if name == "theta" else x))
