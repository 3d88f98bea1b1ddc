"""The report on one screen."""

from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from linucb_check.results import CheckResult, Verdict

if TYPE_CHECKING:
    from linucb_check.report import Report

_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "proved": "green",
    "violated": "bold red",
    "excused": "yellow",
    "undecided": "bold yellow",
    "skipped": "dim",
}
_VALUES = {
    "regret": "regret",
    "regret_certificate": "certificate",
    "regret_bound": "regret bound",
    "final_bound": "final bound",
}
_MESSAGES_SHOWN = 3


def _remark(check: CheckResult) -> str:
    if check.first_round:
        return f"from round {check.first_round:,}"
    parts = [f"round {check.tightest_round:,}"] if check.tightest_round else []
    if check.error_bound is not None:
        parts.append(f"error ≤ {1.05 * check.error_bound:.1e}" if check.error_bound else "exactly")  # rounded up
    if check.tolerance is not None:
        parts.append(f"tolerance {check.tolerance:.2g}")
    return ", ".join(parts)


def _checks(report: "Report") -> Table:
    table = Table("check", "statement", "verdict", "tightest", box=None, pad_edge=False, header_style="bold")
    table.columns[0].no_wrap = table.columns[2].no_wrap = True
    for check in report.checks.values():
        if check.verdict != Verdict.SKIPPED:
            table.add_row(
                check.id, Text(check.statement), Text(check.verdict.value, _STYLES[check.verdict]), _remark(check)
            )
    return table


def _skipped(report: "Report") -> list[Text]:
    by_need: dict[str, list[str]] = {}
    for check in report.having(Verdict.SKIPPED):
        lacking = check.lacking or ""
        by_need.setdefault("a logged value" if lacking.startswith("a logged") else lacking, []).append(check.id)
    return [Text(f"Skipped, for lack of {need}: {', '.join(ids)}", "dim") for need, ids in by_need.items()]


def _figures(report: "Report") -> list[Text]:
    values = [f"{label} {report.values[name][1]:.6g}" for name, label in _VALUES.items() if name in report.values]
    rungs = ", ".join(f"{count:,} in {rung}" for rung, count in report.rungs.items() if count)
    lines = [Text(f"After round {report.rounds:,}: {', '.join(values)}")] if values else []
    lines.append(Text(f"Dimension {report.dimension}. Rounds decided: {rungs}."))
    for path, distances in report.distances.items():
        undecided = sum(check.verdict == Verdict.UNDECIDED for check in report.paths[path].checks.values())
        errors = ", ".join(f"{name} {distance:.1e}" for name, distance in distances.items())
        agreement = f"{undecided} undecided, the rest agree" if undecided else "all verdicts agree"
        lines.append(Text(f"{path} beside exact: {agreement}; largest relative error in {errors}."))
    return lines


def rendered(report: "Report") -> RenderableType:
    """Text objects throughout, so that no file name or label is read as markup."""
    lines: list[RenderableType] = [Text(report.summary, _STYLES[report.status])]
    if report.problems:
        lines.append(Text(report.failure_text(report.problems[:_MESSAGES_SHOWN])))
    else:
        lines += map(Text, report.notes)
    return Group(*lines, Text(), _checks(report), Text(), *_figures(report), *_skipped(report))


def show(report: "Report") -> None:
    console = Console(highlight=False)
    # In a pipe nothing is wrapped, so that a command or a message can be copied and searched whole.
    console.print(rendered(report)) if console.is_terminal else print(as_text(report))


def as_text(report: "Report") -> str:
    console = Console(width=10_000, color_system=None, force_terminal=False, force_jupyter=False)
    with console.capture() as captured:
        console.print(rendered(report))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
