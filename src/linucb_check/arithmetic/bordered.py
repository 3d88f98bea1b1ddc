"""One elimination of [[V, Aᵀ], [A, −I]] passes through the state after each row of A, at O(d²) a row.

Leading submatrices share their factors, so one residual bounds every state of such a *stretch*. Nothing that a
factorisation returns is trusted. proofs/rounding.md derives each bound, under the name that it has here. Arrays have
the stretch on their first axis.
"""

from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from linucb_check.arithmetic import triangular
from linucb_check.arithmetic.certificate import TO_FLOAT
from linucb_check.arithmetic.floats import LARGEST, SAFETY, SMALLEST, FloatArray, Floats
from linucb_check.arithmetic.floats import gamma as gamma_of
from linucb_check.arithmetic.interval import Interval

gamma = partial(gamma_of, unit=Floats.unit)
_MOST = 1e-3  # of any relative error in a certified stretch


def _norm(stack: FloatArray) -> FloatArray:
    """Frobenius's, which is at least the spectral norm."""
    flat = stack.reshape(len(stack), -1)
    return np.sqrt(np.vecdot(flat, flat))


def _diagonal(stack: FloatArray) -> FloatArray:
    return np.einsum("sii->si", stack)


def _apply(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    return (matrices @ vectors[..., None])[..., 0]


def _prefix_sums(terms: FloatArray) -> FloatArray:
    """Entry t along axis 1 is the sum of the first t."""
    sums = np.zeros((len(terms), terms.shape[1] + 1, *terms.shape[2:]))
    np.cumsum(terms, axis=1, out=sums[:, 1:])
    return sums


class Stretches:
    """Position t of a stretch is the state after t of its rows. The results hold where `certified`."""

    def __init__(self, first: FloatArray, last: FloatArray, eta: FloatArray, rows: FloatArray) -> None:
        """The Gram matrices before and after, the first within `eta` (G), and the rows √w·[A, X] between them."""
        self._first, self._eta, self._rows = first, eta, rows
        self._length, self._d = rows.shape[1], rows.shape[2] - 1
        self._last_roots, self._x = np.sqrt(_diagonal(last)[:, :-1]), np.sqrt(last[:, -1, -1])
        self._whiten(first[:, :-1, :-1])
        self._border(triangular.times_transpose(rows[..., :-1], self.R))
        self.omega = SAFETY * (self._omega_0 + 2 * self._delta)
        self.inverse_error = SAFETY * (self.omega + self._tau * self._kappa)
        self.det_error = SAFETY * (self._first_det_error + 2 * self._delta * self._Z_norm + self._length * self._mu)
        self.certified = (
            (np.maximum(self.inverse_error, self.det_error) + self._tau * self._width_error + eta <= _MOST)
            & (_diagonal(first)[:, :-1].min(axis=1) >= SMALLEST)  # (U)
            & (_diagonal(last).max(axis=1) <= LARGEST)
        )

    def _whiten(self, V: FloatArray) -> None:
        """R, with R·V·Rᵀ within ω_0 of I; and ρ, the relative error of a product R·a."""
        d, s = self._d, np.sqrt(_diagonal(V))
        R = self.R = triangular.inverse(triangular.cholesky(V))
        residual = triangular.times_transpose(triangular.times_transpose(V, R).mT, R)
        _diagonal(residual)[:] -= 1
        sizes, V_sizes, ones = abs(R), abs(V), np.ones_like(s)
        column_sums, row_sums = _apply(sizes.mT, ones), _apply(sizes, s)
        self._reach = _norm(row_sums)  # ‖|R|s‖
        products = _apply(sizes, _apply(V_sizes, column_sums)).max(axis=1)
        in_frobenius, in_spectral = _norm(residual) + self._eta * self._reach**2, gamma(2 * d + 2) * products
        self._omega_0 = SAFETY * (in_frobenius + in_spectral)
        self._first_det_error = d**0.5 * in_frobenius + d * in_spectral
        spread = (_apply(V_sizes, 1 / s) / s).max(axis=1) + d * self._eta
        self._rho = SAFETY * gamma(d + 5) * np.sqrt(row_sums.max(axis=1) * (column_sums * s).max(axis=1) * spread)

    def _border(self, Z: FloatArray) -> None:
        """C and G, with C·Cᵀ within μ of I + Z·Zᵀ and C·G within ν of Z."""
        B, d = self._length, self._d
        M = Z @ Z.mT
        self._Z, self._Z_norm = Z, _norm(Z)
        self._tau = SAFETY * (1 + np.minimum(_norm(M), abs(M).sum(axis=2).max(axis=1)))
        _diagonal(M)[:] += 1
        C = self._C = np.tril(triangular.cholesky(M))
        self._solver, self._C_norm = triangular.inverse(C), _norm(C)
        G = self.G = self._solver @ Z
        self._G_norm, self._delta = _norm(G), self._rho * self._Z_norm
        self._mu = SAFETY * (_norm(C @ C.mT - M) + gamma(B + 1) * self._C_norm**2 + gamma(d + 2) * self._Z_norm**2)
        self._nu = SAFETY * (_norm(C @ G - Z) + gamma(B + 1) * self._C_norm * self._G_norm)
        self._kappa = SAFETY * (self._mu + 2 * self._nu)
        self._width_error = SAFETY * (self._kappa + 2 * self._rho + gamma(d + B + 2) * (2 + 2 * self._G_norm))

    def _solve(self, b: FloatArray, y: FloatArray, size: FloatArray) -> tuple[FloatArray, ...]:
        """φ_0 ≈ R·b and h ≈ C⁻¹(y − Z·φ_0); the error of h; and that of b and y, whose terms are within `size`."""
        B, d, first = self._length, self._d, _apply(self.R, b)
        left = y - _apply(self._Z, first)
        h = _apply(self._solver, left)
        misfit = _norm(_apply(self._C, h) - left) + gamma(B + 1) * self._C_norm * _norm(h)
        h_error = SAFETY * (self._mu * _norm(h) + misfit + gamma(d + 2) * (_norm(y) + self._Z_norm * _norm(first)))
        data_error = SAFETY * ((gamma(2 * d + 8) + self._eta) * (self._reach + 1) * size + self._delta * _norm(y))
        return first, h, h_error, data_error

    @cached_property
    def estimates(self) -> tuple[FloatArray, FloatArray]:
        """φ at each position, with θ̂ ≈ Rᵀφ; and ζ, such that fl(φ·fl(R·a)) is within ζ√u of ⟨θ̂, a⟩."""
        first, h, h_error, data_error = self._solve(self._first[:, :-1, -1], self._rows[..., -1], self._x)
        phi = _prefix_sums(self.G * h[..., None])
        phi += first[:, None]
        h_norm, largest = _norm(h), np.sqrt(np.vecdot(phi, phi).max(axis=1))
        xi = h_error + self._nu * h_norm + gamma(self._length + 2) * (_norm(first) + self._G_norm * h_norm)
        xi += (self._rho + gamma(self._d + 1)) * largest
        return phi, SAFETY * ((self.omega + TO_FLOAT) * self._x + data_error + np.sqrt(self._tau) * xi)

    def sums(self) -> Interval:
        """b at each position."""
        b = self._first[:, None, :-1, -1] + _prefix_sums(self._rows[..., :-1] * self._rows[..., -1:])
        share = SAFETY * (self._eta + gamma(self._length + 9)) * self._x
        return Interval.around(b, (share[:, None] * self._last_roots)[:, None])

    def thetas(self) -> Interval:
        phi, zeta = self.estimates
        return Interval.around(phi @ self.R, (SAFETY * zeta[:, None] * np.linalg.norm(self.R, axis=1))[:, None])

    def squared_distances(self, star: FloatArray) -> Interval:
        """‖θ̂ − θ*‖² in the V norm, at each position: the part of the misfit of θ* that a regression explains."""
        b = self._first[:, :-1, -1] - _apply(self._first[:, :-1, :-1], star)
        y = self._rows[..., -1] - _apply(self._rows[..., :-1], star)
        first, h, h_error, data_error = self._solve(b, y, self._x + np.vecdot(self._last_roots, abs(star)))
        whole, left = np.vecdot(first, first)[:, None] + _prefix_sums(y * y), _prefix_sums(h * h)
        rounding = gamma(self._d + self._length + 3) * (whole + left) + h_error[:, None] * (
            2 * np.sqrt(left) + h_error[:, None]
        )
        seen = Interval.around(whole - left, SAFETY * rounding).sqrt()
        error = (
            seen + Interval.around(np.zeros(1), SAFETY * self.omega[:, None] * seen.hi + data_error[:, None])
        ).maximum(0)
        return error * error

    @property
    def pivots(self) -> FloatArray:
        """Those of the rows. Each is about the 1 + w·u of its update."""
        return _diagonal(self._C) ** 2

    def log_dets(self, unit: Interval) -> Interval:
        """log(det V/unit^d), at each position."""
        first = (Interval.lift(abs(_diagonal(self.R)).T) * unit.sqrt()).log().total()
        steps = Interval.lift(abs(_diagonal(self._C))).log()
        sizes = abs(steps).hi.sum(axis=1, keepdims=True)
        error = self.det_error[:, None] + 2 * gamma(self._length) * sizes
        sums = Interval(_prefix_sums(steps.lo), _prefix_sums(steps.hi))
        return 2 * (sums - first[:, None]) + Interval(-error, error)

    def last_mismatch(self, last: FloatArray) -> FloatArray:
        """Roughly, how far the product of all pivots is from that of a fresh factorisation of the last V."""
        fresh = _diagonal(triangular.cholesky(last[:, :-1, :-1])) * _diagonal(self.R)
        return abs(np.expm1(2 * (np.log(_diagonal(self._C)).sum(axis=1) - np.log(fresh).sum(axis=1))))

    def forms(self, stretch: int, positions: NDArray[np.intp], actions: FloatArray) -> tuple[FloatArray, ...]:
        """For actions (n, K, d) at n rising positions: fl(⟨θ̂, a⟩), û, and a bound on |u − û|."""
        shape, top = actions.shape[:2], positions[-1]
        q = triangular.times_transpose(actions.reshape(-1, self._d), self.R[stretch])
        squares, taken = np.vecdot(q, q).reshape(shape), q @ self.G[stretch, :top].T
        earlier = (np.arange(top) < positions[:, None]).astype(float)
        u = squares - _apply(np.square(taken, out=taken).reshape(*shape, top), earlier)
        estimate = _apply(q.reshape(actions.shape), self.estimates[0][stretch, positions])
        error = self._width_error[stretch] * squares + (SAFETY * self.omega[stretch] + TO_FLOAT) * u
        # Before any row, the border plays no part. The first round of a run often has ties to decide.
        at_first = slice(np.searchsorted(positions, 1))
        error[at_first] = u[at_first] * SAFETY * (self._omega_0[stretch] + 2 * self._rho[stretch] + gamma(self._d + 8))
        return estimate, u, error
