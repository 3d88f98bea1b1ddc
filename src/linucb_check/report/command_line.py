"""The `linucb-check` command line that reads and audits a trace as some Python keywords did."""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from linucb_check.formats.opening import TABLE_OPTIONS
from linucb_check.trace.numbers import as_numbers, to_json
from linucb_check.trace.settings import flag, parse_settings, settings_to_json

_DEFAULTS = {"arithmetic": "auto", "ties": "any", "whole_rounds": False, "discount_lam": False}


def flags_for(keywords: Mapping[str, Any]) -> Iterator[str]:
    """For keywords of `audit` and `read_trace`."""
    for name, value in keywords.items():
        if value is None or (name in _DEFAULTS and value == _DEFAULTS[name]):
            continue
        yield flag(name)
        if name not in ("whole_rounds", "discount_lam"):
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


def command(subcommand: str, path: str, *arguments: str) -> str:
    path = f"./{path}" if path.startswith("-") and path != "-" else path
    return shlex.join(["linucb-check", subcommand, path, *arguments])
