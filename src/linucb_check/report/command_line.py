"""The `linucb-check` command line that reads and audits a trace as some Python keywords did."""

import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from linucb_check.formats.options import TABLE_OPTIONS, paths_of
from linucb_check.system.terminal import join_command
from linucb_check.trace.numbers import as_numbers, to_json
from linucb_check.trace.settings import flag, parse_settings, settings_to_json

_SWITCHES = ("whole_rounds", "discount_lam", "one_run")
_DEFAULTS = {"arithmetic": "auto", "ties": "any", "diagnose": True, **dict.fromkeys(_SWITCHES, False)}


def flags_for(keywords: Mapping[str, Any]) -> Iterator[str]:
    """For keywords of `audit` and `read_trace`."""
    for name, value in keywords.items():
        if value is None or (name in _DEFAULTS and value == _DEFAULTS[name]):
            continue
        if name == "claims":
            yield from (word for claim in value.items() for word in ("--claim", "=".join(claim)))
            continue
        if name == "diagnose":
            yield from ["--no-diagnose"] * (not value)
            continue
        if name == "rewards":
            yield from (word for path in paths_of(value) for word in ("--rewards", path))
            continue
        yield flag(name)
        if name == "one_run" and isinstance(value, list):
            yield from map(_as_argument, value)
        elif name not in _SWITCHES:
            yield _text(name, value)


def _text(name: str, value: Any) -> str:
    if name in ("settings", "initial"):
        return os.fspath(value)
    if name in (*TABLE_OPTIONS, "arm_labels", "require"):
        return ",".join(map(str, value)) if np.iterable(value) and not isinstance(value, str) else str(value)
    if name in ("arithmetic", "digits", "rtol", "ties"):
        return str(value)
    if name == "action_set" and isinstance(value, Mapping):
        value = {kind: to_json(as_numbers(data)) for kind, data in value.items()}
    exactly = settings_to_json(parse_settings({name: value}))[name]
    return exactly if isinstance(exactly, str) else json.dumps(exactly, separators=(",", ":"))


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") and path != "-" else path


def command(subcommand: str, path: str, *arguments: str) -> str:
    return join_command(["linucb-check", subcommand, _as_argument(path), *arguments])
