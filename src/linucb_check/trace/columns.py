"""A field's values, from an array or from a list with an entry for each round, as a checked `Column`."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import countOf, iadd
from types import NoneType
from typing import Any

import numpy as np

from linucb_check.errors import InputError
from linucb_check.trace import limits
from linucb_check.trace.action_sets import parse_action_set
from linucb_check.trace.batch import Numbers
from linucb_check.trace.chunk import (
    FLAG_FIELDS,
    PER_ACTION_FIELDS,
    SLATE_FIELDS,
    Chunk,
    Column,
    Lines,
    RoundError,
    located,
)
from linucb_check.trace.layout import Layout
from linucb_check.trace.numbers import as_numbers, finite, flat_numbers, shown

TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0, "t": 1, "f": 0, "y": 1, "n": 0}
LEAST_IN_SINGLE = 48  # features, from which widening float32 offers costs a good part of their audit
# What a field's numbers must be: the test, the type that they become, and the words for it.
_RULES: dict[str, tuple[Callable[[Numbers], Any], str | None, str]] = {
    "chosen": (lambda x: (x >= 0) & (x < 2**31), "intp", "the index of an action, counted from 0"),
    "delay": (lambda x: (x >= 0) & (x <= limits.ROUNDS), "intp", "a whole number of rounds, 0 or more"),
    "weight": (lambda x: (x >= 0) & finite(x), None, "a finite number, 0 or more"),
    "discount": (lambda x: (x > 0) & (x <= 1), None, "above 0 and at most 1"),
    **dict.fromkeys(FLAG_FIELDS, (lambda x: (x == 0) | (x == 1), "bool", "true or false")),
}


def make_chunk(
    fields: Mapping[str, Any], layout: Layout, start: int, lines: Lines | None = None, from_json: bool = False
) -> Chunk:
    with located(start, lines):
        columns = {name: make_column(name, values, layout, from_json) for name, values in fields.items()}
    return Chunk(start, len(next(iter(fields.values()))), columns, lines)


def make_column(name: str, values: Any, layout: Layout, from_json: bool = False) -> Column:
    """None in a list marks a round without the field."""
    if name == "action_set":
        return _sets(values, layout)
    shape = layout.item_shape(name)
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        return checked_column(name, _from_array(name, values, shape))
    given, present, types = values, np.ones(len(values), np.intp), set(map(type, values))
    if NoneType in types:
        given = [value for value in values if value is not None]
        present[:] = [value is not None for value in values]
    if name == "chosen" and (index := _first_flag(values, types)) is not None:
        raise RoundError(index, f"chosen is {values[index]}, but must be the index of the action played.")
    try:
        counts, stacked = _from_lists(name, given, shape, from_json)
    except ValueError:
        counts, stacked = _one_by_one(name, values, shape)
    present[present > 0] = counts
    return checked_column(name, Column(present, stacked))


def _first_flag(values: Sequence[Any], types: set[type]) -> int | None:
    """The first round whose value is true or false, or a list of those."""
    firsts = [value[0] if isinstance(value, list) and value else value for value in values] if list in types else values
    return list(map(type, firsts)).index(bool) if bool in (map(type, firsts) if list in types else types) else None


def checked_column(name: str, column: Column) -> Column:
    """Turn the numbers of `chosen` into indices, and those of a flag into booleans. Refuse what is out of range."""
    if name not in _RULES:
        return column
    values, (test, kind, wanted) = column.values, _RULES[name]
    with np.errstate(invalid="ignore"):
        good = test(values)
    converted = np.where(good, values, 0).astype(kind or values.dtype)
    if (wrong := ~good | (converted != values)).any():
        item = wrong.argmax()
        raise RoundError(column.round_of(item), f"{name} is {shown(values[item])}, but must be {wanted}.")
    return Column(column.lengths, converted)


def _from_array(name: str, array: Numbers, shape: tuple[int, ...]) -> Column:
    count = _item_count(name, array.shape[1:], shape, 0)
    stays_single = name == "actions" and array.dtype == np.float32 and shape[0] >= LEAST_IN_SINGLE
    return Column(
        np.full(len(array), count, np.intp), (array if stays_single else as_numbers(array)).reshape(-1, *shape)
    )


def _item_count(name: str, found: tuple[int, ...], shape: tuple[int, ...], index: int) -> int:
    """Axes of length 1 may come and go, since much code keeps its vectors as columns."""
    count = 1
    if name in (*PER_ACTION_FIELDS, *SLATE_FIELDS) and found:
        count = max(found) if name != "actions" else found[0]
    wanted = (count, *shape)
    if not count:
        raise RoundError(
            index, f"{name} is empty. Give an entry for each action {'played' if name in SLATE_FIELDS else 'offered'}."
        )
    if [size for size in found if size != 1] != [size for size in wanted if size != 1]:
        had = "×".join(map(str, found)) + " numbers" if found else "a single number"
        needs = "×".join(map(str, shape)) + " numbers" if shape else "a single number"
        each = " for each action" * (name in PER_ACTION_FIELDS)
        hint = " It includes the intercept, if there is one (--intercept)." * (name in ("V", "W", "b", "theta"))
        raise RoundError(index, f"{name} has {had}, but needs {needs}{each}.{hint}")
    return count


def _from_lists(name: str, given: Sequence[Any], shape: tuple[int, ...], from_json: bool) -> tuple[Any, Numbers]:
    """All rounds at once. Raises ValueError on anything unusual, for `_one_by_one` to read or to explain."""
    if not from_json and set(map(type, given)) == {np.ndarray} and {array.dtype.kind for array in given} == {"f"}:
        column = _from_array(name, np.array(given), shape)
        return column.lengths, column.values
    counts: Any = 1
    is_listed = name in PER_ACTION_FIELDS or (name in SLATE_FIELDS and list in map(type, given[:1]))
    for size in (None,) * is_listed + shape:
        if countOf(map(type, given), list) < len(given) and not set(map(type, given)) <= {list, tuple}:
            raise ValueError
        if size is None:
            counts = list(map(len, given))
        if not all(counts) if size is None else countOf(map(len, given), size) < len(given):
            raise ValueError
        given = reduce(iadd, given, [])
    return counts, flat_numbers(given, from_json).reshape(-1, *shape)


def _one_by_one(name: str, values: Sequence[Any], shape: tuple[int, ...]) -> tuple[list[int], Numbers]:
    items = []
    for index, value in enumerate(values):
        if value is None:
            continue
        if name in FLAG_FIELDS and isinstance(value, str):
            value = TRUTH.get(value.strip().lower(), value)
        if name == "reward" and isinstance(value, list | tuple):
            value = [np.nan if reward is None else reward for reward in value]
        try:
            numbers = as_numbers(value)
        except InputError as error:
            raise RoundError(index, f"{name}: {error}. Correct the value.") from None
        items.append(numbers.reshape(_item_count(name, numbers.shape, shape, index), *shape))
    return list(map(len, items)), np.concatenate(items)


def _sets(values: Sequence[Any], layout: Layout) -> Column:
    sets = []
    for index, value in enumerate(values):
        if value is not None:
            try:
                sets.append(layout.check_set(parse_action_set(value, layout.features)))
            except InputError as error:
                raise RoundError(index, f"action_set: {error}.") from None
    return Column(np.array([value is not None for value in values], np.intp), np.array(sets, dtype=object))
