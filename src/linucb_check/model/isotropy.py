"""The rounds in which V_t is a multiple of I because each axis has been played equally often, at one length.

One-hot features and d = 1 do this all the time. The trace bound is then an equality, which no precision decides.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from linucb_check.model.block import Block
from linucb_check.trace.batch import Flags, Indices


def _first_length(block: Block) -> Any:
    return abs(block.rows[block.after[0], :-1]).max()


class Isotropy:
    """In `rounds`, V_t = (λ + t·length²/d)·I exactly."""

    def __init__(self, block: Block, previous: "Isotropy | None") -> None:
        self.rounds: Flags = np.zeros(block.size, bool)
        self.length: Fraction = Fraction(_first_length(block)) if previous is None else previous.length
        # How often each axis was played; None once an action has been anything else.
        self._counts: Indices | None = np.zeros(block.dimension, np.intp) if previous is None else previous._counts
        is_on_axis = np.count_nonzero(block.rows[block.after[0], :-1]) == 1
        if not (block.is_plain and is_on_axis and block.settings.initial_V is None):
            self._counts = None
        if self._counts is not None:
            self._follow(block, self._counts)

    def _follow(self, block: Block, counts: Indices) -> None:
        played = abs(block.rows[block.after, :-1])
        on_axis = (np.count_nonzero(played, axis=1) == 1) & (played.max(axis=1) == _first_length(block))
        on_axis &= Fraction(_first_length(block)) == self.length
        stop = block.size if on_axis.all() else int(on_axis.argmin())
        axes = (block.lane * block.d + played.argmax(axis=1))[:stop]
        order = np.argsort(axes, kind="stable")
        own_count = np.empty(stop, np.intp)  # of each round's axis, after that round
        own_count[order] = np.arange(stop) - np.searchsorted(axes[order], axes[order]) + 1 + counts[axes[order]]
        # The counts add up to t, so they are all equal just when the largest is t/d.
        largest = np.maximum.accumulate(np.maximum(own_count, counts.max()))
        self.rounds[:stop] = largest * block.dimension == block.start + 1 + np.arange(stop)
        self._counts = counts + np.bincount(axes, minlength=len(counts)) if stop == block.size else None
