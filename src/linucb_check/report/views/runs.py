"""Many runs in one figure."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linucb_check.errors import InputError
from linucb_check.report.envelope import Envelope, Spans
from linucb_check.report.result import Result
from linucb_check.report.views import plots

# By panel: each series with its label and colour.
_PANELS = {
    "regret": {
        "final_bound": ("final bound", plots.PURPLE),
        "regret_bound": ("regret bound", plots.BLUE),
        "regret_certificate": ("certificate", plots.ORANGE),
        "regret": ("regret", plots.BLACK),
    },
    "confidence": {"rho": ("ρₜ", plots.BLUE), "estimate_error": ("eₜ", plots.BLACK)},
}


def plot_runs(reports: Iterable[Result]) -> Figure:
    """The regret under its bounds, and e_t under ρ_t: a faint line for each run, and their median in bold."""
    runs = []
    for report in reports if isinstance(reports, Iterable) else [reports]:
        if not isinstance(envelope := getattr(report, "envelope", None), Envelope):
            raise InputError(f"plot_runs takes reports, not a {type(report).__name__}. Give lc.audit(run) of each run.")
        runs.append(envelope.spans(plots.SPANS))
    names = [name for name, series in _PANELS.items() if any(series.keys() & run.high.keys() for run in runs)]
    if not names:
        raise InputError(f"plot_runs needs the report of a run with {plots.PANELS['regret'].lacking}.")
    figure, panels = plots.titled_panels(names)
    for name, axes in panels.items():
        plots.frame(axes, max(int(run.last_round[-1]) for run in runs))
        if name == "regret":
            plots.logarithmic(axes)
        for series, (label, colour) in _PANELS[name].items():
            if having := [run for run in runs if series in run.high]:
                _bundle(axes, having, series, label, colour)
        plots.fit_height(axes)
        plots.legend(axes, title=f"{len(runs):,} run{'s' * (len(runs) > 1)}")
    return figure


def _bundle(axes: Axes, runs: list[Spans], series: str, label: str, colour: str) -> None:
    """The median stops with the shortest run."""
    curves = [(run.last_round, plots.drawable(run.high[series])) for run in runs]
    for rounds, values in curves:
        axes.plot(rounds, values, color=colour, linewidth=0.5, alpha=max(0.06, 0.7 / len(runs) ** 0.5))
    shared = min((rounds for rounds, _ in curves), key=lambda rounds: rounds[-1])
    median = np.median([np.interp(shared, *curve) for curve in curves], axis=0)
    axes.plot(shared, median, color=colour, linewidth=1.6, label=label, zorder=3)
