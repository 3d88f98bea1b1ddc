"""Which compact set each round of a block offered, and the scale of its coordinates."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray, nearest_floats, widened
from linucb_check.model.block import Block
from linucb_check.trace.batch import ActionSet, Flags, Indices, Numbers


class SetsOnOffer:
    """`index` gives each round's place among the `distinct` sets, so that a standing set is looked at once."""

    def __init__(self, block: Block) -> None:
        assert block.batch.sets is not None
        self._block, places = block, dict[ActionSet | None, int]()
        self.index: Indices = np.array([places.setdefault(offer, len(places)) for offer in block.batch.sets])
        self.distinct = list(places)
        self._kinds = np.array(["" if offer is None else offer.kind for offer in self.distinct])
        self.curved: Flags = self.are("ball") | self.are("ellipsoid")

    def of(self, t: int) -> ActionSet | None:
        return self.distinct[self.index[t]]

    def are(self, kind: str) -> Flags:
        return (self._kinds == kind)[self.index]

    def each(self, function: Callable[[ActionSet], Any], rounds: Indices) -> Numbers:
        """`function` of the set of each of the rounds, which must have one. The round is the first axis."""
        places, which = np.unique(self.index[rounds], return_inverse=True)
        return np.stack([function(offer) for place in places.tolist() if (offer := self.distinct[place])])[which]

    def data(self, rounds: Indices) -> Numbers:
        """For rounds whose sets have one kind and shape. Each stays an array, so that none is rounded to a float."""
        return self.each(lambda offer: offer.data, rounds)

    @cached_property
    def surrounds_zero(self) -> Flags:
        found = self.are("ellipsoid")
        if len(balls := np.flatnonzero(self.are("ball"))):
            found[balls] = self.data(balls) > 0
        if len(boxes := np.flatnonzero(self.are("box"))) and self._block.settings.intercept == "none":
            ends = self.data(boxes)
            found[boxes] = ((ends[:, 0] < 0) & (ends[:, 1] > 0)).all(axis=1)
        return found

    def extents(self, rounds: Indices) -> FloatArray:
        """(rounds, features): the scale of each coordinate in each round's set."""
        found, has_set = np.ones(self.as_logged(rounds, 0).shape), ~self.are("")[rounds]
        if has_set.any():
            found[has_set] = self.each(lambda offer: found[0] * nearest_floats(extents(offer)), rounds[has_set])
        return found

    def as_logged(self, t: Any, index: Any) -> Numbers:
        """Actions without the intercept."""
        features = {"none": slice(None), "first": slice(1, None), "last": slice(-1)}[self._block.settings.intercept]
        return widened(self._block.batch.actions[t, index, features])


@lru_cache(maxsize=16)
def extents(action_set: ActionSet) -> Numbers:
    """The scale of each coordinate. One that is 0 all over the set takes the least of the others, and at most 1."""
    data = action_set.data
    if action_set.kind == "ellipsoid":
        return np.sqrt(abs(1 / np.diagonal(np.linalg.pinv(nearest_floats(data)))))
    sizes = abs(np.atleast_2d(data)).max(axis=0)
    return np.where(sizes > 0, sizes, min([1, *sizes[sizes > 0]]))
