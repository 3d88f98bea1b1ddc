"""Exact real numbers: polynomials with rational coefficients in square roots and logarithms.

A sign comes from Arb at rising precision. Only a zero needs algebra, and every rewriting used for it is an identity,
so an incomplete rule can leave a sign undecided but never make it wrong. Rational values stay plain `fmpq`.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

from flint import arb, fmpq

from linucb_check.arithmetic.balls import precision, root

MAX_BITS = 1 << 17  # the cap on precision: a sign that 39,000 digits and the algebra leave open is undecided
_FIRST_BITS = 128
_ONE = fmpq(1)


class _Atom:
    """√argument, log(argument), or an `opaque` number whose argument is a function that encloses it."""

    __slots__ = ("_hash", "argument", "kind")

    def __init__(self, kind: str, argument: Any) -> None:
        self.kind, self.argument = kind, argument
        self._hash = hash((int(argument.p), int(argument.q))) if isinstance(argument, fmpq) else hash(kind)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        if self.kind != other.kind or type(self.argument) is not type(other.argument):
            return False
        if isinstance(self.argument, Real):
            return self.argument.terms == other.argument.terms
        return bool(self.argument == other.argument)

    def ball(self) -> arb:
        if self.kind == "opaque":
            return self.argument()
        return root(ball(self.argument)) if self.kind == "root" else ball(self.argument).log()


_Monomial = frozenset[tuple[_Atom, int]]  # atoms and their powers; a root's power is 1
_CONSTANT: _Monomial = frozenset()


class Real:
    __slots__ = ("terms",)

    def __init__(self, terms: dict[_Monomial, fmpq]) -> None:
        self.terms = terms

    def __neg__(self) -> "Real":
        return Real({monomial: -c for monomial, c in self.terms.items()})

    def __add__(self, other: Any) -> Any:
        terms = dict(self.terms)
        for monomial, c in other.terms.items() if isinstance(other, Real) else [(_CONSTANT, fmpq(other))]:
            total = terms.pop(monomial, 0) + c
            if total:
                terms[monomial] = total
        return Real(terms) if len(terms) > (_CONSTANT in terms) else terms.get(_CONSTANT, fmpq(0))

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Real):
            return Real({monomial: c * other for monomial, c in self.terms.items()}) if other else fmpq(0)
        return sum(_product(m, n) * (c * e) for m, c in self.terms.items() for n, e in other.terms.items())

    def __truediv__(self, other: fmpq) -> Any:
        return self * (1 / other)

    __radd__, __rmul__ = __add__, __mul__


def _product(first: _Monomial, second: _Monomial) -> Any:
    powers, radicands = dict(first), _ONE
    for atom, power in second:
        if atom.kind == "root" and powers.pop(atom, 0):
            radicands = radicands * atom.argument
        else:
            powers[atom] = powers.get(atom, 0) + power
    return Real({frozenset(powers.items()): _ONE}) * radicands if powers else radicands


def _atom(kind: str, argument: Any) -> Real:
    return Real({frozenset(((_Atom(kind, argument), 1),)): _ONE})


def _rational_root(x: fmpq) -> fmpq | None:
    return fmpq(x.p.isqrt(), x.q.isqrt()) if x.p.is_square() and x.q.is_square() else None


def sqrt(x: Any) -> Any:
    exact = _rational_root(x) if isinstance(x, fmpq) else None
    return _atom("root", x) if exact is None else exact


def log(x: Any) -> Any:
    return fmpq(0) if isinstance(x, fmpq) and x == _ONE else _atom("log", x)


def opaque(enclose: Callable[[], arb]) -> Real:
    """A number known only by `enclose`, which gives a ball around it at the working precision."""
    return _atom("opaque", enclose)


def ball(x: Any) -> arb:
    """An enclosure at the working precision."""
    if not isinstance(x, Real):
        return arb(x)
    total = arb(0)
    for monomial, c in x.terms.items():
        term = arb(c)
        for atom, power in monomial:
            term = math.prod([atom.ball()] * power, start=term)
        total += term
    return total


def _sign_of_logs(x: Real) -> int | None:
    """Σ n·log r, for a few small integers n and rationals r, has the sign of ∏rⁿ − 1."""
    above = below = _ONE
    for monomial, c in x.terms.items():
        if len(monomial) != 1 or c.q != 1 or c.height_bits() > 24:
            return None
        ((atom, power),) = monomial
        if atom.kind != "log" or power != 1 or not isinstance(atom.argument, fmpq):
            return None
        if c > 0:
            above = above * atom.argument ** int(c)
        else:
            below = below * atom.argument ** int(-c)
    return int(above > below) - int(above < below)


def _roots_cancel(terms: Iterable[tuple[fmpq, fmpq]]) -> bool:
    """Whether Σ c·√r is 0. √r is a rational multiple of √s when r/s is a square, and independent of it if not."""
    classes: list[list[fmpq]] = []
    for c, radicand in terms:
        for entry in classes:
            if (factor := _rational_root(radicand / entry[1])) is not None:
                entry[0] += c * factor
                break
        else:
            classes.append([c, radicand])
    return not any(c for c, _ in classes)


def _is_zero(x: Real) -> bool:
    groups: dict[_Monomial, list[tuple[fmpq, fmpq]]] = {}
    for monomial, c in x.terms.items():
        roots = {(atom, 1) for atom, _ in monomial if atom.kind == "root" and isinstance(atom.argument, fmpq)}
        radicand = math.prod((atom.argument for atom, _ in roots), start=_ONE)
        groups.setdefault(monomial - roots, []).append((c, radicand))
    return all(map(_roots_cancel, groups.values()))


def sign(x: Any) -> int | None:
    """−1, 0 or 1; None when the cap on precision is reached."""
    if not isinstance(x, Real):
        return int(x > 0) - int(x < 0)
    if (known := _sign_of_logs(x)) is not None:
        return known
    bits = _FIRST_BITS
    while bits <= MAX_BITS:
        with precision(bits):
            value = ball(x)
        if value > 0 or value < 0:
            return 1 if value > 0 else -1
        if bits == _FIRST_BITS and _is_zero(x):
            return 0
        bits *= 4
    return None


def maximum(x: Any, y: Any) -> Any:
    order = sign(x - y)
    if order is None:
        return opaque(lambda: ball(x).max(ball(y)))
    return x if order >= 0 else y
