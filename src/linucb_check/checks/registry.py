"""What a check is: a statement, the claims that make it up, what it needs from a trace, and its premises."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from linucb_check.checks.facts import Facts
from linucb_check.trace.kind import Kind

Function = TypeVar("Function", bound=Callable[..., Any])
# A `rounding` condition is the form of a hypothesis with no allowance: a lemma that it alone excuses still passes.
# A trace that does not meet an `input` condition is bad input.
Group = Literal["hypothesis", "lemma", "implementation", "claim", "condition", "rounding", "input"]
_REPORTED = ("hypothesis", "lemma", "implementation", "claim")
Premise = Literal[
    "feature_norm", "range", "radius", "confidence", "containment", "choice",
    "rising_rule", "radius_floor", "fresh_radius",
    "unrounded_parameter_norm", "unrounded_range", "unrounded_radius",
]  # fmt: skip
Premises = tuple[Premise, ...]


@dataclass(frozen=True, eq=False)
class Need:
    lacking: str  # what to tell the user when no round has it
    met: Callable[[Facts], Any]  # a bool, or one for each round
    is_of_the_run: bool = False  # it asks for a kind of run, so even the last round can withdraw a check from all


@dataclass(frozen=True, eq=False)
class Claim:
    """One comparison of `Quantities`; or, for an `identity`, the mismatch of an `Eliminated`."""

    evaluate: Callable[..., Any]
    needs: tuple[Need, ...] = ()
    identity: bool = False
    # How its tightest round is found: by the ratio of its sides, by their gap, or not at all.
    tightness: Literal["ratio", "gap"] | None = "ratio"
    long_sum: bool = False  # its exact form grows with every round, so balls are always tried first
    # A cheaper comparison on intervals, which settles most rounds and leaves the others to `evaluate`.
    quick: Callable[[Any], Any] | None = None
    # `evaluate` takes a `margin` on the errors of sound learners. What fails, but not by the wide one, is undecided.
    has_margin: bool = False
    is_sparse: bool = False  # it is costly, so it is evaluated only in the rounds that meet its needs
    without_slack: bool = False  # the theorem's own bound. Where only this fails, the check is excused
    is_settled: bool = False  # by conditions that have climbed the ladder already
    is_domain: bool = False  # where it fails a formula is undefined, and `text` says why
    wording: str = ""  # what messages quote, if not the docstring of `evaluate`

    @property
    def text(self) -> str:
        return self.wording or (self.evaluate.__doc__ or "the claim").partition("\n")[0].rstrip(".")


@dataclass(frozen=True, eq=False)
class Check:
    id: str
    group: Group
    statement: str
    needs: tuple[Need, ...] = ()
    premises: Premises = ()
    so_far: bool = False  # the premises must have held in rounds 1..t
    claims: list[Claim] = field(default_factory=list)
    is_remembered: bool = False  # some quantity depends on its outcome, so it is decided before the others
    comes_first: bool = False  # the radius depends on it, and so everything else may
    # The kinds of run for which it reads otherwise, and how.
    variants: list[tuple[Callable[[Kind], bool], str]] = field(default_factory=list)

    def reads(self, statement: str, where: Callable[[Kind], bool]) -> "Check":
        self.variants.append((where, statement))
        return self

    def statement_in(self, kind: Kind) -> str:
        return next((statement for where, statement in self.variants if where(kind)), self.statement)

    def text_of(self, claim: Claim, kind: Kind) -> str:
        """The docstring of a check's main claim speaks of the textbook's runs."""
        is_reworded = (
            claim.tightness is not None and self.group == "lemma" and self.statement_in(kind) != self.statement
        )
        return self.statement_in(kind) if is_reworded else claim.text

    def claim(self, **options: Any) -> Callable[[Function], Function]:
        """Add the decorated function as a claim. The first line of its docstring is what messages quote."""

        def add(function: Function) -> Function:
            self.claims.append(Claim(function, **options))
            return function

        return add

    def __call__(self, function: Function) -> Function:
        return self.claim()(function)


class Checks:
    """What an audit decides. `reported` are the checks of its report; the others are only premises, or counted."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self.all: dict[str, Check] = {}
        for check in checks:
            self.all.setdefault(check.id, check)
        self.reported = {c.id: c for group in _REPORTED for c in self.all.values() if c.group == group}
        self.in_order = sorted(self.all.values(), key=lambda c: (not c.comes_first, not c.is_remembered))
        self.identities = [claim.evaluate for c in self.reported.values() for claim in c.claims if claim.identity]


REGISTERED: dict[str, Check] = {}


def check(group: Group, id: str, statement: str, *needs: Need, premises: Premises = (), **options: Any) -> Check:
    """Register a check, which every later audit decides."""
    REGISTERED[id] = Check(id, group, statement, needs, premises, **options)
    return REGISTERED[id]


def setting(name: str) -> Need:
    return Need(f"`{name}`", lambda facts: getattr(facts.settings, name) is not None)


def logged(*names: str) -> Need:
    def present(facts: Facts) -> Any:
        return sum(facts.batch.logged[name].present for name in names if name in facts.batch.logged) > 0

    return Need("a logged " + " or ".join(f"`{name}`" for name in names), present)


def rule(*names: str) -> Need:
    return Need(f"the radius rule {' or '.join(names)}", lambda facts: facts.settings.radius_rule in names)


def ruled_out(needs: Iterable[Need], facts: Facts) -> list[Need]:
    """Those that the kind of the run so far does not meet."""
    return [need for need in needs if need.is_of_the_run and not need.met(facts)]


def _of_kind(lacking: str, allows: Callable[[Kind], bool]) -> Need:
    return Need(lacking, lambda facts: allows(facts.kind), is_of_the_run=True)


NO_SLATES = _of_kind("one action a round, not a slate", lambda kind: not kind.slates)
NO_FORGETTING = _of_kind("a run without a `discount` or a `window`", lambda kind: not kind.forgets)
PROMPT = _of_kind("each round's one update to arrive at once, with weight 1, and to stay", lambda kind: kind.is_prompt)
STAR, DELTA = setting("theta_star"), setting("delta")
RADIUS = Need("`alpha` or `delta`", lambda facts: facts.settings.radius_rule is not None)
OFFER = Need("the offered actions", lambda facts: facts.batch.offered)
EVERY_OFFER = Need("the offered actions of every round", lambda facts: facts.offered_so_far)
COMPACT_SET = Need("an `action_set`", lambda facts: facts.has_set)
