"""The extremes of a run's quantities over short spans of rounds: all that the plots need, kept by every audit.

The numbers here are for drawing. No verdict rests on them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from linucb_check.arithmetic.comparison import Comparison
from linucb_check.arithmetic.floats import FloatArray
from linucb_check.checks.logged_values import broken_rounds
from linucb_check.checks.registry import ruled_out
from linucb_check.checks.series import SERIES
from linucb_check.engine.deciding import BlockAudit
from linucb_check.report.margins import rough_margins
from linucb_check.trace.batch import Indices

_KEPT_WHOLE = 16_384  # rounds. Keeping so few arrays is cheaper than reducing them
_SPANS = 1024

_BANDS = ("estimate_error", "double_bonus", "round_regret")  # their least values are kept too
_NOT_DRAWN = ("width", "played_score", "shortfall")
CLAIM = "claim:"  # before a claim's name, which may be that of a series


@dataclass(frozen=True)
class Spans:
    """Consecutive spans of rounds. A value is NaN in a span where the trace cannot give it.

    The keys are the names in `SERIES`; `conditioning`; `claim:NAME` for a claim's margin; and each implementation
    check's id, for its error as a share of the entry's size, with `ID_tolerance` for the share allowed.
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
        for name, values in chain(_quantities(audit), _margins(audit), _errors(audit, None if step == 1 else lasts)):
            whole = step == 1 or not values.ndim
            spans.high[name] = values if whole else np.fmax.reduceat(values, firsts)
            if name in _BANDS or name.startswith(CLAIM):
                spans.low[name] = values if whole else np.fmin.reduceat(values, firsts)
        self._ids = [id for id, check in audit.checks.reported.items() if not ruled_out(check.needs, audit.facts)]
        self._withdrawn = {name for name, series in SERIES.items() if ruled_out(series.needs, audit.facts)}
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
            for name in dict.fromkeys(name for found, _ in blocks for name in found if name not in self._withdrawn):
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


def _quantities(audit: BlockAudit) -> Iterator[tuple[str, Any]]:
    """The checks have computed nearly all of them already."""
    for name, series in SERIES.items():
        if name not in _NOT_DRAWN and (rounds := audit.meeting(series.needs)) is not None:
            values = series.read(audit.q).bounds().hi
            yield name, values if rounds.all() else np.where(rounds, values, np.nan)


def _margins(audit: BlockAudit) -> Iterator[tuple[str, Any]]:
    for id, outcome in audit.outcomes.items():
        if audit.checks.all[id].group == "claim":
            yield CLAIM + id, rough_margins(outcome)


def _errors(audit: BlockAudit, sample: Indices | None) -> Iterator[tuple[str, Any]]:
    size, checks = audit.block.size, audit.checks.all
    judged = [id for id in audit.outcomes if checks[id].group == "implementation"]
    for id in judged:
        outcome, errors, tolerances = audit.outcomes[id], [], []
        for claim, comparison in outcome.comparisons.items():
            if claim.tightness is not None:
                asked = audit.meeting(checks[id].needs + claim.needs) if claim.needs else outcome.judged
                assert asked is not None
                tolerances.append(np.where(asked, comparison.spread(comparison.tolerance, size), np.nan))
                error = _relative_error(comparison, id.startswith("logged_"), sample, size)
                # Finer arithmetic may have proved it.
                errors.append(
                    np.where(asked, np.where(outcome.holds, np.minimum(error, tolerances[-1]), error), np.nan)
                )
        worst = np.fmax.reduce(errors)
        if np.count_nonzero(outcome.fails):
            worst[list(broken_rounds(audit.facts, id))] = np.inf
        yield id, worst
        yield f"{id}_tolerance", np.fmax.reduce(tolerances)
    if judged:
        yield "conditioning", audit.facts.sizes.conditioning


def _relative_error(comparison: Comparison, logged: bool, sample: Indices | None, rounds: int) -> FloatArray:
    """What is proved of the error shows every spike. A drift in the last digits hides in the enclosure's width, and
    costs more to estimate, so in a long trace that is done in a `sample` of the rounds.
    """
    assert comparison.sides is not None
    assert comparison.size is not None
    (value, true), size = (side.bounds() for side in comparison.sides), comparison.size.bounds().hi
    if logged and (sample is None or comparison.rounds is not None):
        return comparison.spread(_largest(abs((true.lo + true.hi) * 0.5 - value.lo) / size), rounds)
    error = _largest(np.maximum(comparison.left.bounds().lo, 0) / size) * np.ones(rounds)
    if logged:
        low, high, given, size = (x.take(sample, -1) if x.ndim else x for x in (true.lo, true.hi, value.lo, size))
        error[sample] = _largest(abs((low + high) * 0.5 - given) / size)
    return error


def _largest(values: FloatArray) -> FloatArray:
    return values if values.ndim < 2 else np.fmax.reduce(values.reshape(-1, values.shape[-1]))
