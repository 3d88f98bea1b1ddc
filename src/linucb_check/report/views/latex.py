"""Tables for a paper. They need only the package booktabs."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from statistics import median

from linucb_check.engine.findings import CheckResult, Verdict
from linucb_check.report.outcome import Outcome, count_claims, count_statuses, describe_counts
from linucb_check.report.result import Result
from linucb_check.report.summary import counted
from linucb_check.report.views import outputs, runs_table
from linucb_check.system.terminal import printable

_START = "% A linucb-check table. It needs \\usepackage{booktabs}.\n"
TABLE = outputs.Kind(lambda path: outputs.begins_with(path, _START.encode()))

# pdfLaTeX stops at a character that it has no font for. This prints the character's number in its place.
_CHARACTER = (
    r"\providecommand\lcchar[2]{{\def\TextSymbolUnavailable##1{[U+#2]}\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\fi\fi}}%"
)
_NOT_IN_EVERY_FONT = re.compile("[^ -~À-ÏÑ-Ýß-ïñ-ýÿ]")
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa mu nu xi pi rho sigma tau upsilon phi chi psi omega"
_CAPITALS = "Gamma Delta Theta Xi Pi Upsilon Phi Psi Omega"
_SYMBOLS = {
    **{unicodedata.lookup(f"greek small letter {name}"): f"\\{name} " for name in _GREEK.split()},
    **{unicodedata.lookup(f"greek capital letter {name}"): f"\\{name} " for name in _CAPITALS.split()},
    **{letter: f"\\mathrm{{{twin}}}" for letter, twin in zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)},
    **{
        "λ": r"\lambda ",
        "Λ": r"\Lambda ",
        "ς": r"\varsigma ",
        "Σ": r"\sum ",
        "∏": r"\prod ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "·": r"\cdot ",
    },
    **{"⟨": r"\langle ", "⟩": r"\rangle ", "‖": r"\|", "−": "-", "²": "^2"},
}
_TEXT = str.maketrans(
    {symbol: f"${command.strip()}$" for symbol, command in _SYMBOLS.items()}
    | {"Σ": r"$\Sigma$"}
    | {special: f"\\{special}" for special in "#$%&_"}
    | {special: f"{{{special}}}" for special in "[*-`'"}  # these would join the character before them
    | {"{": r"\{", "}": r"\}", "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "\n": " "}
)
# In the typewriter font every ASCII character has its own place.
_CODE = _TEXT | {ord(special): f"{{\\char{ord(special)}}}" for special in "\\{}_^~<>|"}
_WORDS = re.compile(r"((?:(?<!\S)(?!(?:log|det|tr) )[a-z]{2,}(?: |$))+)")


def text(words: str, commands: Mapping[int, str] = _TEXT) -> str:
    escaped = printable(unicodedata.normalize("NFC", words)).translate(commands)
    return _NOT_IN_EVERY_FONT.sub(lambda found: f"\\lcchar{{{found[0]}}}{{{ord(found[0]):04X}}}", escaped)


def _code(words: str) -> str:
    return f"\\texttt{{{text(words, _CODE)}}}"


def _roots(formula: str) -> str:
    """A root sign takes the bracket or the symbol after it."""
    while (start := formula.rfind("√")) >= 0:
        rest = formula[start + 1 :]
        if rest.startswith("("):
            end = next(i for i in range(1, len(rest) + 1) if rest[:i].count("(") == rest[:i].count(")"))
            inside = rest[1 : end - 1]
        else:
            inside = re.split(r"[^\w]", rest, maxsplit=1)[0]
            end = len(inside)
        formula = f"{formula[:start]}\\sqrt{{{inside}}}{rest[end:]}"
    return formula


def _formula(written: str) -> str:
    written = re.sub(r"(?<!_)\{([^{}]*)\}", r"\\{\1\\}", written).replace("θ*", "θ^*").replace("m2", "m_2")
    written = re.sub("(.)\u0302", r"\\hat{\1}", re.sub("(.)\u0303", r"\\tilde{\1}", written))
    written = re.sub("(log|det|min|max)", r"\\\1 ", written).replace("tr ", r"\mathrm{tr}\,")
    return f"${_roots(written).translate(str.maketrans(_SYMBOLS)).strip()}$"


def _statement(check: CheckResult) -> str:
    """Our own statements are words and formulas. A user's claim stays as it was typed."""
    if check.group == "claim":
        return rf"\parbox[t]{{20em}}{{\raggedright {_code(check.statement)}\strut}}"
    parts = [part.strip() for part in _WORDS.split(check.statement)]
    return " ".join(part if place % 2 else _formula(part) for place, part in enumerate(parts) if part)


def _numbers(column: Sequence[float]) -> list[str]:
    """All with the decimals that give a typical one four digits, so that they line up."""
    typical = median([abs(value) for value in column if abs(value) > 0] or [1])
    form = f",.{max(0, 3 - math.floor(math.log10(typical)))}f" if 1e-3 <= typical < 1e7 else ".3e"
    written = (re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", format(value, form)) for value in column)
    return ["--" if number == "nan" else f"${number.replace(',', '{,}')}$" for number in written]


def _tabular(columns: str, sections: Sequence[Sequence[Sequence[str]]], notes: Sequence[str]) -> str:
    body = "\\midrule\n".join("".join(" & ".join(row) + " \\\\\n" for row in rows) for rows in sections if rows)
    below = "".join(f"\\multicolumn{{{len(columns)}}}{{@{{}}l}}{{\\footnotesize {note}}} \\\\\n" for note in notes)
    table = f"\\begin{{tabular}}{{@{{}}{columns}@{{}}}}\n\\toprule\n{body}\\bottomrule\n{below}\\end{{tabular}}\n"
    return f"{_START}{_CHARACTER}\n{table}" if "\\lcchar" in table else _START + table


def of_checks(report: Result) -> str:
    """The round is the first with that verdict or, where the check is proved, the tightest."""
    groups: dict[str, list[list[str]]] = {}
    for check in report.checks.values():
        if check.verdict != Verdict.SKIPPED or check.group == "claim":
            when = f"from {check.first_round:,}" if check.first_round else f"{check.tightest_round or '':}"
            groups.setdefault(check.group, []).append([_code(check.id), _statement(check), check.verdict.value, when])
    skipped = len(report.checks) - sum(map(len, groups.values()))
    note = f"Status: {report.status}, over {counted(report.rounds, 'round')} in dimension {report.dimension}."
    note += f" Not shown: {counted(skipped, 'skipped check')}." * bool(skipped)
    return _tabular("lllr", [[["check", "statement", "verdict", "tightest round"]], *groups.values()], [note])


def of_runs(runs: Sequence[Outcome], most: int) -> str:
    table = runs_table.headline(runs)
    spread = runs_table.spread(table)
    rows = [[text(run.name), run.status] for run in runs] + [[name, ""] for name in spread]
    for place, column in enumerate(table.values()):
        for row, number in zip(rows, _numbers([*column, *(line[place] for line in spread.values())]), strict=True):
            row.append(number)
    each = rows[: len(runs)] if len(runs) <= most else []
    overall = rows[len(runs) :] if len(each) != 1 else []
    lengths = sorted({run.rounds for run in runs if run.rounds})
    rounds = f" of {f'{lengths[0]:,} to ' * (len(lengths) > 1)}{counted(lengths[-1], 'round')}" if lengths else ""
    notes = [f"{counted(len(runs), 'run')}{rounds}: {describe_counts(count_statuses(runs))}."]
    notes += [f"Claim {_code(name)}: {describe_counts(counts)}." for name, counts in count_claims(runs).items()]
    header = ["run", "status", *table] if each else ["", "", *table]
    return _tabular("ll" + "r" * len(table), [[header], each, overall], notes)
