"""One elimination of [[V, Aᵀ], [A, −I]] passes through the state after each row of A, at O(d²) a row.

Leading submatrices share their factors, so one residual bounds every state of such a *stretch*. Nothing that a
factorisation returns is trusted. proofs/rounding.md derives each bound, under the name that it has here. Arrays have
the stretch on their first axis, and bounds have the position on their second.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from linucb_check.arithmetic import triangular
from linucb_check.arithmetic.bordered_forms import SINGLE_UNIT, Forms, Positions
from linucb_check.arithmetic.certificate import TO_FLOAT
from linucb_check.arithmetic.floats import LARGEST, SAFETY, SMALLEST, FloatArray, accumulate_in_place
from linucb_check.arithmetic.floats import gamma as gamma_of
from linucb_check.arithmetic.interval import Interval
from linucb_check.arithmetic.pairs import Pair
from linucb_check.arithmetic.preconditioner import Preconditioner, apply, diagonals, gamma, norms

_MOST = 1e-3  # of any relative error in a certified stretch
_MOST_IN_SINGLE = 1e-2


def _prefix_sums(terms: FloatArray) -> FloatArray:
    """Entry t along axis 1 is the sum of the first t."""
    sums = np.zeros((len(terms), terms.shape[1] + 1, *terms.shape[2:]))
    sums[:, 1:] = terms
    accumulate_in_place(np.add, sums.swapaxes(0, 1))
    return sums


def _prefix_norms(rows: FloatArray) -> FloatArray:
    """Entry t along axis 1 is the Frobenius norm of the first t rows of a matrix, or entries of a vector."""
    return np.sqrt(_prefix_sums(rows * rows if rows.ndim == 2 else np.vecdot(rows, rows)))


class Border(NamedTuple):
    """The changes of some stretches. A discount must keep nothing of λI, and has a row of zeros."""

    rows: FloatArray  # (stretches, changes, d + 1): [A, X]
    weights: FloatArray | None = None  # (stretches, changes), negative for a row that is taken away; None if all are 1
    keeps: FloatArray | None = None  # likewise


class Stretches:
    """Position t of a stretch is the state after t of its rows. The results hold where `certified`."""

    def __init__(
        self, first: FloatArray | Pair, errors: FloatArray, changes: Border, splits: int, is_sharp: bool
    ) -> None:
        """Take the first Gram matrices, with entry (i, j) within √(errors_i·errors_j), and the changes after them."""
        (rows, weights, keeps), self._is_sharp = changes, is_sharp and splits > 0
        # A state is `_faded` times a sum in which later rows weigh that much more. Nothing else knows of discounts.
        self._faded: FloatArray = np.ones((1, 1))
        of_fading = 0.0
        if keeps is not None:
            self._faded = np.cumprod(np.insert(keeps, 0, 1, axis=1), axis=1, dtype=np.float64)
            of_fading = 4 * gamma(2 * np.arange(keeps.shape[1] + 1))
        if weights is not None:
            rows = rows * np.sqrt(abs(weights) / (1 if keeps is None else self._faded[:, 1:]))[..., None]
        self._signs = None if weights is None or (weights >= 0).all() else np.where(weights < 0, -1.0, 1.0)
        self._first, self._rows = first.hi if isinstance(first, Pair) else first, rows
        self._positions, self._d = np.arange(rows.shape[1] + 1), rows.shape[2] - 1
        diagonal, self._y_norm = diagonals(self._first), _prefix_norms(rows[..., -1])
        shares = errors / abs(diagonal)
        # (G) What has left a window may have been far larger than x, which is then raised in the place of η.
        eta = shares[:, :-1].max(axis=1)
        eta = np.fmax(eta, np.minimum(shares[:, -1], 1000 * eta))
        first_x = np.sqrt(np.maximum(diagonal[:, -1] + errors[:, -1], errors[:, -1] / eta))[:, None]
        self._eta, self._first_x, self.x = eta[:, None], first_x, np.hypot(first_x, self._y_norm)
        self._last_roots = np.sqrt(diagonal[:, :-1] + np.einsum("sti,sti->si", rows[..., :-1], rows[..., :-1]))
        self.preconditioner = Preconditioner(first[:, :-1, :-1], eta, splits, is_sharp)
        self._border(*self.preconditioner.times(rows[..., :-1]))
        first_error = self.preconditioner.omega[:, None]
        of_first = np.minimum(self._sigma, 1 + self._G_norm**2) * first_error
        self.omega = SAFETY * (of_first + 2 * self._sigma * self._delta) + of_fading
        self.inverse_error = SAFETY * (self.omega + self._mu)
        self.det_error = SAFETY * (
            self.preconditioner.trace_error[:, None]
            + np.minimum(first_error * self._G_norm**2, self.preconditioner.frobenius_error[:, None] * self._GG_norm)
            + 2 * self._G_norm * (self._sigma * self._delta + self._nu)
            + self._border_trace_error
            + self._mu**2
            + (self._d + 1) * (self.omega**2 + of_fading)
        )
        self.certified = (
            ((self.inverse_error + self.det_error + self._kappa)[:, -1] + eta <= _MOST)
            & (diagonal[:, :-1].min(axis=1) >= SMALLEST)  # (U)
            & (np.maximum(self._last_roots.max(axis=1), self.x[:, -1]) ** 2 <= LARGEST)
        )

    def _border(self, Z: FloatArray, row_errors: FloatArray) -> None:
        """Find X and G, with X·(S + Z·Zᵀ)·Xᵀ within μ of the diagonal S of signs, and G within ν of X·Z."""
        M, signs = Z @ Z.mT, 1 if self._signs is None else self._signs
        lengths = np.sqrt(diagonals(M))
        self._Z, self._Z_norm, self._delta = Z, _prefix_norms(lengths), _prefix_norms(row_errors)
        diagonals(M)[:] += signs
        X = self._X = triangular.inverse_factor(M, self._signs)
        G = self._G = triangular.times(X, Z)
        residual, of_G, self._X_sizes = self._signed(X.mT).mT @ X.mT, G @ G.mT, abs(X)
        self._G_norm, self._sigma = np.sqrt(_prefix_sums(diagonals(of_G))), self._amplification()
        self._GG_norm = _prefix_norms(of_G) + gamma(self._d) * self._G_norm**2
        residual += of_G
        diagonals(residual)[:] -= signs
        self._nu = SAFETY * gamma(self._positions + 1) * _prefix_norms(apply(self._X_sizes, lengths))
        unseen = gamma(self._d + self._positions + 2) * (_prefix_norms(X) ** 2 + self._G_norm**2)
        self._border_trace_error = _prefix_sums(abs(diagonals(residual))) + unseen
        self._mu = SAFETY * (_prefix_norms(residual) + unseen + 2 * np.sqrt(self._sigma) * self._nu)
        self._kappa = SAFETY * self._sigma * (self._mu + 2 * self._nu)

    def _signed(self, by_row: FloatArray) -> FloatArray:
        """Return it with the entries of the rows that are taken away, along axis 1, negated."""
        return by_row if self._signs is None else (by_row.T * self._signs.T).T

    def _amplification(self) -> FloatArray:
        """Return σ, by which taking rows away may magnify an error. It is 1 until a row is taken away."""
        if self._signs is None:
            return np.ones((1, 1))
        sizes = self._X_sizes * (self._signs < 0)[:, None]
        spectral = sizes.sum(axis=1).max(axis=1) * sizes.sum(axis=2).max(axis=1)
        squares = np.minimum(spectral[:, None], _prefix_norms(sizes) ** 2)
        return np.where(squares == 0, 1, 2 + 2 * squares)

    @property
    def growth(self) -> FloatArray:
        """An estimate of how far from I each stretch takes R·V·Rᵀ, as a condition number."""
        return (1 + self._Z_norm[:, -1] ** 2) * self._sigma[:, -1]

    @property
    def conditioning(self) -> FloatArray:
        """An estimate of the condition number of each last V, whatever the features' units."""
        return self.preconditioner.amplification**2 * self.growth

    def _solve(self, b: FloatArray, y: FloatArray) -> tuple[FloatArray, ...]:
        """Return φ_0 ≈ R·b; h ≈ X·(y − Z·φ_0); the error of h; and that which R's products put into p."""
        first, first_error = self.preconditioner.times(b[:, None], self._is_sharp)
        first, y_norm = first[:, 0], _prefix_norms(y)
        left = y - apply(self._Z, first)
        h = apply(self._X, left)
        of_h = gamma(self._positions + 1) * _prefix_norms(apply(self._X_sizes, abs(left)))
        of_left = gamma(self._d + 2) * (y_norm + self._Z_norm * norms(first)[:, None])
        h_error = SAFETY * (self._mu * _prefix_norms(h) + of_h + np.sqrt(self._sigma) * of_left)
        return first, h, h_error, first_error + self._delta * y_norm

    @cached_property
    def _estimates(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """φ, with θ̂ ≈ Rᵀφ; its length; and ζ and ξ, such that ⟨φ, R·a⟩ is within ζ√u + ξ‖R·a‖ of ⟨θ̂, a⟩."""
        first, h, h_error, of_products = self._solve(self._first[:, :-1, -1], self._rows[..., -1])
        phi = _prefix_sums(self._G * self._signed(h)[..., None])
        phi += first[:, None]
        h_norm = _prefix_norms(h)
        xi = np.sqrt(self._sigma) * h_error + self._nu * h_norm
        xi += gamma(self._positions + 2) * (norms(first)[:, None] + self._G_norm * h_norm)
        of_gram = self._eta * self.preconditioner.amplification[:, None] * self._first_x
        of_data = np.sqrt(self._sigma) * (2 * TO_FLOAT * self.x + of_gram + of_products)
        zeta = SAFETY * (self.omega * self.x + of_data)
        return phi, np.sqrt(np.vecdot(phi, phi)), zeta, SAFETY * xi

    def thetas(self, stretches: Positions, positions: Positions) -> Interval:
        """Enclose θ̂ (n, d) at n positions of those stretches."""
        (phi, length, zeta, xi), R, scale = self._estimates, self.preconditioner.R, self.preconditioner.scale
        error = SAFETY * (np.sqrt(self._sigma) * zeta + xi + gamma(self._d + 1) * length)[stretches, positions, None]
        thetas = phi[stretches, positions] @ R[0] if len(R) == 1 else (phi @ R)[stretches, positions]
        return Interval.around(thetas * scale[stretches], error * (np.linalg.norm(R, axis=1) * scale)[stretches])

    def rough_inverses(self, k: int, positions: Positions) -> tuple[FloatArray, FloatArray]:
        """Return W (n, d, d) at n rising positions of stretch k, and the root of the first state's diagonal."""
        R = self.preconditioner.R[k] * self.preconditioner.scale[k]
        steps, found = self._G[k, : positions[-1]] @ R, np.empty((len(positions), *R.shape))
        signed, W, done = steps if self._signs is None else steps * self._signs[k, : len(steps), None], R.T @ R, 0
        roots = np.sqrt(W.diagonal())
        for place, position in enumerate(positions.tolist()):
            W, done = np.subtract(W, np.dot(signed[done:position].T, steps[done:position]), out=found[place]), position
        found /= np.broadcast_to(self._faded, self.omega.shape)[k, positions, None, None]
        return found, roots

    def inverses(self, k: int, positions: Positions) -> Interval:
        """Enclose those matrices."""
        W, roots = self.rough_inverses(k, positions)
        shares = SAFETY * (self._error_of_squares(2.0**-53) + self._sigma * self.omega) / self._faded
        return Interval.around(W, shares[k, positions, None, None] * np.outer(roots, roots))

    def squared_distances(self, star: FloatArray) -> Interval:
        """Enclose ‖θ̂ − θ*‖² in the V norm, which is the part of the misfit of θ* that a regression explains."""
        b = self._first[:, :-1, -1] - apply(self._first[:, :-1, :-1], star)
        y = self._rows[..., -1] - apply(self._rows[..., :-1], star)
        first, h, h_error, of_products = self._solve(b, y)
        size = self.x + np.vecdot(self._last_roots, abs(star))[:, None]
        of_gram = (gamma(self._d + 8) + self._eta) * (self.preconditioner.amplification[:, None] + 1) * size
        at_first, h_norm = np.vecdot(first, first)[:, None], _prefix_norms(h)
        rounding = gamma(self._d + self._positions + 3) * (at_first + _prefix_sums(y * y) + h_norm**2)
        rounding += h_error * (2 * h_norm + h_error)
        seen = Interval.around(at_first + _prefix_sums(self._signed(y * y - h * h)), SAFETY * rounding).sqrt()
        error = SAFETY * (self.omega * seen.hi + np.sqrt(self._sigma) * (of_gram + of_products))
        distance = (seen + Interval(-error, error)).maximum(0)
        return distance * distance * self._faded

    def log_dets(self, unit: Interval) -> Interval:
        """Enclose log(det V/unit^d), from the pivots of the first state and of the rows."""
        first = (Interval.lift(abs(self.preconditioner.diagonal).T) * unit.sqrt()).log().total()
        steps = Interval.lift(abs(diagonals(self._X))).log()
        error = self.det_error + 2 * gamma(self._positions) * _prefix_sums(abs(steps).hi)
        sums = Interval(_prefix_sums(steps.lo), _prefix_sums(steps.hi))
        found = Interval(-error, error) - 2 * (sums + first[:, None])
        return found if (self._faded == 1).all() else found + self._d * Interval.lift(self._faded).log()

    def _error_of_squares(self, unit: float) -> FloatArray:
        rounding = gamma_of(self._d + self._positions + 4, unit)
        return SAFETY * (self._kappa + rounding * (1 + self._sigma + 2 * np.sqrt(self._sigma) * self._G_norm))

    def error_factors(self, single: bool = False) -> FloatArray:
        """Return what `enclosed_forms` needs (factors, stretches, positions), for forms in float64 or in float32."""
        (_, length, zeta, xi), unit, rounding = self._estimates, 2.0**-53, self.preconditioner.rounding
        if single:
            length, unit = length.max(axis=1, keepdims=True), SINGLE_UNIT
            rounding = SAFETY * gamma_of(self._d + 5, unit)
        factors = (
            SAFETY * rounding * self.preconditioner.norm[:, None] * self._sigma,
            self._error_of_squares(unit),
            SAFETY * self.omega + TO_FLOAT,
            zeta,
            xi + SAFETY * gamma_of(self._d + 4, unit) * length,
            (length + xi) / self._sigma,
            1 / np.sqrt(self._faded),
        )
        return np.array(np.broadcast_arrays(*factors))

    def forms(self, k: int) -> Forms:
        """Return those of stretch k."""
        R, scale, splits = self.preconditioner.R, self.preconditioner.scale, self.preconditioner.splits_images
        signs = None if self._signs is None else self._signs[k]
        return Forms(R[k], scale[k], self._G[k], signs, self._estimates[0][k], splits=splits)

    def single_forms(self, k: int) -> Forms | None:
        """Return the same in float32, if that is likely to be accurate enough and its range suffices."""
        double, typical = self.forms(k), gamma_of(self._d, SINGLE_UNIT) * self.preconditioner.norm[k]
        if not (
            typical * self._sigma[k % len(self._sigma), -1] <= _MOST_IN_SINGLE
            and abs(np.log2(double.scale)).max() <= 30
        ):
            return None
        size = max(self._estimates[1][k].max(), SMALLEST)
        R, scale, G, phi = (x.astype(np.float32) for x in (double.R, double.scale, double.G, double.phi / size))
        return Forms(R, scale, G, None if double.signs is None else double.signs.astype(np.float32), phi, size)
