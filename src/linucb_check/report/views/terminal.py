"""The report on one screen."""

import re
from collections.abc import Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from linucb_check.engine.findings import CheckResult, Verdict
from linucb_check.report.result import Result
from linucb_check.report.summary import counted
from linucb_check.report.views import claims, wording
from linucb_check.report.views.lead import Lead, lead
from linucb_check.system.terminal import printable

_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "inconclusive": "bold yellow",
    "proved": "green",
    "violated": "bold red",
    "excused": "yellow",
    "undecided": "bold yellow",
    "vacuous": "bold yellow",
    "skipped": "bold yellow",
}
_UNWRAPPED = 10_000
_LABEL = len("Where: ")


def _line(text: str, style: str = "") -> Text:
    """Never markup, whatever a file name or a label holds."""
    return Text(printable(text), style)


def _hanging(label: str, paragraphs: list[Text], console: Console, indent: int = _LABEL) -> list[Text]:
    lines = [line for paragraph in paragraphs for line in paragraph.wrap(console, max(1, console.width - indent))]
    return [Text.assemble(((label * (i == 0)).ljust(indent), "bold"), line) for i, line in enumerate(lines)]


def _lead(found: Lead, console: Console) -> Iterator[Text]:
    where = [
        Text.assemble(_line(f"{c.id} is {c.verdict}. ", _STYLES[c.verdict]), _line(c.message)) for c in found.where
    ]
    why = [Text.assemble((heading, "bold"), _line(text)) for heading, text in found.why]
    yield from _hanging("What:", [_line(found.what)], console)
    yield from _hanging("Where:", where, console)
    yield from _hanging("Why:", why, console)
    yield from _hanging("Next:", [_line(found.remedy)] * bool(found.remedy), console)
    if found.command:
        label = "Next:" * (not found.remedy)
        yield _to_copy(Text.assemble((label.ljust(_LABEL), "bold"), _command(found)))


def _command(found: Lead) -> Text:
    return Text.assemble("To see that round: ", _line(found.command, "cyan"))


def _to_copy(line: Text) -> Text:
    line.no_wrap = True
    return line


def _claims(report: Result, console: Console) -> Iterator[Text]:
    for claim in wording.of_claims(report):
        standing = claims.standing(claim)
        verdict = (standing, _STYLES[standing])
        yield Text.assemble("Claim ", _line(claim.id, "bold"), " is ", verdict, ": ", _line(claim.statement))
        yield from _hanging("", [_line(claims.account(claim, report.rounds))], console, indent=2)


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


def _folded(proved: list[CheckResult]) -> Text:
    """The checks of the code are named, since the others hold for any code."""
    groups = [check.group for check in proved]
    parts = [counted(groups.count(group), group) for group in ("hypothesis", "lemma") if group in groups]
    parts += [check.id for check in proved if check.group == "implementation"]
    return Text.assemble(("Proved: ", _STYLES["proved"]), ", ".join(parts), (" (--all-checks lists them).", "dim"))


def _within(checks: list[CheckResult]) -> Iterator[Text]:
    errors = [check for check in checks if check.error_bound is not None]
    tolerances = [check for check in checks if check.tolerance is not None]
    worst = [("Identities", max(errors, key=lambda c: c.error_bound or 0))] if errors else []
    worst += [("Implementation", max(tolerances, key=lambda c: c.tolerance or 0))] if tolerances else []
    if worst:
        yield _line(" ".join(f"{subject}: {wording.accuracy(check)}." for subject, check in worst), "dim")


def _checks(report: Result, width: int, all_checks: bool) -> list[Text]:
    """A line for each check that is listed. Where the last column would wrap, a sentence takes its place."""
    judged = wording.judged(report)
    listed = [check for check in judged if all_checks or check.verdict != Verdict.PROVED]
    folded = [check for check in judged if check not in listed]
    rows = [["check", "statement", "verdict", "tightest" if all_checks else "round", "within"]] * bool(listed)
    rows += [[c.id, c.statement, c.verdict.value, _round(c), wording.accuracy(c)] for c in listed]
    lines = list(_table(rows))
    fits = any(map(wording.accuracy, listed)) and all(line.cell_len <= width for line in lines)
    lines = lines if fits else list(_table([row[:-1] for row in rows]))
    return [*lines, *([_folded(folded)] if folded else []), *_within(folded if fits else judged)]


def _skipped(report: Result, all_checks: bool) -> Iterator[Text]:
    """Unless all checks are asked for, each under the first thing that it lacks."""
    by_need: dict[str, list[str]] = {}
    for need, ids in wording.skipped(report).items():
        by_need.setdefault(need if all_checks else re.split("(?<!,) and ", need)[0], []).extend(ids)
    groups = [
        f"{', '.join(ids) if all_checks or len(ids) <= 3 else f'{len(ids)} checks'} ({need.replace('`', '')})"
        for need, ids in by_need.items()
    ]
    if groups:
        yield _line(f"Skipped, with what they need: {'; '.join(groups)}.", "dim")


def _figures(report: Result) -> Iterator[Text]:
    if formula := wording.radius_formula(report):
        yield _line(f"The radius is √β_t = {formula}")
    values = {label: report.values[name][1] for name, label in wording.VALUES.items() if name in report.values}
    has_slack = "slack" in values and "regret bound" in values
    sign = "≤" if has_slack and report.values["slack"][0] == 0 < values["slack"] else "="
    slack = f" The bounds include the slack S_n {sign} {wording.figure(values.pop('slack'))}." if has_slack else ""
    if values:
        figures = ", ".join(f"{label} {wording.figure(value)}" for label, value in values.items())
        yield _line(f"{figures.capitalize()}.{slack}")
    if drift := ", ".join(f"{id.removeprefix('logged_')} {error:.1g}" for id, error in report.drift.items()):
        yield _line(f"Largest drift, relative: {drift}.")
    errors = " Largest relative errors:" * bool(report.distances)
    yield _line(f"Dimension {report.dimension}. Rounds decided: {wording.rungs(report)}.{errors}")
    yield from (_line(f"  {line}") for line in wording.side_by_side(report))


def _lines(report: Result, console: Console, all_checks: bool) -> list[Text]:
    status, found = _line(report.summary, _STYLES[report.status]), lead(report)
    paragraphs = [
        [*(_lead(found, console) if found else ()), *map(_line, report.trace.notes)],
        [*_claims(report, console)],
        [*_checks(report, console.width, all_checks), *_skipped(report, all_checks)],
        [*_figures(report)],
    ]
    lines = [status, *(line for paragraph in paragraphs if paragraph for line in (Text(), *paragraph))]
    if console.is_terminal and sum(len(line.wrap(console, console.width)) or 1 for line in lines) >= console.height:
        # The start has scrolled out of sight.
        lines += [Text(), *([_to_copy(_command(found))] if found and found.command else []), status]
    return lines


def as_text(report: Result, terminal: bool = False, all_checks: bool = False) -> str:
    """Coloured and wrapped for the terminal; or plain, with each message on one line, to be searched and copied."""
    console = Console() if terminal else Console(width=_UNWRAPPED, force_terminal=False, force_jupyter=False)
    with console.capture() as captured:
        for line in _lines(report, console, all_checks):
            console.print(line, soft_wrap=bool(line.no_wrap))
    return captured.get().rstrip("\n")
