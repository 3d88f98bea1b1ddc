"""The values of many runs: as columns, and in brief."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import numpy as np

from linucb_check.report.outcome import Outcome, count_claims
from linucb_check.report.views import wording
from linucb_check.system.terminal import printable

_LISTED = 5  # of the runs that do not pass
_SPREAD: dict[str, Callable[[Any], Any]] = {"least": np.min, "median": np.median, "mean": np.mean, "largest": np.max}


def values(runs: Sequence[Outcome]) -> dict[str, Any]:
    """The upper end of each enclosure, or NaN for a run that lacks it."""
    names = (name for name in (*wording.VALUES, "log_det_ratio") if any(name in run.values for run in runs))
    return {name: np.array([run.values.get(name, (math.nan,))[-1] for run in runs]) for name in names}


def columns(runs: Sequence[Outcome]) -> dict[str, Any]:
    return {
        **{name: [getattr(run, name) for run in runs] for name in ("name", "status", "rounds")},
        **values(runs),
        "left_confidence_set": [run.left_confidence_set for run in runs],
        "violated": [",".join(run.violated) for run in runs],
        **{f"claim_{name}": [run.claims.get(name) for run in runs] for name in count_claims(runs)},
    }


def headline(runs: Sequence[Outcome]) -> dict[str, Any]:
    """The values that a brief table shows, by their labels."""
    found = {wording.VALUES[name]: column for name, column in values(runs).items() if name in wording.VALUES}
    return {label: column for label, column in found.items() if label != "slack" or (column > 0).any()}


def spread(table: dict[str, Any]) -> dict[str, list[float]]:
    """Each statistic of each column, over the runs that have the value."""
    known = [column[~np.isnan(column)] for column in table.values()]
    return {name: [float(statistic(column)) for column in known] for name, statistic in _SPREAD.items() if known}


def fragment(runs: Sequence[Outcome], totals: Sequence[str]) -> str:
    """For a notebook."""

    def tags(tag: str, texts: Sequence[str]) -> str:
        return "".join(f"<{tag}>{escape(printable(text))}</{tag}>" for text in texts)

    table, others = headline(runs), [run for run in runs if run.status != "pass"]
    rows = [tags("th", [name]) + tags("td", list(map(wording.figure, row))) for name, row in spread(table).items()]
    cells = "".join(f"<tr>{row}</tr>" for row in [tags("th", ["", *table]), *rows])
    listed = [f"{run.name}: {run.message}" for run in others[:_LISTED]]
    listed += [f"and {len(others) - _LISTED:,} more that do not pass"] * (len(others) > _LISTED)
    parts = [tags("p", totals), f"<table>{cells}</table>" * bool(rows), f"<ul>{tags('li', listed)}</ul>" * bool(listed)]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'  # a $ in a name is no formula
