"""The keywords of `read_trace`: which are settings, which name columns, and the files that some of them stand for."""

import os
from collections.abc import Mapping
from functools import reduce
from typing import Any

from linucb_check.errors import InputError
from linucb_check.formats.file import file_named
from linucb_check.formats.npz import read_state
from linucb_check.formats.text import whole_text
from linucb_check.trace import limits
from linucb_check.trace.numbers import parse_json
from linucb_check.trace.run import named
from linucb_check.trace.settings import SETTING_NAMES, flag, overridden, refuse_unknown

TABLE_OPTIONS = (
    *("features", "arm_features", "one_hot", "chosen", "reward", "round", "arm", "ignore", "decimal"),
    *("weight_column", "delay_column", "discount_column", "available_column"),
    *("rewards", "id", "time", "group", "group_value"),
)
_NEEDS = {"rewards": "id", "id": "rewards", "group_value": "group"}


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def paths_of(source: Any) -> list[str]:
    """The names in a path or a list of paths. A data frame has none."""
    paths = source if isinstance(source, list | tuple) else [source]
    return list(map(os.fspath, paths)) if all(map(is_path, paths)) else []


def split_reading_options(settings: Any, options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the table options that these arguments of `read_trace` give."""
    refuse_unknown(options, (*SETTING_NAMES, *TABLE_OPTIONS, "initial"))
    layers = (read_settings(settings), _initial_state(options.get("initial")), {**options, "initial": None})
    given = reduce(overridden, ({name: x for name, x in layer.items() if x is not None} for layer in layers))
    table = {name: given.pop(name) for name in TABLE_OPTIONS if name in given}
    for name, needed in _NEEDS.items():
        if name in table and needed not in table:
            raise InputError(f"{flag(name)} needs {flag(needed)}. Give both, or neither.")
    if {"time", "rewards", "delay_column"} <= table.keys():
        raise InputError("both --time and --delay-column give each round's delay. Keep one.")
    return given, table


def _initial_state(path: Any) -> Mapping[str, Any]:
    if path is None:
        return {}
    if not is_path(path):
        raise InputError("initial is the path of an NPZ file. Give arrays as initial_V and initial_b.")
    with named(os.fspath(path)):
        return read_state(file_named(os.fspath(path)))


def read_settings(settings: Any) -> Mapping[str, Any]:
    """From a mapping, or the path of a JSON object."""
    if settings is None or isinstance(settings, Mapping):
        refuse_unknown(settings or (), SETTING_NAMES + TABLE_OPTIONS)
        return settings or {}
    with named(os.fspath(settings)):
        text = whole_text(file_named(os.fspath(settings)), limits.LINE_CHARACTERS, "Give it the settings alone.")
        try:
            values = parse_json(text)
        except InputError as error:
            raise InputError(f'{error}. The settings must be one JSON object, such as {{"lam": 1}}.') from None
        if isinstance(values, dict):
            values = values.get("settings", values)
        if not isinstance(values, dict):
            raise InputError('the settings must be one JSON object, such as {"lam": 1}.')
        return read_settings(values)
