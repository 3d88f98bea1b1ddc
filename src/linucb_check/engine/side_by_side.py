"""How far the float and high-precision eliminations really are from the exact one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flint import arb, arb_mat

from linucb_check.arithmetic.balls import ceiling_float, certifying_bits, precision
from linucb_check.arithmetic.certificate import by_elimination, scaled_product
from linucb_check.arithmetic.floats import Floats
from linucb_check.arithmetic.pairs import PAIR_DIGITS, Pair, Pairs
from linucb_check.enclose.any_digits import solve_in_mpmath
from linucb_check.enclose.one_by_one import OneByOne
from linucb_check.engine.deciding import BlockAudit
from linucb_check.model.prefix_sums import rounded_grams
from linucb_check.trace.batch import Indices

_NAMES = ("W", "det", "theta")
Solved = tuple[arb_mat, arb, arb_mat] | None


def _balls(x: Any) -> arb_mat:
    return arb_mat(x.hi.tolist()) + arb_mat(x.lo.tolist()) if isinstance(x, Pair) else arb_mat(x.tolist())


def _batched(arithmetic: Any, exact: OneByOne, states: Indices) -> Iterator[Solved]:
    for chunk, gram in rounded_grams(arithmetic, exact.block, states):
        found = by_elimination(arithmetic, gram)
        mantissa, exponent = scaled_product(arithmetic, found.pivots)
        for i in range(len(chunk)):
            yield (
                _balls(found.inverse[..., i]),
                _balls(mantissa[None, i : i + 1])[0, 0] * arb((1, int(exponent[i]))),
                _balls(found.theta[:, i, None]),
            )


def _one_at_a_time(digits: int, exact: OneByOne, states: Indices) -> Iterator[Solved]:
    for state in map(exact.state, states.tolist()):
        yield solve_in_mpmath(state.V, state.b, digits)


def _distance(found: arb_mat, true: arb_mat) -> float:
    """The largest error of an entry, relative to the largest true entry."""
    errors, size = (found - true).entries(), _largest(true.entries())
    if not all(map(arb.is_finite, errors)):
        return np.inf
    return 0.0 if size.is_zero() else ceiling_float(_largest(errors) / size)


def _largest(entries: list[arb]) -> arb:
    return abs(max(entries, key=arb.abs_lower).mid())


class Distances:
    """An observer of the exact path. `worst[arithmetic][name]` is over all rounds; ∞ if the arithmetic broke down."""

    def __init__(self, digits: int | None) -> None:
        self._digits = digits
        self.worst = {arithmetic: dict.fromkeys(_NAMES, 0.0) for arithmetic in ("float", "precise")}

    def __call__(self, audit: BlockAudit) -> None:
        exact, states, digits = (
            audit.fine.rationals,
            np.unique(audit.block.made_by(np.arange(audit.block.size)).states),
            self._digits,
        )
        precise = _batched(Pairs(), exact, states) if digits is None else _one_at_a_time(digits, exact, states)
        with precision(certifying_bits(digits or PAIR_DIGITS)):
            for index, *solutions in zip(states.tolist(), _batched(Floats(), exact, states), precise, strict=True):
                state = exact.state(index)
                true = arb_mat(state.W), arb_mat([[state.det]]), arb_mat(state.theta)
                for worst, solved in zip(self.worst.values(), solutions, strict=True):
                    found = solved and (solved[0], arb_mat([[solved[1]]]), solved[2])
                    for k, name in enumerate(_NAMES):
                        worst[name] = max(worst[name], _distance(found[k], true[k]) if found else np.inf)
