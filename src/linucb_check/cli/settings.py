"""The flags that say what a trace is and how to read it, for every command that takes one."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, TypeVar

import click

from linucb_check.errors import InputError

Command = TypeVar("Command", bound=Callable[..., Any])


class JsonLike(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    """0.1 is the float and 1/10 the rational, as in a file. A list may drop its brackets: 1,2 or 1,2;3,4."""

    def __init__(self, name: str) -> None:
        self.name = name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not isinstance(value, str):
            return value
        if self.name == "number" or value.lstrip().startswith(("[", "{")):
            return _parsed(value)
        rows = [[_parsed(item) for item in row.replace(",", " ").split()] for row in value.split(";")]
        return rows if len(rows) > 1 or self.name == "rows" else rows[0]


def _parsed(text: str) -> Any:
    """Text that is neither stays as it is, for the setting to refuse in its own words."""
    from linucb_check.trace.numbers import as_written, parse_json

    try:
        return parse_json(text) if text.lstrip().startswith(("[", "{")) else as_written(text.strip())
    except InputError:
        return text


NUMBER = JsonLike("number")


def _choice(flag: str, choices: str, help: str) -> Callable[[Any], Any]:
    return click.option(flag, type=click.Choice(choices.split(), case_sensitive=False), help=help)


def _columns(flag: str, help: str) -> Callable[[Any], Any]:
    """A second use of the flag adds to the first."""
    joined = lambda _context, _option, values: ",".join(values) if values else None  # noqa: E731
    return click.option(flag, metavar="COLUMNS", multiple=True, callback=joined, help=help)


def _once(flag: str, metavar: str, help: str) -> Callable[[Any], Any]:
    """Left to click, a second use of the flag would replace the first without a word."""

    def only(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> str | None:
        if len(set(values)) > 1:
            raise click.BadParameter(f"it takes one {metavar.lower()}, but is given {' and '.join(map(repr, values))}.")
        return values[0] if values else None

    return click.option(flag, metavar=metavar, multiple=True, callback=only, help=help)


_STATE = (("V", "rows"), ("b", "vector"))
KIND_OPTIONS = [
    click.option("--weight", type=NUMBER, help="The weight of each update.  [default: 1]"),
    click.option("--delay", type=NUMBER, help="The rounds that an update takes to arrive.  [default: 0]"),
    click.option("--discount", type=NUMBER, help="γ in (0, 1]: each round fades V − λI and b by it.  [default: 1]"),
    click.option("--discount-lam", is_flag=True, default=None, help="λI fades too."),
    _choice("--discount-arms", "all played", "Which arms of the disjoint model fade in a round.  [default: all]"),
    click.option("--window", type=NUMBER, help="The rounds that an update stays."),
]
_SETTINGS = [
    click.option("--lam", type=NUMBER, help="The regulariser λ > 0. 0.1 is the float, 1/10 the rational."),
    click.option("--alpha", type=NUMBER, help="A constant √β, as most libraries use."),
    click.option("--delta", type=NUMBER, help="δ in (0, 1). Claims the theorem, and needs --m2."),
    click.option("--m2", type=NUMBER, help="The bound on ‖θ*‖."),
    click.option("--sigma", type=NUMBER, help="The noise level σ.  [default: 1]"),
    click.option("--L", "L", type=NUMBER, help="The bound on the actions' norms.  [default: the largest so far]"),
    click.option("--theta-star", type=JsonLike("vector"), help="The true parameter: 0.6,0.8, or '1,0;0,1' by arm."),
    _choice(
        "--radius-rule",
        "theorem fixed logged formula",
        "Where β comes from.  [default: fixed with --alpha, formula with --radius-formula, else theorem]",
    ),
    click.option(
        "--radius-formula", metavar="TEXT", help="Your own √β_t: 'sqrt(lam)*m2 + sigma*sqrt(d*log(t/delta))'."
    ),
    _choice("--model", "shared disjoint", "One parameter, or one for each arm.  [default: shared]"),
    click.option("--arms", type=NUMBER, help="The number of arms of the disjoint model."),
    click.option(
        "--arm-labels",
        metavar="A,B,...",
        callback=lambda _context, _option, text: text and [label.strip() for label in text.split(",")],
        help="The arms as a table names them, in the order of θ* and the scores.",
    ),
    _choice("--policy", "linucb any", "With 'any', the choices are not judged.  [default: linucb]"),
    _choice("--dtype", "float64 float32 exact", "What the audited code computes in. Sets the tolerances."),
    _choice("--intercept", "none first last", "Add a constant 1 to the features.  [default: none]"),
    click.option("--actions", type=JsonLike("rows"), help="One action set for every round: '1,0;0,1'."),
    click.option("--action-set", metavar="JSON", help="""One compact set for every round: '{"ball": 1}'."""),
    click.option("--printed-digits", type=NUMBER, help="The log was rounded to this many digits: 6 for %.6f."),
    _once("--initial", "FILE", "The state before round 1: an NPZ with V (λI included) and b."),
    *(
        click.option(f"--initial-{name}", f"initial_{name}", type=JsonLike(shape), hidden=True)
        for name, shape in _STATE
    ),
    *KIND_OPTIONS,
    _choice("--missing-reward", "skip zero", "What the learner did with a round that has no reward."),
    _once("--settings", "FILE", "A JSON object of these settings. A flag wins over it."),
]
_READING = [
    _columns("--features", "Names, patterns (f_*) or ranges (f1:f9).  [default: x0,x1,...]"),
    _columns("--arm-features", "In their place: the first arm's, the second's, and so on."),
    _columns("--one-hot", "Categorical columns: a 0/1 feature for each value."),
    click.option("--chosen", metavar="COLUMN", help="The arm played, or the mark of the row played."),
    click.option("--reward", metavar="COLUMN", help="The reward."),
    click.option("--round", metavar="COLUMN", help="The round. If it repeats, each row is an offered action."),
    click.option("--arm", metavar="COLUMN", help="Which arm a row is, in a long table of the disjoint model."),
    *(
        click.option(f"--{field}-column", metavar="COLUMN", help=f"Each round's {field}.")
        for field in ("weight", "delay", "discount")
    ),
    _columns("--available-column", "Which actions were on offer."),
    click.option(
        "--rewards",
        metavar="FILE",
        multiple=True,
        callback=lambda _context, _option, paths: paths or None,
        help="A table of rewards, to join to the decisions by --id. Repeatable.",
    ),
    _once("--id", "COLUMN", "The decision's id, in both tables."),
    _once("--time", "COLUMN", "It orders the decisions. Those after a reward's time know it."),
    _once("--group", "COLUMN", "Each value's rows are a run of their own."),
    _once("--group-value", "VALUE", "Read only this run of --group."),
    click.option("--one-run", is_flag=True, default=None, help="Read the files as the parts of one run."),
    _columns("--ignore", "Columns not to read, though they have the name of a field."),
    click.option(
        "--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark, if a table leaves it open."
    ),
    click.option("--whole-rounds", is_flag=True, default=None, help="Leave out a last line that a crash cut off."),
]


def stacked(options: Iterable[Callable[[Any], Any]]) -> Callable[[Command], Command]:
    """Many options as one decorator."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(list(options)), command)


trace_options = stacked(_SETTINGS + _READING)  # the keywords of `read_trace`; None stands for one not given
