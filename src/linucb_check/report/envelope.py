"""The extremes of a run's quantities over short spans of rounds: all that the plots need, kept by every audit.

The numbers here are for drawing. No verdict rests on them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison, Num
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.checks.quantities import Quantities
from linucb_check.checks.registry import DELTA, EVERY_OFFER, OFFER, RADIUS, STAR, Need
from linucb_check.engine.deciding import BlockAudit
from linucb_check.trace.batch import Indices
from linucb_check.trace.numbers import finite

_KEPT_WHOLE = 16_384  # rounds. Keeping so few arrays is cheaper than reducing them
_SPANS = 1024


@dataclass(frozen=True)
class _Series:
    read: Callable[[Quantities], Num]
    needs: tuple[Need, ...] = ()
    rising: bool = False  # it never falls, so a span's last value is enough


_SUMMED = (RADIUS, EVERY_OFFER)
_SERIES = {
    "potential": _Series(lambda q: q.potential, rising=True),
    "log_ratio": _Series(lambda q: q.log_ratio, rising=True),
    "trace_bound": _Series(lambda q: q.trace_bound, rising=True),
    "rho": _Series(lambda q: q.rho, (DELTA,), rising=True),
    "error": _Series(lambda q: q.error, (STAR, RADIUS)),
    "radius": _Series(lambda q: q.radius, (RADIUS,)),
    "double_bonus": _Series(lambda q: q.double_bonus, (RADIUS,)),
    "slack": _Series(lambda q: q.slack, (RADIUS, OFFER)),
    "regret": _Series(lambda q: q.regret, (STAR, OFFER, RADIUS)),
    "total_regret": _Series(lambda q: q.total_regret, (STAR, EVERY_OFFER), rising=True),
    "total_squared_regret": _Series(lambda q: q.total_squared_regret, (STAR, *_SUMMED), rising=True),
    "total_slack": _Series(lambda q: q.total_slack, _SUMMED, rising=True),
    "top_radius": _Series(lambda q: q.top_radius, _SUMMED, rising=True),
    "regret_bound": _Series(lambda q: q.regret_bound, _SUMMED, rising=True),
    "final_bound": _Series(lambda q: q.final_bound, _SUMMED, rising=True),
    "regret_certificate": _Series(lambda q: q.regret_certificate, _SUMMED, rising=True),
}
_BANDS = ("error", "double_bonus", "regret")  # their least values are kept too
_LOGGED_AS = {"logged_det": ("det", "logdet"), "logged_beta": ("radius", "beta")}


@dataclass(frozen=True)
class Spans:
    """Consecutive spans of rounds. A value is NaN in a span where the trace cannot give it.

    The keys are the names in `_SERIES`; `conditioning`; and each implementation check's id, for its
    error as a share of the entry's size, with `ID_tolerance` for the share allowed.
    """

    last_round: Indices
    low: dict[str, Any]
    high: dict[str, Any]
    failing: dict[str, Indices]  # by check: the first round of each span in which it fails or is undecided


class Envelope:
    """An observer of an audit. Its size grows with the logarithm of the rounds, at most."""

    def __init__(self, rounds_hint: int | None) -> None:
        self._hint = rounds_hint or 0
        self._blocks: list[Spans] = []

    def __call__(self, audit: BlockAudit) -> None:
        start, size = audit.block.start, audit.block.size
        expected = max(self._hint, start + size)
        step = 1 if expected <= _KEPT_WHOLE else expected // _SPANS
        firsts = np.arange(0, size, step)
        lasts = firsts if step == 1 else np.minimum(firsts + step, size) - 1
        spans = Spans(start + 1 + lasts, {}, {}, {})
        for name, values, rising in chain(_quantities(audit), _errors(audit, None if step == 1 else lasts)):
            whole = step == 1 or not values.ndim
            spans.high[name] = values if whole else values[lasts] if rising else np.fmax.reduceat(values, firsts)
            if name in _BANDS:
                spans.low[name] = values if whole else np.fmin.reduceat(values, firsts)
        self._ids = list(audit.checks.reported)
        for id, outcome in audit.outcomes.items():
            if id in self._ids and np.count_nonzero(outcome.holds) < np.count_nonzero(outcome.judged):
                failing = np.flatnonzero(outcome.judged & ~outcome.holds)
                spans.failing[id] = start + 1 + failing[_firsts(failing // step)]
        self._blocks.append(spans)

    def spans(self, most: int) -> Spans:
        """The whole run in at most that many spans."""
        last_round = np.concatenate([block.last_round for block in self._blocks])
        step = -(-int(last_round[-1]) // most)
        firsts = _firsts((last_round - 1) // step)
        merged = Spans(np.maximum.reduceat(last_round, firsts), {}, {}, {})
        for side, extreme in (("low", np.fmin), ("high", np.fmax)):
            blocks = [(getattr(block, side), block.last_round.shape) for block in self._blocks]
            for name in dict.fromkeys(name for found, _ in blocks for name in found):
                parts = [np.broadcast_to(found.get(name, np.nan), shape) for found, shape in blocks]
                getattr(merged, side)[name] = extreme.reduceat(np.concatenate(parts), firsts)
        failing = defaultdict(list)
        for block in self._blocks:
            for id, rounds in block.failing.items():
                failing[id].append(rounds)
        for id in filter(failing.__contains__, self._ids):
            rounds = np.concatenate(failing[id])
            merged.failing[id] = rounds[_firsts((rounds - 1) // step)]
        return merged


def _firsts(ascending: Indices) -> Indices:
    return np.flatnonzero(np.diff(ascending, prepend=-1))


def _quantities(audit: BlockAudit) -> Iterator[tuple[str, Any, bool]]:
    """Each name, its value in each round, and whether it never falls. The checks have computed nearly all already."""
    for name, series in _SERIES.items():
        if (rounds := audit.meeting(series.needs)) is not None:
            values, everywhere = series.read(audit.q).bounds().hi, np.count_nonzero(rounds) == audit.block.size
            yield name, values if everywhere else np.where(rounds, values, np.nan), everywhere and series.rising


def _errors(audit: BlockAudit, sample: Indices | None) -> Iterator[tuple[str, Any, bool]]:
    size, checks = audit.block.size, audit.checks.all
    judged = [id for id in audit.outcomes if checks[id].group == "implementation"]
    for id in judged:
        outcome, errors, tolerances = audit.outcomes[id], [], []
        for claim, comparison in outcome.comparisons.items():
            if claim.tightness is not None:
                asked = audit.meeting(checks[id].needs + claim.needs) if claim.needs else outcome.judged
                assert asked is not None
                tolerances.append(np.where(asked, comparison.tolerance, np.nan))
                error = _relative_error(comparison, id.startswith("logged_"), sample, size)
                # Finer arithmetic may have proved it.
                errors.append(
                    np.where(asked, np.where(outcome.holds, np.minimum(error, tolerances[-1]), error), np.nan)
                )
        worst = np.fmax.reduce(errors)
        if np.count_nonzero(outcome.fails):
            worst[broken_rounds(audit, id)] = np.inf
        yield id, worst, False
        yield f"{id}_tolerance", np.fmax.reduce(tolerances), False
    if judged:
        yield "conditioning", audit.facts.ageing.conditioning, False


def _relative_error(comparison: Comparison, logged: bool, sample: Indices | None, rounds: int) -> FloatArray:
    """What is proved of the error shows every spike. A drift in the last digits hides in the enclosure's width, and
    costs more to estimate, so in a long trace that is done in a `sample` of the rounds.
    """
    assert comparison.sides is not None
    assert comparison.size is not None
    (value, true), size = (side.bounds() for side in comparison.sides), comparison.size.bounds().hi
    if logged and sample is None:
        return _largest(abs((true.lo + true.hi) * 0.5 - value.lo) / size)
    error = _largest(np.maximum(comparison.left.bounds().lo, 0) / size) * np.ones(rounds)
    if logged:
        low, high, given, size = (x.take(sample, -1) if x.ndim else x for x in (true.lo, true.hi, value.lo, size))
        error[sample] = _largest(abs((low + high) * 0.5 - given) / size)
    return error


def _largest(values: FloatArray) -> FloatArray:
    return values if values.ndim < 2 else np.fmax.reduce(values.reshape(-1, values.shape[-1]))


def broken_rounds(audit: BlockAudit, id: str) -> Indices:
    """The rounds of the block in which that check met a logged NaN or infinity, and so has no error to give."""
    failing = audit.outcomes[id].fails.nonzero()[0]
    broken = np.zeros(len(failing), bool)
    for name in _LOGGED_AS.get(id, (id.removeprefix("logged_"),)):
        if (log := audit.facts.batch.logged.get(name)) is not None:
            broken |= ~finite(log.values[failing]).all(axis=tuple(range(1, log.values.ndim)))
    return failing[broken]
