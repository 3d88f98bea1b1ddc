"""The report on one screen."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from linucb_check.engine.findings import CheckResult, Verdict
from linucb_check.report.result import Result
from linucb_check.report.views import wording

_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "proved": "green",
    "violated": "bold red",
    "excused": "yellow",
    "undecided": "bold yellow",
}
_UNWRAPPED = 10_000


def _line(text: str, style: str = "") -> Text:
    """Never markup, whatever a file name or a label holds."""
    return Text(wording.printable(text), style)


def _round(check: CheckResult) -> str:
    if check.first_round:
        return f"from {check.first_round:,}"
    return f"round {check.tightest_round:,}" if check.tightest_round else ""


def _table(rows: list[list[str]]) -> Iterator[Text]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (Text(cell + " " * (width - cell_len(cell))) for cell, width in zip(row, widths, strict=True))
        line = Text(" ").join(Text.assemble(cell, style=_STYLES.get(cell.plain.strip(), "")) for cell in cells)
        line.rstrip()
        line.stylize("bold" if row is rows[0] else "")
        yield line


def _checks(report: Result, width: int) -> list[Text]:
    """A line a check. Where the last column would wrap, a sentence takes its place."""
    judged = [check for check in report.checks.values() if check.verdict != Verdict.SKIPPED]
    rows = [["check", "statement", "verdict", "tightest", "within"]]
    rows += [[c.id, c.statement, c.verdict.value, _round(c), wording.accuracy(c)] for c in judged]
    lines = list(_table(rows))
    if max(line.cell_len for line in lines) <= width:
        return lines
    errors = [check for check in judged if check.error_bound is not None]
    tolerances = [check for check in judged if check.tolerance is not None]
    worst = [("Identities", max(errors, key=lambda c: c.error_bound or 0))] if errors else []
    worst += [("Implementation", max(tolerances, key=lambda c: c.tolerance or 0))] if tolerances else []
    within = " ".join(f"{subject}: {wording.accuracy(check)}." for subject, check in worst)
    return [*_table([row[:-1] for row in rows]), _line(within, "dim")]


def _skipped(report: Result) -> Iterator[Text]:
    groups = [
        f"{', '.join(ids) if len(ids) <= 3 else f'{len(ids)} checks'} ({need.replace('`', '')})"
        for need, ids in wording.skipped(report).items()
    ]
    if groups:
        yield _line(f"Skipped, with what they need: {'; '.join(groups)}.", "dim")


def _figures(report: Result) -> Iterator[Text]:
    values = {label: report.values[name][1] for name, label in wording.VALUES.items() if name in report.values}
    has_slack = "slack" in values and "regret bound" in values
    slack = f" The bounds include the slack S_n = {wording.figure(values.pop('slack'))}." if has_slack else ""
    if values:
        figures = ", ".join(f"{label} {wording.figure(value)}" for label, value in values.items())
        yield _line(f"{figures.capitalize()}.{slack}")
    if drift := ", ".join(f"{id.removeprefix('logged_')} {error:.1g}" for id, error in report.drift.items()):
        yield _line(f"Largest drift, relative: {drift}.")
    errors = " Largest relative errors:" * bool(report.distances)
    yield _line(f"Dimension {report.dimension}. Rounds decided: {wording.rungs(report)}.{errors}")
    yield from (_line(f"  {line}") for line in wording.side_by_side(report))


def _failures(report: Result) -> Iterator[Text]:
    """The first, and the first of `choice` or whichever comes next. The table has the rest."""
    first, *others = report.problems
    others.sort(key=lambda check: check.id != "choice")
    for check in [first, *others[:1]]:
        yield Text.assemble((f"{check.id} is {check.verdict}. ", _STYLES.get(check.verdict, "")), _line(check.message))
    for cause in report.causes:
        yield Text.assemble((f"Cause ({cause.id}): ", "bold"), _line(cause.message))


def _print(report: Result, console: Console) -> None:
    status = _line(report.summary, _STYLES[report.status])
    lines = [status, Text(), *_checks(report, console.width), *_skipped(report), Text(), *_figures(report)]
    # What matters most comes last, where a short window leaves it in sight.
    lines += [Text(), *_failures(report)] if report.problems else []
    lines += map(_line, report.notes)
    console.print(*lines, sep="\n")
    if report.problems and report.problems[0].first_round:
        command = _line(report.explain_command(report.problems[0].first_round), "cyan")
        console.print(Text.assemble("To see that round: ", command), soft_wrap=True)  # whole, to be copied
    if console.is_terminal and sum(len(line.wrap(console, console.width)) or 1 for line in lines) + 2 > console.height:
        console.print(status)


def as_text(report: Result, terminal: bool = False) -> str:
    """Coloured and wrapped for the terminal; or plain, with each message on one line, to be searched and copied."""
    console = Console() if terminal else Console(width=_UNWRAPPED, force_terminal=False, force_jupyter=False)
    with console.capture() as captured:
        _print(report, console)
    return captured.get().rstrip("\n")
