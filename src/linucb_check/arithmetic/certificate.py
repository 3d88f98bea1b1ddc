"""From any approximate inverse to proved bounds: a *proposer* guesses, and a `Certificate` measures how well.

The proposal is not trusted, and all else here is. proofs/rounding.md derives each bound under the label given here.
They hold for any order of summation, and SAFETY covers the rounding of the bounds themselves. A *Gram matrix*
is [[V, b], [bᵀ, ΣX²]], with a batch on its last axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import Any, Generic, Protocol

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic.comparison import Flags
from linucb_check.arithmetic.elimination import A, Batched, gauss_jordan, symmetric_pivots
from linucb_check.arithmetic.floats import LARGEST, SAFETY, SMALLEST, FloatArray, gamma
from linucb_check.arithmetic.interval import Interval

TO_FLOAT = 2.0**-50  # covers turning a value into a float, and the few float operations that make its endpoints
_RESCALE_EVERY = 128


@dataclass(frozen=True)
class Proposal(Generic[A]):
    inverse: A  # Y ≈ W, exactly symmetric
    theta: A  # θ̃ ≈ θ̂
    pivots: A


class Proposer(Protocol):
    def __call__(self, arithmetic: Batched[A], gram: A) -> Proposal[A]: ...


def by_elimination(arithmetic: Batched[A], gram: A) -> Proposal[A]:
    elimination = gauss_jordan(gram[:-1, :-1], arithmetic)
    Y = arithmetic.symmetrise(elimination.inverse)
    return Proposal(Y, arithmetic.apply(Y, gram[:-1, -1]), elimination.pivots)


def form(arithmetic: Batched[A], matrix: A, vector: A) -> A:
    return arithmetic.apply(arithmetic.apply(matrix, vector)[None], vector)[0]


def weighted_size(arithmetic: Batched[A], s: FloatArray, vector: A) -> FloatArray:
    return np.einsum("in,in->n", s, abs(arithmetic.approximate(vector)))


@dataclass(frozen=True)
class Measurements(Generic[A]):
    """A proposal against its Gram matrix."""

    pivots: A
    other_pivots: A  # of an LDLᵀ factorisation, which takes nothing from the proposal
    s: FloatArray  # √diag V̂
    Y_diagonal: FloatArray
    reward_squares: FloatArray
    residual: FloatArray  # max_i Σ_j |V̂Y − I|_ij·s_j/s_i
    amplification: FloatArray  # sᵀ|Y|s
    misfit: FloatArray  # ρᵀYρ for ρ = b̂ − V̂θ̃
    theta_size: FloatArray  # sᵀ|θ̃|

    @staticmethod
    def of(arithmetic: Batched[A], gram: A, proposal: Proposal[A], laid_out: A) -> "Measurements[A]":
        """`laid_out` is the proposal's inverse as `for_products` gives it."""
        V, b, Y, rough = gram[:-1, :-1], gram[:-1, -1], proposal.inverse, arithmetic.approximate
        diagonal = np.arange(len(V))
        s = np.sqrt(rough(V)[diagonal, diagonal])
        residual = arithmetic.product(V, laid_out)
        residual[diagonal, diagonal] -= arithmetic.lift(np.ones(1))
        return Measurements(
            pivots=proposal.pivots,
            other_pivots=symmetric_pivots(V, arithmetic),
            s=s,
            Y_diagonal=rough(Y)[diagonal, diagonal],
            reward_squares=rough(gram[-1, -1]).copy(),
            residual=(arithmetic.weigh(residual, s) / s).max(axis=0),
            amplification=np.einsum("in,in->n", s, arithmetic.weigh(Y, s)),
            misfit=rough(form(arithmetic, Y, b - arithmetic.apply(V, proposal.theta))),
            theta_size=weighted_size(arithmetic, s, proposal.theta),
        )

    @staticmethod
    def joined(arithmetic: Batched[A], parts: Sequence["Measurements[A]"]) -> "Measurements[A]":
        pivots, other_pivots, *floats = ([getattr(part, f.name) for part in parts] for f in fields(Measurements))
        joined = (np.concatenate(column, axis=-1) for column in floats)
        return Measurements(arithmetic.join(pivots, -1), arithmetic.join(other_pivots, -1), *joined)


def scaled_product(arithmetic: Batched[A], factors: A) -> tuple[A, NDArray[Any]]:
    """∏ factors along axis 0, as a mantissa and a power of two: a determinant soon overflows a float."""
    exponents = np.frexp(arithmetic.approximate(factors))[1]
    mantissas = arithmetic.scale(factors, -exponents)
    product, exponent = mantissas[0], exponents.sum(axis=0)
    for k in range(1, len(factors)):
        product = product * mantissas[k]
        if k % _RESCALE_EVERY == 0:
            shift = np.frexp(arithmetic.approximate(product))[1]
            product, exponent = arithmetic.scale(product, -shift), exponent + shift
    return product, exponent


class Certificate(Generic[A]):
    """Its results hold where `certified`. Each entry of the Gram matrices was within `eta` of its size (G)."""

    def __init__(self, arithmetic: Batched[A], measured: Measurements[A], eta: Any) -> None:
        self._arithmetic, self.measured, self.eta, d = arithmetic, measured, eta, len(measured.s)
        self.omega = SAFETY * (measured.residual + self.rounding(3 * d + 4) * measured.amplification)  # (W)
        self._x = np.sqrt(measured.reward_squares)
        unseen = self.rounding(2 * d + 3) * (self._x + measured.theta_size) * np.sqrt(measured.amplification)
        self.zeta = SAFETY * (np.sqrt(measured.misfit) + unseen) + TO_FLOAT * self._x  # (θ)
        self.det, self.exponent = scaled_product(arithmetic, measured.other_pivots)
        self.det_error = SAFETY * (self.omega + gamma(d, arithmetic.unit))  # (D)
        self.certified: Flags = (
            (self.omega * math.sqrt(d) <= 0.01)
            & (eta <= 1e-4)
            & (arithmetic.approximate(measured.other_pivots) > 0).all(axis=0)
            & np.isfinite(self.zeta)
            & (measured.s.min(axis=0) ** 2 >= SMALLEST)  # (U)
            & (measured.s.max(axis=0) ** 2 <= LARGEST)
            & (measured.reward_squares <= LARGEST)
        )

    def rounding(self, operations: int) -> Any:
        """Of that many operations on the Gram matrix."""
        return gamma(operations, self._arithmetic.unit) + self.eta

    def log_det(self, over: Fraction) -> Interval:
        """log(det V/over)"""
        shift = over.numerator.bit_length() - over.denominator.bit_length()
        ratio = self._arithmetic.approximate(self.det) / float(over / Fraction(2) ** shift)
        spread = self.det_error + TO_FLOAT
        return Interval(ratio * (1 - spread), ratio * (1 + spread)).log(self.exponent - shift)

    def entries(self, name: str, computed: FloatArray, states: Any = slice(None)) -> Interval:
        """(entries) V, b, W or theta, of those states."""
        s, t = self.measured.s[:, states], np.sqrt(self.measured.Y_diagonal[:, states])
        left, right, error = {
            "V": (s[:, None], s, self.eta),
            "b": (s, self._x[states], self.eta),
            "W": (t[:, None], t, self.omega),
            "theta": (t, 1, self.zeta),
        }[name]
        error = error[states] if np.ndim(error) else error
        return Interval.around(computed, left * (right * (SAFETY * error)) + TO_FLOAT * abs(computed))

    def scores(self, estimate: FloatArray, variance: FloatArray, states: Any) -> tuple[Interval, Interval]:
        """(θ) and (u): ⟨θ̂, a⟩ and √(aᵀWa), from fl(aᵀθ̃) and fl(aᵀYa) in those states."""
        spread, root = 0.51 * self.omega[states] + TO_FLOAT, np.sqrt(variance)
        least, most = root * (1 - spread), root * (1 + spread)
        error = np.multiply(most, self.zeta[states], out=root)
        return Interval(estimate - error, estimate + error), Interval(least, most, nonnegative=True)

    def squared_distance(self, seen: FloatArray, size: FloatArray, star_size: FloatArray) -> Interval:
        """(e) ‖θ̂ − θ*‖² in the V norm, from fl(zᵀV̂z), sᵀ|z| and sᵀ|θ*|, where z = fl(θ̃ − θ*)."""
        rounding = SAFETY * self.rounding(2 * len(self.measured.s) + 2) * size**2
        shift = self.zeta + SAFETY * gamma(2, self._arithmetic.unit) * (self.measured.theta_size + star_size)
        error = (Interval.around(seen, rounding + TO_FLOAT * abs(seen)).sqrt() + Interval(-shift, shift)).maximum(0)
        return error * error
