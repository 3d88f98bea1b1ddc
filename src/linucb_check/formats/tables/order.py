"""The rows of one run, in the order of their times."""

from dataclasses import dataclass

import numpy as np

from linucb_check.formats.tables.keys import Keys
from linucb_check.trace.batch import Flags, Indices, Numbers


@dataclass(frozen=True)
class Order:
    rows: Indices  # of the table
    rounds: Indices  # of each of those rows, counted from 0
    times: Numbers | None = None  # of each round
    is_changed: bool = False  # the table has these rows in another order


def in_order(keys: Keys, rows: Indices) -> Order:
    """A round has the time of its first row. Equal times keep their order."""
    names = keys.rounds[rows]
    begins = _changes(names)
    if "time" not in keys.columns:
        return Order(rows, np.cumsum(begins) - 1)
    # A piece is the rows of one round that stand together in one file.
    pieces = begins if begins.all() else begins | _changes(keys.files[rows])
    times = keys.times.values[rows[pieces]]
    if not (times[1:] < times[:-1]).any():
        return Order(rows, np.cumsum(begins) - 1, keys.times.values[rows[begins]])
    distinct, ranks = np.unique(times, return_inverse=True)
    ranks = ranks[np.cumsum(pieces) - 1]
    # Partitions may have scattered a round. Pieces with one name and one time come together again.
    _, firsts, which = np.unique(ranks * keys.rows.size + names, return_index=True, return_inverse=True)
    order = np.lexsort((firsts[which], ranks))
    begins = _changes(which[order])
    return Order(rows[order], np.cumsum(begins) - 1, distinct[ranks[order][begins]], is_changed=True)


def _changes(values: Numbers) -> Flags:
    return np.append(True, values[1:] != values[:-1])
