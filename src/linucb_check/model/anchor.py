"""A lane at the start of a block: its Gram matrix [[V, b], [bᵀ, x²]], where x² is Σ w·X² and at least bᵀV⁻¹b.

It is held exactly while that is cheap. A large one is carried in float pairs, and so is one whose exact numbers a
discount, or varied denominators, would make *long*. Finer arithmetic then reads the run again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Any

import numpy as np

from linucb_check.arithmetic.elimination import A, Batched
from linucb_check.arithmetic.floats import FloatArray, Floats, gamma
from linucb_check.arithmetic.gram import Gram, denominators
from linucb_check.arithmetic.pairs import Pair, Pairs, two_sum
from linucb_check.model.changes import Changes, refill
from linucb_check.model.pair_sums import applied, gram_error, is_tame, triangle
from linucb_check.trace.layout import Layout
from linucb_check.trace.settings import Settings

_LONG = 1 << 2200  # past the denominator of any float
_LARGE = 32  # features
UNDERFLOW = 2.0**-500  # (B) added to a magnitude, its share covers every underflow


@dataclass(eq=False)
class Anchor:
    """It has its exact matrix or the way to it, a matrix in pairs, or both."""

    _exact: Gram | Callable[[], Gram] | None
    _triangle: Pair | None = None  # the upper one, which halves the memory of many arms
    eta: float = Pairs.unit  # (G) of the matrix in pairs; ∞ after numbers that the bounds do not cover
    changes: int = 0  # so far
    updates: int = 0  # that it holds
    is_rewarded: bool = False  # if not, x² and b are exactly 0
    is_long: bool = False
    _mass: FloatArray | None = None
    _lifted: dict[type, Any] = field(default_factory=dict)

    @property
    def is_exact(self) -> bool:
        return self._exact is not None

    @cached_property
    def gram(self) -> Gram:
        assert self._exact is not None, "only `Block.exact_anchors` have it"
        return self._exact if isinstance(self._exact, Gram) else self._exact()

    def with_gram(self, gram: Gram) -> "Anchor":
        """Return an exact anchor with the same counts."""
        return Anchor(gram, changes=self.changes, updates=self.updates, is_rewarded=self.is_rewarded)

    @property
    def floats(self) -> FloatArray:
        return self.lifted(Floats())

    def lifted(self, arithmetic: Batched[A]) -> A:
        if (held := self._triangle) is not None:
            found: Any = held if isinstance(arithmetic, Pairs) else held.hi
            return found[triangle(math.isqrt(2 * len(held)))[2]]
        if type(arithmetic) not in self._lifted:
            gram = self.gram
            self._lifted[type(arithmetic)] = arithmetic.lift_ratio(gram.integers, np.outer(gram.scale, gram.scale))
        return self._lifted[type(arithmetic)]

    @property
    def mass(self) -> FloatArray:
        """(B) At least |b|, and the magnitudes of the terms of b that were summed in pairs."""
        if self._mass is not None:
            return self._mass
        return abs(self.floats[:-1, -1]) + UNDERFLOW * (self.gram.integers[:-1, -1] != 0)

    def diagonal_bits(self) -> list[int]:
        """Return log₂ of each V_ii, roughly."""
        if not self.is_exact:
            return np.frexp(self.floats.diagonal()[:-1])[1].tolist()
        entries = zip(self.gram.integers.diagonal()[:-1], self.gram.scale, strict=False)
        return [top.bit_length() - 2 * scale.bit_length() + 2 for top, scale in entries]

    def may_be_rounded(self, changes: Changes, settings: Settings) -> bool:
        """Whether split products may add those changes, where exact sums could too."""
        return not self.is_long and bool((changes.factors("keeps") == 1).all()) and _can_split(changes, settings)

    def after(self, changes: Changes, settings: Settings, rounded: bool = False) -> "Anchor":
        """Return the lane after those changes: exact, unless that is long or it is to be `rounded`."""
        weights = changes.factors("weights")
        counted = replace(
            self,
            changes=self.changes + len(changes),
            updates=self.updates + int((weights > 0).sum() - (weights < 0).sum()),
            is_rewarded=self.is_rewarded or bool((changes.rows[:, -1] != 0).any()),
            _lifted={},
        )
        if not (rounded or self.is_long or self._lengthens(changes, settings)):
            gram = self.gram.plus(Gram.of(changes.rows, changes.weights))
            return replace(counted.with_gram(gram), is_rewarded=gram.integers[-1, -1] != 0)
        # A long anchor has no exact value to go back to, so it keeps more digits.
        splits = 1 if rounded else 2 * _can_split(changes, settings)
        with np.errstate(all="ignore"):
            before, remains = self.lifted(Pairs()), changes.in_floats().remains()
            total = applied(before, changes, refill(settings), splits)
            mass = remains[0] * self.mass + remains[1:] @ b_magnitudes(changes)
        eta = max(self.eta, gram_error(splits) if splits else 0) + gamma(3 * len(changes) + 64, Pairs.unit)
        return replace(
            counted,
            _exact=None,
            _triangle=total[triangle(len(total))[:2]],
            eta=eta if rounded or is_tame(changes, settings, before.hi) else np.inf,
            is_long=not rounded,
            _mass=mass if rounded else mass + UNDERFLOW,
        )

    def _lengthens(self, changes: Changes, settings: Settings) -> bool:
        if (changes.factors("keeps") != 1).any():
            return True
        if changes.rows.dtype != object or settings.window is not None:
            return False
        return bool(max(map(math.lcm, denominators(changes.rows), self.gram.scale)) > _LONG)


def _can_split(changes: Changes, settings: Settings) -> bool:
    """Whether the rows are long, and split products can add them. A window subtracts, and so needs exactness."""
    is_large = changes.rows.shape[1] > _LARGE and changes.rows.dtype != object
    return is_large and settings.window is None and is_tame(changes, settings)


def b_magnitudes(changes: Changes) -> FloatArray:
    """(B) Return |w·X·A| of each change (changes, d). Where it may have underflowed, it is raised."""
    rough = changes.in_floats()
    sizes: FloatArray = abs(rough.rows[:, :-1])
    sizes *= abs(rough.rows[:, -1] * rough.factors("weights"))[:, None]
    is_rewarded = (changes.rows[:, -1] != 0) & (changes.factors("weights") != 0)
    sizes[(sizes < UNDERFLOW) & (changes.rows[:, :-1] != 0) & is_rewarded[:, None]] = UNDERFLOW
    return sizes


def first_anchors(layout: Layout) -> list[Anchor]:
    settings, d = layout.settings, layout.width
    V, b, anchors = settings.initial_V, settings.initial_b, []
    for arm, energy in enumerate(layout.first_energies or [Fraction(0)]):
        own_V, own_b = (None if x is None else x[arm % len(x)] for x in (V, b))
        anchors.append(_first_anchor(own_V, own_b, _rounded_up(energy), settings.lam_or_one, d))
    return anchors * (settings.lanes // len(anchors))


@np.errstate(all="ignore")
def _first_anchor(V: Any, b: Any, energy: Fraction, lam: Fraction, d: int) -> Anchor:
    """Its exact matrix is put off where floats were given, since few audits ask for it."""
    exact = partial(_first_gram, V, b, energy, lam, d)
    if any(x is not None and x.dtype == object for x in (V, b)):
        return Anchor(exact, is_rewarded=energy > 0)
    places, pairs = triangle(d + 1)[2], Pairs()
    held = pairs.lift(np.zeros(places[-1, -1] + 1))
    if V is None:
        held[places.diagonal()[:-1]] = pairs.lift(np.array([lam], dtype=object))
    else:
        held[places[:-1, :-1]] = Pair(*two_sum(V / 2, V.T / 2))
    if b is not None:
        held[places[:-1, -1]], held[-1:] = pairs.lift(b), pairs.lift(np.array([energy], dtype=object))
    mass = np.zeros(d) if b is None else abs(b) + UNDERFLOW * (b != 0)
    return Anchor(exact, held, is_rewarded=energy > 0, _mass=mass)


def _first_gram(V: Any, b: Any, energy: Fraction, lam: Fraction, d: int) -> Gram:
    if V is None and b is None:
        return Gram.ridge(lam, d)
    given = np.zeros((d + 1, d + 1), np.result_type(float, *(x for x in (V, b) if x is not None)))
    given[:-1, :-1] = 0 if V is None else V
    given[-1, :-1] = given[:-1, -1] = 0 if b is None else b
    gram = Gram.symmetric_part(given).plus(Gram.of(np.eye(1, d + 1, d), np.array([energy], dtype=object)))
    return gram.plus(Gram.ridge(lam, d)) if V is None else gram


def _rounded_up(x: Fraction) -> Fraction:
    """To a few bits, so that the exact numbers stay short."""
    unit = Fraction(2) ** (x.numerator.bit_length() - x.denominator.bit_length() - 8)
    return math.ceil(x / unit) * unit
