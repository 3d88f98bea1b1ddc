"""One elimination of [[V, Aᵀ], [A, −I]] passes through the state after each row of A, at O(d²) a row.

Leading submatrices share their factors, so one residual bounds every state of such a *stretch*. Nothing that a
factorisation returns is trusted. proofs/rounding.md derives each bound, under the name that it has here. Arrays have
the stretch on their first axis, and bounds have the position on their second.
"""

from functools import cached_property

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


class Stretches:
    """Position t of a stretch is the state after t of its rows. The results hold where `certified`."""

    def __init__(self, first: FloatArray | Pair, errors: FloatArray, rows: FloatArray) -> None:
        """Take the first Gram matrices, with entry (i, j) within √(errors_i·errors_j), and the rows √w·[A, X]."""
        self._first, self._rows = first.hi if isinstance(first, Pair) else first, rows
        self._positions, self._d = np.arange(rows.shape[1] + 1), rows.shape[2] - 1
        diagonal, self._y_norm = diagonals(self._first), _prefix_norms(rows[..., -1])
        shares = errors / abs(diagonal)
        # (G) What has left a window may have been far larger than x, which is then raised in the place of η.
        eta = shares[:, :-1].max(axis=1)
        eta = np.fmax(eta, np.fmin(shares[:, -1], 1000 * eta))
        first_x = np.sqrt(np.maximum(diagonal[:, -1] + errors[:, -1], errors[:, -1] / eta))[:, None]
        self._eta, self._first_x, self.x = eta[:, None], first_x, np.hypot(first_x, self._y_norm)
        self._last_roots = np.sqrt(diagonal[:, :-1] + np.einsum("sti,sti->si", rows[..., :-1], rows[..., :-1]))
        self.preconditioner = Preconditioner(first[:, :-1, :-1], eta)
        self._border(*self.preconditioner.times(rows[..., :-1]))
        first_error = self.preconditioner.omega[:, None]
        self.omega = SAFETY * (first_error + 2 * self._delta)
        self.inverse_error = SAFETY * (self.omega + self.tau * self._kappa)
        self.det_error = SAFETY * (
            self.preconditioner.trace_error[:, None]
            + first_error * np.minimum(self._Z_norm**2, self._d)
            + np.sqrt(self._positions) * (self._delta + self._mu)
            + (self._d + 1) * self.omega**2
        )
        self.certified = (
            (np.maximum(self.inverse_error, self.det_error)[:, -1] + eta <= _MOST)
            & (diagonal[:, :-1].min(axis=1) >= SMALLEST)  # (U)
            & (np.maximum(self._last_roots.max(axis=1), self.x[:, -1]) ** 2 <= LARGEST)
        )

    def _border(self, Z: FloatArray, row_errors: FloatArray) -> None:
        """Find X and G, with X·(I + Z·Zᵀ)·Xᵀ within μ of I, and G within ν of X·Z."""
        M = Z @ Z.mT
        lengths = np.sqrt(diagonals(M))
        self._Z, self._Z_norm, self._delta = Z, _prefix_norms(lengths), _prefix_norms(row_errors)
        largest = np.minimum(norms(M), abs(M).sum(axis=2).max(axis=1, initial=0))
        self.tau = SAFETY * (1 + np.minimum(largest[:, None], self._Z_norm**2))
        diagonals(M)[:] += 1
        X = self._X = triangular.inverse(triangular.cholesky(M))
        G = self._G = triangular.times(X, Z)
        residual, of_G = X @ X.mT, G @ G.mT
        self._G_norm, self._X_sizes = np.sqrt(_prefix_sums(diagonals(of_G))), abs(X)
        residual += of_G
        diagonals(residual)[:] -= 1
        self._nu = SAFETY * gamma(self._positions + 1) * _prefix_norms(apply(self._X_sizes, lengths))
        unseen = gamma(self._d + self._positions + 2) * self._positions
        self._mu = SAFETY * (_prefix_norms(residual) + unseen + 2 * self._nu)
        self._kappa = SAFETY * (self._mu + 2 * self._nu)

    def _solve(self, b: FloatArray, y: FloatArray) -> tuple[FloatArray, ...]:
        """Return φ_0 ≈ R·b; h ≈ X·(y − Z·φ_0); the error of h; and that which R's products put into p."""
        first, first_error = self.preconditioner.times(b[:, None])
        first, y_norm = first[:, 0], _prefix_norms(y)
        left = y - apply(self._Z, first)
        h = apply(self._X, left)
        of_h = gamma(self._positions + 1) * _prefix_norms(apply(self._X_sizes, abs(left)))
        of_left = gamma(self._d + 2) * (y_norm + self._Z_norm * norms(first)[:, None])
        return first, h, SAFETY * (self._mu * _prefix_norms(h) + of_h + of_left), first_error + self._delta * y_norm

    @cached_property
    def _estimates(self) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """φ, with θ̂ ≈ Rᵀφ; its length; and ζ and ξ, such that ⟨φ, R·a⟩ is within ζ√u + ξ‖R·a‖ of ⟨θ̂, a⟩."""
        first, h, h_error, of_products = self._solve(self._first[:, :-1, -1], self._rows[..., -1])
        phi = _prefix_sums(self._G * h[..., None])
        phi += first[:, None]
        h_norm = _prefix_norms(h)
        xi = h_error + self._nu * h_norm + gamma(self._positions + 2) * (norms(first)[:, None] + self._G_norm * h_norm)
        of_gram = self._eta * self.preconditioner.amplification[:, None] * self._first_x
        zeta = SAFETY * ((self.omega + 2 * TO_FLOAT) * self.x + of_gram + of_products)
        return phi, np.sqrt(np.vecdot(phi, phi)), zeta, SAFETY * xi

    def thetas(self, stretches: Positions, positions: Positions) -> Interval:
        """Enclose θ̂ (n, d) at n positions of those stretches."""
        (phi, length, zeta, xi), R, scale = self._estimates, self.preconditioner.R, self.preconditioner.scale
        error = SAFETY * (zeta + xi + gamma(self._d + 1) * length)[stretches, positions, None]
        return Interval.around(
            (phi @ R)[stretches, positions] * scale[stretches], error * (np.linalg.norm(R, axis=1) * scale)[stretches]
        )

    def inverses(self, k: int, positions: Positions) -> Interval:
        """Enclose W (n, d, d) at n rising positions of stretch k."""
        R = self.preconditioner.R[k] * self.preconditioner.scale[k]
        steps, found = self._G[k, : positions[-1]] @ R, np.empty((len(positions), *R.shape))
        W, done = R.T @ R, 0
        roots = np.sqrt(W.diagonal())
        for place, position in enumerate(positions.tolist()):
            W, done = np.subtract(W, steps[done:position].T @ steps[done:position], out=found[place]), position
        share = SAFETY * (self._error_of_squares(2.0**-53) + self.omega)[k, positions, None, None]
        return Interval.around(found, share * np.outer(roots, roots))

    def squared_distances(self, star: FloatArray) -> Interval:
        """Enclose ‖θ̂ − θ*‖² in the V norm, which is the part of the misfit of θ* that a regression explains."""
        b = self._first[:, :-1, -1] - apply(self._first[:, :-1, :-1], star)
        y = self._rows[..., -1] - apply(self._rows[..., :-1], star)
        first, h, h_error, of_products = self._solve(b, y)
        size = self.x + np.vecdot(self._last_roots, abs(star))[:, None]
        of_gram = (gamma(self._d + 8) + self._eta) * (self.preconditioner.amplification[:, None] + 1) * size
        whole, left = np.vecdot(first, first)[:, None] + _prefix_sums(y * y), _prefix_sums(h * h)
        rounding = gamma(self._d + self._positions + 3) * (whole + left) + h_error * (2 * np.sqrt(left) + h_error)
        seen = Interval.around(whole - left, SAFETY * rounding).sqrt()
        error = seen + Interval.around(np.zeros(1), SAFETY * (self.omega * seen.hi + of_gram + of_products))
        return error.maximum(0) * error.maximum(0)

    def log_dets(self, unit: Interval) -> Interval:
        """Enclose log(det V/unit^d), from the pivots of the first state and of the rows."""
        first = (Interval.lift(abs(self.preconditioner.diagonal).T) * unit.sqrt()).log().total()
        steps = Interval.lift(abs(diagonals(self._X))).log()
        error = self.det_error + 2 * gamma(self._positions) * _prefix_sums(abs(steps).hi)
        sums = Interval(_prefix_sums(steps.lo), _prefix_sums(steps.hi))
        return Interval(-error, error) - 2 * (sums + first[:, None])

    def _error_of_squares(self, unit: float) -> FloatArray:
        return SAFETY * (self._kappa + gamma_of(self._d + self._positions + 4, unit) * (2 + 2 * self._G_norm))

    def error_factors(self, single: bool = False) -> FloatArray:
        """Return what `enclosed_forms` needs (factors, stretches, positions), for forms in float64 or in float32."""
        (_, length, zeta, xi), unit, rounding = self._estimates, 2.0**-53, self.preconditioner.rounding
        if single:
            length, unit = length.max(axis=1, keepdims=True), SINGLE_UNIT
            rounding = SAFETY * gamma_of(self._d + 5, unit)
        factors = (
            SAFETY * rounding * self.preconditioner.norm[:, None],
            self._error_of_squares(unit),
            SAFETY * self.omega + TO_FLOAT,
            zeta,
            xi + SAFETY * gamma_of(self._d + 4, unit) * length,
            length + xi,
        )
        return np.array(np.broadcast_arrays(*factors))

    def forms(self, k: int) -> Forms:
        """Return those of stretch k."""
        R, scale, splits = self.preconditioner.R, self.preconditioner.scale, self.preconditioner.splits
        return Forms(R[k], scale[k], self._G[k], self._estimates[0][k], splits=splits)

    def single_forms(self, k: int) -> Forms | None:
        """Return the same in float32, if that is likely to be accurate enough and its range suffices."""
        double, typical = self.forms(k), gamma_of(self._d, SINGLE_UNIT) * self.preconditioner.norm[k]
        if not (typical <= _MOST_IN_SINGLE and abs(np.log2(double.scale)).max() <= 30):
            return None
        size = max(self._estimates[1][k].max(), SMALLEST)
        R, scale, G, phi = (x.astype(np.float32) for x in (double.R, double.scale, double.G, double.phi / size))
        return Forms(R, scale, G, phi, size)
