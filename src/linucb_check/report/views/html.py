"""The report as one page that needs no network and no script."""

import io
import math
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape
from matplotlib.figure import Figure

from linucb_check.engine.findings import Verdict
from linucb_check.report.envelope import CLAIM, Spans
from linucb_check.report.result import Result
from linucb_check.report.summary import counted
from linucb_check.report.views import claims, meanings, plots, wording
from linucb_check.report.views.chain import losses
from linucb_check.report.views.lead import lead
from linucb_check.report.views.outputs import HTML_START
from linucb_check.system.terminal import printable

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


@pass_context
def _prose(context: Context, text: str) -> Markup:
    """Backticks mark code, and a claim's name may hold one."""
    names = [re.escape(escape(name)) for name in sorted(context["report"].options["claims"], key=len, reverse=True)]
    return Markup(re.sub(f"`({'|'.join([*names, '[^`]+'])})`", r"<code>\1</code>", str(escape(text))))


def _headline(prose: Markup) -> Markup:
    """What follows the first sentence is set smaller."""
    return Markup(re.sub(r"^((?:<code>.*?</code>|[^<])*?\. )(.+)", r'\1<span class="more">\2</span>', str(prose)))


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
    found.filters |= {"commas": "{:,}".format, "log": math.log, "counted": counted}
    found.filters |= {"standing": claims.standing, "account": claims.account, "headline": _headline}
    return found


def _plot(number: int, name: str, panel: plots.Panel, spans: Spans, report: Result) -> _Plot:
    width, height = plots.PANEL_INCHES[0], 2.35
    left = 0.62
    if name.startswith(CLAIM):
        left, height = 0.75, 1.7
    if name == "failures":
        left, height = 1.25, max(height, 0.55 + 0.17 * len(spans.failing))
    figure = Figure(figsize=(width, height))
    # Fixed margins, since a layout engine would draw everything twice.
    axes = figure.add_axes((left / width, 0.42 / height, 1 - (left + 0.2) / width, 1 - 0.52 / height))
    plots.draw(panel, axes, spans, report)
    figure.savefig(svg := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # No prologue, no style sheet, and ids of its own: it shares the page.
    inline = re.sub(r'(?s)^.*?(?=<svg)|<style.*?</style>|(?<=<g) id="[^"]*"', "", svg.getvalue())
    inline = re.sub(r'( id="|href="#|url\(#)(?=[^<>]*>)', rf"\1plot{number}-", inline)
    lines: Any = axes.get_legend_handles_labels()
    legend = [(label, line.get_color(), _kind(line)) for line, label in zip(*lines, strict=True)]
    return _Plot(name, panel.title, panel.caption, Markup(inline), legend)


def _kind(line: Any) -> str:
    return {"-": "solid", "--": "dashed"}.get(line.get_linestyle(), "dot" if line.get_marker() == "o" else "mark")


def _plots(report: Result) -> dict[str, Any]:
    spans = report.envelope.spans(plots.SPANS)
    panels, names = plots.panels_of(report), plots.available(spans, report)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        drawn = [_plot(i, name, panels[name], spans, report) for i, name in enumerate(plots.by_default(names))]
    return {
        "plots": [plot for plot in drawn if plot.name in plots.PANELS],
        "margins": {plot.name.removeprefix(CLAIM): plot for plot in drawn if plot.name.startswith(CLAIM)},
        "margins_left_out": len(names) - len(drawn),
        "not_plotted": [panel for name, panel in plots.PANELS.items() if name not in names and panel.needs],
        "span": round(report.rounds / len(spans.last_round)),
        "losses": losses(spans),
    }


def _render(template: str, report: Result) -> str:
    with ThreadPoolExecutor(1) as pool:  # hashing a long trace takes as long as drawing, and needs no lock
        provenance = pool.submit(wording.provenance, report)
        drawn = _plots(report)
    judged = wording.judged(report)
    page = (
        _templates()
        .get_template(template)
        .render(
            report=report,
            name=report.trace.name or "a trace in memory",
            lead=lead(report),
            radius_formula=wording.radius_formula(report),
            claims=wording.of_claims(report),
            not_holding=[check for check in judged if check.verdict != Verdict.PROVED],
            proved=[check for check in judged if check.verdict == Verdict.PROVED],
            groups=meanings.GROUPS,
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
    return printable(page)


def page(report: Result) -> str:
    return HTML_START + _render("page.html", report)


def fragment(report: Result) -> str:
    """For a notebook. Its style reaches nothing outside it."""
    return _render("report.html", report)
