"""The report as one page that needs no network and no script."""

import io
import math
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from linucb_check.engine.findings import Verdict
from linucb_check.report.envelope import Spans
from linucb_check.report.result import Result
from linucb_check.report.views import meanings, plots, wording
from linucb_check.report.views.chain import losses
from linucb_check.report.views.outputs import HTML_START

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "linucb-check",  # the same report gives the same page
    "path.simplify": False,
    "font.size": 9.5,
    **dict.fromkeys(("axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"), "#5b6673"),
}
_SUBSCRIPT = re.compile(r"_(?:\{([^}]*)\}|([tk0]))")


@dataclass(frozen=True)
class _Plot:
    name: str
    title: str
    caption: str
    svg: Markup
    legend: list[tuple[str, str, str]]  # label, colour and kind of line


def _formula(text: str) -> Markup:
    """Only for our own text: a user's name may hold an underscore."""
    escaped = str(escape(text.replace("ₜ", "_t").replace("₀", "_0")))
    return Markup(_SUBSCRIPT.sub(r"<sub>\1\2</sub>", escaped).replace("^d", "<sup>d</sup>"))


def _prose(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def _templates() -> Environment:
    found = Environment(
        loader=PackageLoader("linucb_check.report.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {"formula": _formula, "prose": _prose, "figure": wording.figure, "accuracy": wording.accuracy}
    found.filters |= {"commas": "{:,}".format, "log": math.log}
    return found


def _plot(name: str, spans: Spans, report: Result) -> _Plot:
    width, height = plots.PANEL_INCHES[0], 2.35
    left = 0.62
    if name == "failures":
        left, height = 1.25, max(height, 0.55 + 0.17 * len(spans.failing))
    figure = Figure(figsize=(width, height))
    # Fixed margins, since a layout engine would draw everything twice.
    axes = figure.add_axes((left / width, 0.42 / height, 1 - (left + 0.2) / width, 1 - 0.52 / height))
    plots.draw(name, axes, spans, report)
    figure.savefig(svg := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # No prologue, no style sheet, and ids of its own: it shares the page.
    inline = re.sub(r'(?s)^.*?(?=<svg)|<style.*?</style>|(?<=<g) id="[^"]*"', "", svg.getvalue())
    inline = re.sub(r'( id="|href="#|url\(#)', rf"\1{name}-", inline)
    kinds = {"-": "solid", "--": "dashed", "None": "mark"}
    lines: Any = axes.get_legend_handles_labels()
    legend = [(label, line.get_color(), kinds[line.get_linestyle()]) for line, label in zip(*lines, strict=True)]
    return _Plot(name, plots.PANELS[name].title, plots.PANELS[name].caption, Markup(inline), legend)


def _plots(report: Result) -> dict[str, Any]:
    spans = report.envelope.spans(plots.SPANS)
    names = plots.available(spans)
    with matplotlib.style.context(["default", _STYLE]):
        drawn = [_plot(name, spans, report) for name in names]
    return {
        "plots": drawn,
        "not_plotted": [panel for name, panel in plots.PANELS.items() if name not in names and panel.needs],
        "span": round(report.rounds / len(spans.last_round)),
        "losses": losses(spans),
    }


def _render(template: str, report: Result) -> str:
    with ThreadPoolExecutor(1) as pool:  # hashing a long trace takes as long as drawing, and needs no lock
        provenance = pool.submit(wording.provenance, report)
        drawn = _plots(report)
    judged = [check for check in report.checks.values() if check.verdict != Verdict.SKIPPED]
    page = (
        _templates()
        .get_template(template)
        .render(
            report=report,
            name=report.trace.name or "a trace in memory",
            groups={title: [c for c in judged if c.group == group] for group, title in meanings.GROUPS.items()},
            meaning=meanings.meaning,
            symbols=meanings.SYMBOLS,
            values={label: report.values[name][1] for name, label in wording.VALUES.items() if name in report.values},
            skipped=wording.skipped(report),
            rungs=wording.rungs(report),
            side_by_side=wording.side_by_side(report),
            provenance=provenance.result(),
            **drawn,
        )
    )
    return wording.printable(page)


def page(report: Result) -> str:
    return HTML_START + _render("page.html", report)


def fragment(report: Result) -> str:
    """For a notebook. Its style reaches nothing outside it."""
    return _render("report.html", report)
