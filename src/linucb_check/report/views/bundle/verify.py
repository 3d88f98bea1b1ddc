"""Decide a linucb-check report again from its trace: `python -I -S verify.py`, in Python 3.11 or later.
It exits 0 if it confirms the report, 1 if it contradicts it or refuses the bundle, and 3 if it cannot tell.
The checks are the steps of the proof in Lattimore and Szepesvári, Bandit Algorithms, Theorems 19.2 and 20.5:
    V = λI + ΣwAAᵀ    b = ΣwXA    W = V⁻¹    D = det V    θ̂ = Wb    U(a) = ⟨θ̂, a⟩ + √β·√(aᵀWa)    u = AᵀWA
    ρ = √λ·m2 + σ√(2·log(1/δ) + log(D/λ^d))    e = ‖θ̂ − θ*‖_V    r = max⟨θ*, a⟩ − ⟨θ*, A⟩    ε = max U(a) − U(A)
B is the largest β so far. The slack s is ε, or 0 where the choice is wrong. R and S are the sums of r and s.
"""

import ast
import json
import math
import sys
from collections import defaultdict
from decimal import Context, Decimal
from fractions import Fraction
from functools import lru_cache, reduce
from hashlib import sha256
from operator import add, mul, sub, truediv
from pathlib import Path
from typing import Any

Json = dict[str, Any]
CHECKS = """feature_norm parameter_norm range radius confidence pivots inverse determinant det_ratio beta_monotone
containment optimism best_mean lower_bound round_regret clipped_regret squared_regret cauchy_schwarz potential
regret_bound trace_bound final_bound choice in_action_set logged_V logged_b logged_W logged_det logged_theta
logged_beta logged_scores"""
DEFAULTS: Json = {"sigma": 1, "model": "shared", "policy": "linucb", "dtype": "float64", "intercept": "none"}
DEFAULTS |= {"weight": 1, "delay": 0, "discount": 1, "discount_lam": False, "discount_arms": "all"}
EPSILON = {"float64": Fraction(1, 2**52), "float32": Fraction(1, 2**23), "exact": Fraction(0)}
FLOOR, CAP = {"float64": 1e-9, "float32": 1e-4, "exact": 0}, 1e-2  # of an allowance, as shares of an entry's size
# Truth is a number, so that `min` is "and" and 1 − x is "not". False and True are FAILS and HOLDS. OPEN: this
# precision cannot tell. BEYOND: no precision can. ROUNDED: a premise fails only by what rounding explains.
FAILS, OPEN, BEYOND, ROUNDED, HOLDS = 0.0, 0.5, 0.6, 0.75, 1.0
FIELDS = {"logdet": "logged_det", "radius": "logged_beta", "choice": "choice"}  # the others are logged_ + the name
NUMBERS, RUNNING = {"lam", "delta", "m2", "sigma", "L", "alpha"}, {"prev", "total", "largest"}
FAILURES = {HOLDS: "violated", ROUNDED: "rounded", OPEN: "open", FAILS: "excused"}  # by how the premises stand


class Real:
    """A number between low/unit and high/unit. Each operation rounds outward, so its result holds the true one."""

    __slots__, digits, unit = ("high", "low", "square"), 0, 1  # unit is 10**digits, the precision of this pass

    def __init__(self, low: int, high: int, square: Fraction | None = None) -> None:
        self.low, self.high, self.square = low, high, square  # `square` is x·|x|, where that is a known rational

    def __add__(self, other: "Real") -> "Real":
        p, q = self.square, other.square
        if p and q and (product := rational_root(p * q)) is not None:
            return exactly((abs(p) + abs(q) + 2 * product) * (1 if p + q > 0 else -1))  # (x + y)² = x² + y² + 2xy
        return self if q == 0 else other if p == 0 else Real(self.low + other.low, self.high + other.high)

    def __sub__(self, other: "Real") -> "Real":
        opposite = Real(-other.high, -other.low) if other.square is None else exactly(-other.square)
        return ZERO if self is other else self + opposite

    def __mul__(self, other: "Real") -> "Real":
        if self.square is not None and other.square is not None:
            return exactly(self.square * other.square)
        ends = self.low * other.low, self.low * other.high, self.high * other.low, self.high * other.high
        return Real(min(ends) // Real.unit, -(-max(ends) // Real.unit)) if any(ends) else ZERO

    def __truediv__(self, other: "Real") -> "Real":
        demand(other.low > 0 or other.high < 0, OPEN if other.low < other.high else FAILS)
        inverse = Real(Real.unit**2 // other.high, Real.unit**2 // other.low + 1)
        return self * (inverse if other.square is None else exactly(1 / other.square))

    def __pow__(self, exponent: "Real") -> "Real":
        halves, rest = divmod(2 * exponent.low, Real.unit)
        demand(exponent.low == exponent.high and not rest, OPEN)
        result = reduce(mul, [self.sqrt()] * abs(halves) if halves % 2 else [self] * abs(halves // 2), real(1))
        return result if halves >= 0 else real(1) / result

    def __le__(self, other: "Real") -> float:
        if self.square is not None and other.square is not None:
            return self.square <= other.square
        return HOLDS if self.high <= other.low or self is other else FAILS if self.low > other.high else OPEN

    def __abs__(self) -> "Real":
        return self if self.low >= 0 else self.max(ZERO - self)

    def __str__(self) -> str:
        return f"{Context(prec=6).divide(self.low, Real.unit):g}"

    def max(self, other: "Real") -> "Real":
        truth = self <= other
        return Real(max(self.low, other.low), max(self.high, other.high)) if truth == OPEN else other if truth else self

    def min(self, other: "Real") -> "Real":
        truth = self <= other
        return Real(min(self.low, other.low), min(self.high, other.high)) if truth == OPEN else self if truth else other

    def sqrt(self) -> "Real":
        demand(self.low >= 0, OPEN if self.high >= 0 else FAILS)
        if self.square is not None and (root := rational_root(self.square)) is not None:
            return exactly(root)
        return Real(math.isqrt(self.low * Real.unit), self.high and math.isqrt(self.high * Real.unit - 1) + 1)

    def log(self) -> "Real":
        """`ln` is correctly rounded and has 10 digits to spare, so it and `int` together lose less than two units."""
        demand(self.low > 0, OPEN if self.high > 0 else FAILS)
        found = int(Fraction(Context(prec=Real.digits + 10).ln(Decimal(f"{self.low}e-{Real.digits}"))) * Real.unit)
        rise = (self.high - self.low) * Real.unit // self.low + 1  # log(high/low) ≤ (high − low)/low
        return ZERO if self.low == self.high == Real.unit else Real(found - 2, found + 2 + rise)


def rational_root(square: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(square.numerator)) * (1 if square > 0 else -1), math.isqrt(square.denominator))
    return root if root * abs(root) == square else None


@lru_cache(maxsize=4096)  # equal numbers are then one object, and so are the scores of tied actions
def exactly(square: Fraction) -> Real:
    """The x with x·|x| = square. A very long square is not kept, or a running sum would grow without end."""
    scaled, rest = divmod(abs(square.numerator) * Real.unit**2, square.denominator)
    low, high = math.isqrt(scaled), math.isqrt(scaled - (rest == 0)) + 1 if square else 0
    kept = square if square.denominator.bit_length() < 40 * Real.digits else None
    return Real(low, high, kept) if square >= 0 else Real(-high, -low, kept)


def real(number: float | Fraction, denominator: int = 1) -> Real:
    """A float is the binary value that it denotes. The first pass keeps no squares: only equalities need them."""
    top, bottom = number.as_integer_ratio()
    low, rest = divmod(top * Real.unit, bottom := bottom * denominator)
    return exactly(Fraction(top * abs(top), bottom**2)) if Real.digits > 25 else Real(low, low + (rest > 0))


def demand(condition: object, complaint: str | float) -> None:
    """Where an operation has no value, the complaint is FAILS; or OPEN, if this precision cannot tell."""
    if not condition:
        raise ValueError(complaint)


def flat(value: Any) -> list[Any]:
    """The numbers in a nest of lists. A string such as "1/3" is that rational."""
    if isinstance(value, list):
        return [x for item in value for x in ([item] if isinstance(item, float) else flat(item))]
    return [Fraction(value) if isinstance(value, str) else value]


def whole(numbers: list[Any]) -> tuple[list[int], int]:
    """Rationals as numerators, and their common denominator or `scale`."""
    ratios = [x.as_integer_ratio() for x in numbers]
    scale = math.lcm(*{bottom for _, bottom in ratios})
    return [top * (scale // bottom) for top, bottom in ratios], scale


def dot(x: Any, y: Any) -> int:
    return sum(map(mul, x, y))


def form(matrix: list[list[int]], x: list[int]) -> int:
    return dot([sum(map(mul, row, x)) for row in matrix], x)


def gauss_jordan(matrix: list[list[int]]) -> tuple[list[list[int]], list[int], int]:
    """The right block of [M | I]; the products 1, p_1, p_1·p_2, … of the pivots; and the sign of the swaps."""
    d, products, sign = len(matrix), [1], 1
    rows = [row + [int(i == j) for j in range(d)] for i, row in enumerate(matrix)]
    for k in range(d):  # the rows are kept multiplied by the last product, so `//` is exact. A cleared column goes
        i = min(i for i in range(k, d) if rows[i][0])
        rows[k], rows[i], sign = rows[i], rows[k], sign if i == k else -sign
        (pivot, *own), last = rows.pop(k), products[-1]
        rows = [[(pivot * x - first * y) // last for x, y in zip(rest, own, strict=True)] for first, *rest in rows]
        rows[k:k], products = [own], [*products, pivot]
    return rows, products, sign


def determinant(V: list[list[int]], last: int = 1) -> int:
    """Of a positive definite matrix, found another way: by Schur complements from the opposite corner."""
    rest = [[(V[-1][-1] * row[j] - row[-1] * V[-1][j]) // last for j in range(len(V) - 1)] for row in V[:-1]]
    return determinant(rest, V[-1][-1]) if rest else V[0][0]


class Arm:
    """One state of a d×d model. `sums` has V, b, Σw·A_i², Σw·|X||A_i|, Σw·X²; and of updates alone, Σw·X², Σw."""

    def __init__(self, d: int, sums: list[int], scale: int) -> None:
        self.sums, self.scale, self.kept = sums, scale, Fraction(1)  # `kept` is the product of the discounts
        self.V, self.b = [sums[i * d : i * d + d] for i in range(d)], sums[d * d : d * d + d]  # over scale
        self.W, products, sign = gauss_jordan(self.V)  # times scale, over det
        demand(sign == 1 and min(products) > 0, "V is not positive definite")
        self.det, self.theta = sign * products[-1], [dot(row, self.b) for row in self.W]  # θ̂ is over det
        self.D = Fraction(self.det, scale**d)
        self.sizes = self.ever = [real(x, scale) for x in sums[d * d + d :]]  # `ever` keeps what has left the window
        WV = [dot(w, v) - self.det * (i == j) for i, w in enumerate(self.W) for j, v in enumerate(self.V)]  # V = Vᵀ
        self.holds = {"pivots": all(products), "inverse": not any(WV), "determinant": self.det == determinant(self.V)}


def lead(values: dict[int, Real], played: list[int]) -> Real:
    """The sum of the m best values less that of the m played: each other one takes the place of any that it beats."""
    best, least = [values[k] for k in played], min(values[k].low for k in played)
    for rival in (value for k, value in values.items() if k not in played and value.high > least):
        for i, held in enumerate(best):
            best[i], rival = rival.max(held), rival.min(held)
    return reduce(add, (x - values[k] for x, k in zip(best, played, strict=True))).max(ZERO)


ZERO = Real(0, 0, Fraction(0))
exact: Any = lru_cache(maxsize=64)(lambda x: x if isinstance(x, int) else Fraction(x))
score = lru_cache(maxsize=256)(lambda estimate, radius, width: estimate + radius * width)  # see `exactly`
OPERATIONS: Json = {"Add": add, "Sub": sub, "Mult": mul, "Div": truediv, "Pow": pow, "USub": ZERO.__sub__}
OPERATIONS |= {"log": Real.log, "sqrt": Real.sqrt, "abs": abs, "UAdd": ZERO.__add__, "min": Real.min, "max": Real.max}
OPERATIONS |= {"LtE": lambda x, y: x <= y, "Gt": lambda x, y: 1 - (x <= y), "Eq": lambda x, y: min(x <= y, y <= x)}
OPERATIONS |= {"GtE": lambda x, y: y <= x, "Lt": lambda x, y: 1 - (y <= x), "Not": lambda x: abs(x) <= ZERO}
OPERATIONS |= {"NotEq": lambda x, y: 1 - min(x <= y, y <= x), "implies": None}  # for that one, see `apply`


@lru_cache(maxsize=4096)  # the same operation on the same objects gives the same object, which equals itself
def apply(name: str, *operands: Any) -> Any:
    """One operation of a formula. Its value is a Real; or else FAILS, where it is undefined, or OPEN."""
    if name in ("And", "Or", "implies"):  # from the left, and no further than is needed
        first, second = (apply("NotEq", x, ZERO) for x in operands)
        return (real(name != "And") if (first.low > 0) == (name == "Or") else second) if type(first) is Real else first
    try:
        demand(all(isinstance(x, Real) for x in operands), FAILS if FAILS in operands else OPEN)
        found = OPERATIONS[name](*operands)
        return found if isinstance(found, Real) or found == OPEN else real(found)
    except ValueError as error:
        return error.args[0]


class Formula:
    """A claim or a radius, in Python's syntax: parsed, never executed. `names` says which are under a RUNNING one."""

    def __init__(self, text: str) -> None:
        self.tree, *_ = nodes = list(ast.walk(ast.parse(text := f"({text}\n)", mode="eval").body))
        self.past: dict[ast.AST, Any] = {}  # what each prev, total and largest holds from the round before
        inside = {y for x in nodes if isinstance(x, ast.Call) and ast.unparse(x.func) in RUNNING for y in ast.walk(x)}
        self.names = {(x.id, x in inside) for x in nodes if type(x) is ast.Name and x.id not in {*OPERATIONS, *RUNNING}}
        written = {x: str(ast.get_source_segment(text, x)) for x in nodes if isinstance(x, ast.Constant)}
        self.constants = {x: real(x.value if isinstance(x.value, int) else Fraction(written[x])) for x in written}

    def value(self, node: Any, names: Json, now: dict[ast.AST, Any]) -> Any:
        """It leaves in `now` what the next round will need. So it works out every part, even one that is not used."""
        if isinstance(node, ast.Constant | ast.Name):
            return names.get(node.id, FAILS) if isinstance(node, ast.Name) else self.constants[node]
        children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        parts = [self.value(child, names, now) for child in children if isinstance(child, ast.expr)]
        if isinstance(node, ast.Compare):
            name, parts = "And", [apply(type(op).__name__, *parts[i : i + 2]) for i, op in enumerate(node.ops)]
        else:
            name = node.func.id if hasattr(node, "func") else type(node.op).__name__
        if name in RUNNING:
            past = self.past.get(node, parts[0] if name == "largest" else ZERO)
            now[node] = parts[0] if name == "prev" else apply("Add" if name == "total" else "max", past, *parts)
            return past if name == "prev" else now[node]
        return reduce(lambda x, y: apply(name, x, y), parts) if parts[1:] or name == "And" else apply(name, *parts)


def completed(given: Json) -> Json:
    """The settings with their defaults, and with each number or array as exact rationals."""
    s = DEFAULTS | given | ({} if given.get("model") == "disjoint" else {"arms": 1})
    rule = s.get("radius_rule") or ("formula" if "radius_formula" in s else "fixed" if "alpha" in s else "theorem")
    s["radius_rule"] = None if rule == "theorem" and "delta" not in s else rule
    numbers = {name: Fraction(s[name]) for name in s.keys() & NUMBERS}
    demand(min(numbers.values()) >= 0 and numbers.get("delta", 0) < 1, "a setting is out of range")
    return s | numbers | {name: flat(s[name]) for name in s.keys() & {"theta_star", "initial_V", "initial_b"}}


class Audit:
    """One pass over the rounds, at one precision."""

    def __init__(self, s: Json, report: Json) -> None:
        self.settings, self.report, self.rule, self.lam = s, report, s["radius_rule"], s.get("lam", Fraction(1))
        self.printing = Fraction("printed_digits" in s, 2 * 10 ** s.get("printed_digits", 0))  # what print can lose
        self.dimension, self.d = report["dimension"], report["dimension"] // s["arms"]
        self.star, self.star_scale = whole(s.get("theta_star", []))
        demand(self.dimension == self.d * s["arms"] == (len(self.star) or self.dimension), "the dimension is wrong")
        self.arms = self.held = [self.first_arm(k) for k in range(s["arms"])]  # fresh; and as at the last refresh
        self.first_trace = sum(Fraction(arm.V[i][i], arm.scale) for arm in self.arms for i in range(self.d))
        self.first_D = self.D = math.prod((arm.D for arm in self.arms), start=Fraction(1))
        self.first_log = real(self.first_D / self.lam**self.dimension).log()
        self.surprise, self.limit = real(s.get("delta", 1) ** -2).log(), self.rounded_up(s.get("L", 0), self.d) ** 2
        self.claims = {name: Formula(text) for name, text in report.get("claims", {}).items()}
        self.formula = Formula(s["radius_formula"] if self.rule == "formula" else "0")
        self.found: dict[str, dict[str, list[int]]] = defaultdict(dict)  # by check and verdict: first round, count
        self.ruled_out: set[str] = set()  # the checks that are no theorem for this kind of run
        self.sums: dict[str, Real] = defaultdict(lambda: ZERO)  # the report's values, after round t
        self.due: dict[int, list[Any]] = defaultdict(list)  # the updates, by the round in which they arrive
        self.windows: dict[int, list[Any]] = {}  # the shortfalls and the bonuses of rounds 1, 2–3, 4–7 and so on
        self.errors: dict[str, Real] = defaultdict(lambda: ZERO)  # by field: the largest, as a share of its size
        self.logs: dict[tuple[str, int], Any] = {}  # the errors and the sizes of what each arm logged last
        self.t, self.L_squared, self.not_maximal, self.compact = 0, s.get("L", 0) ** 2, list[int](), False
        self.norms_so_far = self.premises_so_far = self.offers_so_far = HOLDS
        self.R = self.squares = self.total_weight = self.level = exact(0)  # R, Σr², Σw, and see `check_radius`
        self.radius = self.top_radius = self.clipped = self.potential = ZERO  # √β, √B, Σmin{1, u} and Σmin{1, w·u}
        self.named = {name: real(s[name]) for name in s.keys() & NUMBERS} | {"d": real(self.dimension)}

    def first_arm(self, k: int) -> Arm:
        """V_0 is made symmetric. Its sizes are those of the updates that led to it, with b_0ᵀV_0⁻¹b_0 for ΣX²."""
        s, d = self.settings, self.d
        V = s.get("initial_V", [self.lam * (i == j) for i in range(d) for j in range(d)])
        V, b = (V * s["arms"])[k * d * d :], (s.get("initial_b", [0] * d) * s["arms"])[k * d : k * d + d]
        V = [(Fraction(V[i * d + j]) + Fraction(V[j * d + i])) / 2 for i in range(d) for j in range(d)]
        arm, squares = Arm(d, *whole(V + b)), [x - s.get("lam", 0) for x in V[:: d + 1]]
        energy = Fraction(dot(arm.theta, arm.b), arm.det * arm.scale)
        return Arm(d, *whole([*V, *b, *squares, *map(abs, b), energy, 0, 0]))

    def read_offer(self, row: Json) -> None:
        """`offer` has the available actions by index, over `scale`. Unless `is_whole`, only the played one is known."""
        s, played = self.settings, flat(row.get("chosen", []))
        listed: Any = [row["context"]] * s["arms"] if "context" in row else row.get("actions", s.get("actions"))
        self.is_whole = listed is not None and "action_set" not in row
        self.compact = self.compact or "action_set" in row or ("action_set" in s and not self.is_whole)
        offer = dict(enumerate(map(flat, listed))) if self.is_whole else {}
        if "action" in row:  # the vector played always counts as offered
            played = played or [next((k for k in offer if offer[k] == flat(row["action"])), len(offer))]
            offer[played[0]] = flat(row["action"])
        first, last = [1] * (s["intercept"] == "first"), [1] * (s["intercept"] == "last")
        offer = {k: first + a + last for k, a in offer.items() if "available" not in row or row["available"][k]}
        demand(len(set(played) & offer.keys()) == len(played), "chosen does not name distinct actions on offer")
        demand(set(map(len, offer.values())) == {self.d}, "the actions do not have the report's dimension")
        (numbers, self.scale), self.played = whole([x for a in offer.values() for x in a]), played
        self.offer = {k: numbers[i * self.d : (i + 1) * self.d] for i, k in enumerate(offer)}

    def judge(self, name: str, truth: float, premises: float = HOLDS) -> float:
        """Note a check, or one more part of it, for this round. Return how it stands as a premise of others."""
        self.truths[name] = min(truth, self.truths[name][0]) if name in self.truths else truth, premises
        return self.truths[name][0] or (ROUNDED if premises == ROUNDED else FAILS)

    def rounded_up(self, limit: Fraction | int, d: int) -> Fraction:
        """How long rounding in the audited code, and in print, can make a vector that was meant to be that long."""
        return limit * (1 + 2 * (d + 8) * EPSILON[self.settings["dtype"]] + 10 * self.printing) + d * self.printing

    def rho(self, m2: Real) -> Real:
        logarithm = self.surprise + (self.first_log + self.sums["log_det_ratio"]).max(ZERO)
        return self.named["lam"].sqrt() * m2 + self.named["sigma"] * logarithm.sqrt()

    def scores(self, arms: list[Arm], radius: Real) -> tuple[dict[int, Real], ...]:
        """⟨θ̂, a⟩, √(aᵀWa) and U(a) of each action on offer. Action k belongs to arm k, or to the only one."""
        own = [(k, a, arms[k % len(arms)]) for k, a in self.offer.items()]
        estimates = {k: real(dot(arm.theta, a), arm.det * self.scale) for k, a, arm in own}
        widths = {k: real(form(arm.W, a) * arm.scale, arm.det * self.scale**2).sqrt() for k, a, arm in own}
        return estimates, widths, {k: score(estimates[k], radius, widths[k]) for k in widths}

    def play(self, row: Json, allowances: Json) -> None:
        """One round: what holds before the choice, the choice, the regret, the update, and what holds after it."""
        s, self.t, self.row, self.given, self.doubted = self.settings, self.t + 1, row, allowances, set[str]()
        self.truths: dict[str, tuple[float, float]] = {}
        self.read_offer(row)
        longest = Fraction(max(dot(a, a) for a in self.offer.values()), self.scale**2)
        is_short = "L" not in s or self.judge("feature_norm", longest <= self.limit)
        self.L_squared = max(self.L_squared, longest if is_short else 0)  # the true L, if only rounding raised it
        self.norms_so_far = min(self.norms_so_far, is_short)
        self.now = self.named | {"t": real(self.t)}  # what a formula may name
        radius, choice = self.check_radius(), HOLDS
        containment = self.check_confidence(radius) if self.star else HOLDS
        _, widths, scores = fresh = self.scores(self.arms, self.radius)
        width = reduce(add, (widths[k] for k in self.played))
        self.now["u"], bonuses = width * width, self.radius * (width + width)
        if self.rule and self.is_whole:
            choice = self.check_choice(*fresh if self.held is self.arms else self.scores(self.held, self.held_radius))
            shortfall = self.now["shortfall"] = lead(scores, self.played)
            self.now["slack"] = shortfall if choice == HOLDS else Real(0, shortfall.high) if choice else ZERO
            self.sums["slack"] += self.now["slack"]
            self.sums["regret_certificate"] += shortfall + bonuses
        if self.star:
            self.check_regret(scores, bonuses, containment, choice)
        self.learn()
        self.check_bounds()
        self.held = self.arms if row.get("update", True) else self.held
        for name in row.keys() & {"V", "b", "W", "theta", "det", "logdet", "radius", "beta"}:
            if name not in ("radius", "beta") or self.rule not in (None, "logged"):
                self.judge(FIELDS.get(name, "logged_" + name), self.check_logged(name))
        self.formula.value(self.formula.tree, self.now, self.formula.past)
        lacking = [] if self.offers_so_far else [("r", True), ("shortfall", True), ("slack", True)]
        lacking += [("reward", False)] if row.get("reward") is None and s.get("missing_reward") != "zero" else []
        for name, claim in self.claims.items():  # it is judged where the trace gives its names, and fails if undefined
            self.now["L"] = real(self.L_squared).sqrt()  # a radius has the declared L, and a claim that of the bounds
            value = apply("NotEq", claim.value(claim.tree, self.now, claim.past), ZERO)
            if all(x in self.now and (x, is_running) not in lacking for x, is_running in claim.names):
                self.judge(name, value.low > 0 if isinstance(value, Real) else value)
        for name, (truth, premises) in self.truths.items():
            verdict = "proved" if truth == HOLDS else "open" if truth else FAILURES[premises]
            verdict = "undecided" if verdict == "proved" and name in self.doubted else verdict
            self.found[name].setdefault(verdict, [self.t, 0])[1] += 1

    def check_radius(self) -> float:
        """Find √β_t, and say how ρ_t ≤ √β_t stands. The learner holds the radius of its last refresh."""
        s, row, radius = self.settings, self.row, self.named.get("alpha", ZERO)
        rho = self.now.setdefault("rho", self.rho(self.now["m2"])) if "delta" in s else ZERO
        radius, level = (rho.max(real(1)), self.D) if self.rule == "theorem" else (radius, 0)  # β rises with `level`
        if self.rule == "logged":
            level = exact(row["radius"]) * abs(exact(row["radius"])) if "radius" in row else exact(row["beta"])
            radius = real(level).sqrt()
        elif self.rule == "formula":
            radius = self.formula.value(self.formula.tree, self.now, {})
            demand(isinstance(radius, Real) and radius.low >= 0, OPEN)  # or else it may be undefined, or negative
        if self.rule:
            rises = self.radius <= radius if self.rule == "formula" else self.level <= level
            self.judge("beta_monotone", rises, self.rule in ("theorem", "fixed"))
            self.top_radius, self.now["beta"] = self.top_radius.max(radius), apply("Mult", radius, radius)
        self.radius, self.level = radius, level
        self.held_rho: Real = rho if self.held is self.arms else self.held_rho
        self.held_radius: Real = radius if self.held is self.arms or self.rule == "logged" else self.held_radius
        if "delta" not in s or self.rule == "theorem":  # never claimed; or true by construction
            return self.judge("radius", HOLDS) if "delta" in s else FAILS
        share = max(18 * EPSILON[s["dtype"]], exact(self.given["radius_share"]) if self.rule == "logged" else 0)
        demand(share <= CAP, "an allowance is above the cap")  # a logged radius has the error of the code's determinant
        stretch, lift = real(1 + share + 10 * self.printing), real(self.printing)
        standing = self.judge("radius", self.held_rho <= self.held_radius * stretch + lift)
        return min(standing, rho <= radius * stretch + lift, max(rho <= radius, ROUNDED))

    def check_confidence(self, premises: float) -> float:
        """Say how e_t ≤ √β_t stands. Where rounding alone makes ‖θ*‖ exceed m2, `confidence` has the true norm."""
        s, squared = self.settings, ZERO
        for k, arm in enumerate(self.arms):
            miss = [x * self.star_scale - y * arm.det for x, y in zip(arm.theta, self.star[k * self.d :], strict=False)]
            squared += real(form(arm.V, miss), arm.scale * (arm.det * self.star_scale) ** 2)
        error = self.now["e"] = squared.sqrt()
        if "m2" in s and self.t == 1:
            norm = Fraction(dot(self.star, self.star), self.star_scale**2)
            is_short = self.judge("parameter_norm", norm <= self.rounded_up(s["m2"], self.dimension) ** 2)
            self.norm = real(norm).sqrt() if is_short and norm > s["m2"] ** 2 else None
        if "delta" in s:
            rho, standing = (self.rho(self.norm), ROUNDED) if self.norm else (self.now["rho"], HOLDS)
            premises = min(premises, standing, self.judge("confidence", error <= rho))
        return self.judge("containment", error <= self.radius, premises) if self.rule else HOLDS

    def tolerance(self, name: str) -> tuple[float, float]:
        """The floor and the cap. Even exact code must round a root or a logarithm to log it."""
        is_irrational = name in ("scores", "logdet") or (name in ("radius", "beta") and self.rule != "fixed")
        floor, rtol = FLOOR[self.settings["dtype"]] or FLOOR["float64"] * is_irrational, self.report["rtol"]
        return (floor, CAP if floor or self.printing else 0) if rtol is None else (rtol, rtol)

    def within(self, name: str, error: Real, size: Real, given: float, base: Real | None = None) -> float:
        """Whether the error is within the `given` allowance, or the floor's share of `base`. Never above the cap."""
        floor, cap = self.tolerance(name)
        least, allowed = real(floor) * (base or size), real(given)
        most, size = least.max(real(cap) * size), size.max(base or size)
        # The bundle rounds its sizes up. Digits lost in print may explain more than the cap, which is left OPEN.
        demand(32 * allowed.low <= 33 * most.high or self.printing, "an allowance is above the cap")
        if name and size.low > 0 and error.low * Real.unit > self.errors[name].high * size.high:
            self.errors[name] = error / size
        truth, id = min(error <= allowed.max(least), max(error <= most, OPEN)), FIELDS.get(name, "logged_" + name)
        if not truth and id in self.given.get("doubted", ()):  # the author says that rounding may yet explain it
            self.doubted.add(id)
            return max(error <= most, bool(self.printing) or "window" in self.settings)
        return truth

    def check_choice(self, estimates: dict[int, Real], widths: dict[int, Real], scores: dict[int, Real]) -> float:
        """On the state that the learner held. A score's size is its bonus, plus its estimate if nothing cancelled."""
        played, row, radius, given = self.played, self.row, self.held_radius, self.given

        def size(k: int) -> Real:
            *_, squares, own, weight = self.held[k % len(self.held)].sizes
            typical = (own / (weight if weight.high else real(1))).sqrt()  # a reward; less for a short action
            return abs(estimates[k]).max(typical.min(widths[k] * squares.sqrt())) + radius * widths[k]

        def reaches(a: int, k: int, name: str) -> float:  # two scores meet, and each brings half of the allowance
            allowed = given["choice"][k] + given["choice"][a]
            return self.within(name, scores[k] - scores[a], (size(k) + size(a)) * real(0.5), allowed)

        own = {k: flat(row["scores"][k])[0] for k in scores} if "scores" in row else {}
        logged = {k: real(x) for k, x in own.items() if x - x == 0}  # NaN or infinity is a violation
        for k in own:  # a zero action takes the round's largest size
            scale = size(k) if any(self.offer[k]) else reduce(Real.max, map(size, scores))
            is_near = k in logged and self.within("scores", abs(logged[k] - scores[k]), scale, given["scores"][k])
            self.judge("logged_scores", is_near)
        if row.get("forced") or self.settings["policy"] == "any":
            return HOLDS
        # A rival that is surely behind needs no size, if no allowance passes the cap's share of the least bonus.
        most = real(self.tolerance("choice")[1], 2) * radius * min(widths.values(), key=lambda x: x.low)
        is_modest = real(max(given["choice"])).high <= most.low
        for a, k in ((a, k) for a in played for k in scores if k not in played):
            self.judge("choice", (is_modest and scores[k].high < scores[a].low) or reaches(a, k, "choice"))
            if self.report["ties"] == "first" and k < a:
                self.judge("choice", OPERATIONS["NotEq"](scores[k], scores[a]))
        if own and len(logged) == len(own):  # the code's own scores need no allowance but the floor
            least, gap = reduce(Real.min, (logged[a] for a in played)), lead(logged, played)
            scale = reduce(Real.min, (abs(estimates[a]) + radius * widths[a] for a in played)).max(abs(least))
            self.judge("choice", gap <= scale.max(abs(least + gap)) * real(self.tolerance("scores")[0]))
        order = sorted(scores, key=lambda k: scores[k].low) if len(scores) > len(played) else []
        # Unless all scores are alike ("~"), some action would have been rejected, and the choice is decisive.
        self.judge("~", next((x for k in order[::-1] for a in order if (x := reaches(a, k, "")) < HOLDS), HOLDS))
        gap, bonus = lead(scores, played), radius * reduce(add, (widths[a] for a in played))
        window = self.windows.setdefault(self.t.bit_length(), [ZERO, ZERO, 0])
        window[1] += bonus if radius.high else scores[played[0]] - reduce(Real.min, scores.values()) + gap
        self.not_maximal += [self.t] * (gap.low > 0)
        if (standing := self.judge("choice", HOLDS)) == HOLDS:
            window[0], window[2] = window[0] + gap, window[2] or self.t * (gap.low > 0)
        return standing

    def check_regret(self, scores: dict[int, Real], bonuses: Real, containment: float, choice: float) -> None:
        """The lemmas about one round. `bonuses` is 2√β√u. Of a slate, it and the score and the mean are sums."""
        m, d, scale = len(self.played), self.d, self.scale * self.star_scale
        means = {k: dot(self.star[k % len(self.arms) * d :], a) for k, a in self.offer.items()}
        ranked, mean = sorted(means.values()), sum(means[k] for k in self.played)
        score, r = reduce(add, (scores[k] for k in self.played)), Fraction(sum(ranked[-m:]) - mean, scale)
        if self.rule:
            self.judge("lower_bound", score - bonuses <= real(mean, scale), containment)
        if self.is_whole:
            self.R, self.squares, self.now["r"] = self.R + r, self.squares + r * r, real(r)
            excess = ranked[-1] - ranked[0] - scale
            is_near = excess <= 0 or excess <= 2 * (scale + abs(ranked[-1])) * (self.rounded_up(1, d) - 1)
            spread = min(self.judge("range", is_near), ROUNDED if excess > 0 else HOLDS)
        if self.is_whole and self.rule:
            slack, premises, top = self.now["slack"], min(containment, choice), self.top_radius + self.top_radius  # 2√B
            self.judge("optimism", min(real(means[k], scale) <= scores[k] for k in means), containment)
            self.judge("best_mean", real(sum(ranked[-m:]), scale) <= score + slack, premises)
            self.judge("round_regret", min(r >= 0, self.now["r"] <= bonuses + slack), premises)
            premises = min(premises, spread, real(2) <= top)
            net, clipped = (self.now["r"] - slack).max(ZERO), self.now["u"].min(real(1))
            self.judge("clipped_regret", net <= top * clipped.sqrt(), premises)
            self.judge("squared_regret", net * net <= top * top * clipped, premises)
            self.premises_so_far, self.clipped = min(self.premises_so_far, premises), self.clipped + clipped

    def learn(self) -> None:
        """The discount; then the updates that arrive, oldest first; then those that leave the window."""
        s, row, d, t, self.arms, self.made = self.settings, self.row, self.d, self.t, list(self.arms), list(self.arms)
        weight, keep, delay = (exact(row.get(name, s[name])) for name in ("weight", "discount", "delay"))
        demand(weight >= 0 and 0 < keep <= 1 and delay == int(delay) >= 0, "bad weight, discount or delay")
        forgets, is_slate = keep != 1 or s["discount"] != 1 or "window" in s, len(self.played) > 1
        for k, x in zip(self.played, flat(row.get("reward", [None] * len(self.played))), strict=True):
            w = weight * {"skip": 0, "zero": 1}[s["missing_reward"]] if x is None and weight else weight
            (*a, y), scale = whole([*self.offer[k], exact(x or 0) * self.scale])
            term = [p * q for p in a for q in a] + [y * p for p in a] + [p * p for p in a] + [abs(y * p) for p in a]
            scale = (scale * self.scale) ** 2
            self.due[t + int(delay)] += [(k % len(self.arms), w, a, [*term, y * y, y * y, scale], scale)] if w else []
            self.now |= {"reward": real(x or 0), "weight": real(w)}
            if forgets or is_slate or w != 1 or delay or s["weight"] != 1 or s["delay"]:
                self.ruled_out |= {"regret_bound", "final_bound"}
        if is_slate:
            self.ruled_out |= {"clipped_regret", "squared_regret", "cauchy_schwarz"}
            self.ruled_out |= {name for name, x in self.claims.items() if {"u", "reward", "weight"} & {*dict(x.names)}}
        if forgets:
            self.ruled_out |= {"potential", "trace_bound", *["beta_monotone"] * (self.rule == "theorem")}
        fading = range(len(self.arms)) if s["discount_arms"] == "all" else {k % len(self.arms) for k in self.played}
        for k in fading if keep < 1 else []:
            ridge = [self.lam * (i == j and not s["discount_lam"]) for i in range(d) for j in range(d)]
            self.change(k, keep, 1 - keep, *whole(ridge + [0] * (3 * d + 3)))
        for k, w, a, term, scale in self.due[t]:
            old, new = self.arms[k], self.change(k, 1, w, term, scale)
            gain = Fraction(w * form(old.W, a) * old.scale, old.det * scale)  # w·u
            self.judge("det_ratio", old.D * (1 + gain) == new.D)
            self.potential, self.total_weight = self.potential + real(gain).min(real(1)), self.total_weight + w
        for k, w, _, term, scale in self.due.pop(t - s.get("window", 0), []) * ("window" in s):
            self.change(k, 1, -w, term, scale)
        for name in ("pivots", "inverse", "determinant"):
            self.judge(name, all(arm.holds[name] for arm in self.made))
        self.judge("determinant", "initial_V" in s or s["discount_lam"] or min(a.D for a in self.arms) >= self.lam**d)

    def change(self, k: int, keep: Fraction | int, weight: Fraction | int, term: list[int], scale: int) -> Arm:
        """Arm k's sums become keep·sums + weight·term. The new V is eliminated afresh."""
        s, d, old = self.settings, self.d, self.arms[k]
        (p, q), scale = whole([Fraction(keep, old.scale), Fraction(weight, scale)])
        new = self.arms[k] = Arm(d, [p * x + q * y for x, y in zip(old.sums, term, strict=True)], scale)
        new.ever = [*map(add, old.ever, map(sub, new.sizes, old.sizes))] if weight > 0 and "window" in s else old.ever
        new.kept, self.made = old.kept * keep, [*self.made, new]
        return new

    def check_bounds(self) -> None:
        """The lemmas about rounds 1 to t."""
        sums, t, d = self.sums, self.t, self.dimension
        if (D := math.prod(arm.D for arm in self.arms)) != self.D:
            self.D, sums["log_det_ratio"] = Fraction(D), real(D / self.first_D).log()
        growth = self.now["log_det_ratio"] = sums["log_det_ratio"]
        self.judge("potential", self.potential <= growth + growth)
        bound = ((self.first_trace + self.L_squared * self.total_weight) / d) ** d  # before the logarithm is taken
        self.judge("trace_bound", bound >= D, self.norms_so_far)
        R, S, factor = real(self.R), sums["slack"], real(4 * t) * self.top_radius * self.top_radius  # 4tB
        sums["regret"], self.offers_so_far = R, min(self.offers_so_far, self.is_whole)
        if is_judged := self.offers_so_far and self.rule and self.star:
            truth = min(t * self.squares >= self.R**2, S + (factor * self.clipped).sqrt() >= R)
            self.judge("cauchy_schwarz", truth, self.premises_so_far)
        # A logarithm is slow. Until the last round, `growth` stands in for the larger one wherever that is enough.
        is_enough = t < self.report["rounds"] and bound >= D and ((factor + factor) * growth >= R * R) == HOLDS
        most = growth if is_enough else real(bound / self.first_D).log()
        for name, logarithm, norms in (("regret_bound", growth, HOLDS), ("final_bound", most, self.norms_so_far)):
            sums[name] = S + (bare := ((factor + factor) * logarithm.max(ZERO)).sqrt())
            if is_judged:  # a bound that holds only thanks to S is excused
                self.judge(name, bare >= R, min(self.premises_so_far, norms, 1 - (sums[name] >= R)))

    def check_logged(self, name: str) -> float:
        """The logged radius, or a part of the played arm's logged state. NaN or infinity is a violation."""
        k, d, logged, radius = self.played[0] % len(self.arms), self.d, flat(self.row[name]), self.held_radius
        arm, one, (floor, cap) = self.held[k], real(1), self.tolerance(name)
        if any(x - x != 0 or (name == "det" and x <= 0) for x in logged):
            return OPEN if logged == [0] and self.printing else FAILS
        if name == "det":
            return self.within(name, real(max(x := Fraction(*logged) / arm.D, 1 / x) - 1), one, *self.given[name])
        if name in ("logdet", "radius", "beta"):
            true = real(arm.D).log() if name == "logdet" else radius * radius if name == "beta" else radius
            size, base = (abs(true).max(one), one if floor < cap else None) if name == "logdet" else (true, None)
            return self.within(name, abs(real(*logged) - true), size, self.given[name][0], base)
        numbers = {"V": flat(arm.V), "b": arm.b, "W": [x * arm.scale for x in flat(arm.W)], "theta": arm.theta}[name]
        bottom, (tops, scale) = arm.scale if name in ("V", "b") else arm.det, whole(logged)
        errors = [real(x * bottom - y * scale, bottom * scale) for x, y in zip(tops, numbers, strict=True)]
        roots = [real(x, bottom).sqrt() for x in numbers[:: d + 1]] if name in ("V", "W") else []
        sizes = bases = [p * q for p in roots for q in roots] or arm.sizes[d : 2 * d]
        V, norm, (*ever, X2, weight) = [real(x[i], arm.scale) for i, x in enumerate(arm.V)], arm.sizes[-3], arm.ever
        if name == "theta":  # √(ΣX²·ΣA_i²)/V_ii. A feature that has always been 0 is sized as if ΣA_i² were V_ii
            sizes = [(norm * (x if x.low > 0 else v)).sqrt() / v for x, v in zip(arm.sizes, V, strict=False)]
            sizes = [size.max(real(abs(x), bottom)) for size, x in zip(sizes, numbers, strict=True)]
            filled = one if "initial_V" in self.settings else reduce(Real.max, map(truediv, arm.sizes, V), ZERO)
            lift = real(FLOOR["float64"] / floor if 0 < floor < cap else 0)  # for a feature that is all but empty
            bases = [size.max(lift * (norm * filled / v).sqrt()) for size, v in zip(sizes, V, strict=True)]
        if not roots and weight.low > 0:  # an entry of which a window holds nothing is sized as one ordinary update
            one_each = [(X2 * ever[i].max(ZERO)).sqrt() / weight / (one if name == "b" else V[i]) for i in range(d)]
            sizes = [size if size.low > 0 else other for size, other in zip(sizes, one_each, strict=True)]
        truth = min(self.within(name, *x) for x in zip(map(abs, errors), sizes, self.given[name], bases, strict=True))
        return min(truth, *self.check_step(name, k, errors, sizes, truth)) if name in ("V", "b") else truth

    def check_step(self, name: str, k: int, errors: list[Real], sizes: list[Real], truth: float) -> Any:
        """V or b differs from the arm's last log by the updates since. The cap is half of those, or their rounding."""
        last, before, kept, t, right = self.logs.get((name, k), ([ZERO] * len(sizes), [ZERO] * len(sizes), 1, 0, 1))
        self.logs[name, k], fade = (errors, sizes, self.held[k].kept, self.t, truth), real(self.held[k].kept / kept)
        added = [real(1) - fade * old / new for old, new in zip(before, sizes, strict=True) if new.low > 0]
        cap = reduce(Real.max, added, real((32 + self.t - t) * (EPSILON[self.settings["dtype"]] + 2**-38))) * real(0.51)
        is_capped = right and self.report["rtol"] is None and not self.printing and "window" not in self.settings
        for i, size in enumerate(sizes):
            step, given = abs(errors[i] - fade * last[i]), self.given.get(f"{name}_step")
            yield min(not is_capped or step <= cap * size, not given or step <= real(given[i]).max(size * real(2**-50)))

    def verdict(self, name: str) -> Json:
        """As a report has it. A failure that only rounding explains is excused too."""
        found = {} if name in self.ruled_out else self.found[name]
        worst: list[Any] = [(x, found[x][0]) for x in ("violated", "undecided") if x in found]
        worst += sorted(("excused", found[x][0]) for x in ("excused", "rounded") if x in found)
        verdict, first = worst[0] if worst else ("proved" if found else "skipped", None)
        judged, failing = (
            sum(found[x][1] for x in found if x not in rest) for rest in ((), ("proved", "open", "undecided"))
        )
        return {"verdict": verdict, "first_round": first, "rounds_judged": judged, "rounds_failing": failing}

    def status(self) -> str:
        """From the report's verdicts, each of which is confirmed apart."""
        s, said = self.settings, {name: check["verdict"] for name, check in self.report["checks"].items()}
        violated = {name for name in said if said[name] == "violated"}
        if violated - {"range", "confidence"} or any(said[name] != "proved" for name in self.report["require"] or ()):
            return "fail"
        excused = {name for name in said if "excused" in self.found[name]} - self.ruled_out - {"beta_monotone"}
        logs = [name for name in said if name.startswith("logged_")] + ["radius"] * (self.rule == "logged")
        could_fail = "violated" in self.found["~"] or self.star or any(self.found[name] for name in logs)
        is_uncovered = "delta" in s and (excused or "confidence" in violated)
        is_shown = (could_fail or s["policy"] == "any") and not self.report.get("unshown")
        return "pass" if is_shown and not is_uncovered and "undecided" not in said.values() else "inconclusive"

    def findings(self) -> Any:
        """Yield whether each statement of the report is true, with what to say if it is not."""
        report, sums, is_coarse = self.report, self.sums, self.report["arithmetic"] in ("float", "precise")
        yield BEYOND if self.compact else HOLDS, "what a compact set offers, such as its best score"
        yield BEYOND if (report["rtol"] or 0) > CAP else HOLDS, f"the audit's rtol is above the cap of {CAP}"
        yield BEYOND if report.get("unshown") else HOLDS, f"the report holds back a pass, since {report.get('unshown')}"
        for shortfalls, bonuses, first in self.windows.values():  # accepted shortfalls must not add up
            if (truth := shortfalls * real(100) <= bonuses) != HOLDS:
                self.found["choice"].setdefault("open" if truth else "undecided", [first, 0])
        counts = {"judged": self.verdict("choice")["rounds_judged"], "decisive": self.verdict("~")["rounds_failing"]}
        said, misses = report["checks"]["choice"], self.not_maximal  # nor may they be the rule, if sound code's are not
        is_rule = said["verdict"] == "undecided" and (20 * len(misses) > counts["judged"] or not counts["decisive"])
        if misses[5:] and (is_rule or (self.star and not counts["decisive"])):
            first = said["first_round"] if said["first_round"] in misses else misses[0]
            self.found["choice"].setdefault("undecided", [first, 0])[0] = first
        left = {name: x["open"][0] for name, x in self.found.items() if "open" in x and name not in self.ruled_out}
        yield OPEN if left else HOLDS, f"an equality, or numbers too close to part, in these first rounds: {left}"
        doubt = OPEN if left else BEYOND if is_coarse or self.compact else FAILS  # what a difference then shows
        for name, said in report["checks"].items():
            found = self.verdict(name) | ({"statement": report["claims"][name]} if name in self.claims else {})
            wrong = ["proved", "skipped"] if found["rounds_failing"] else ["violated", "excused"] * (name not in left)
            yield said | found == said or doubt * (said["verdict"] not in wrong or self.compact), f"{name} is {found}"
        for name, error in self.errors.items():
            said = report["checks"][FIELDS.get(name, "logged_" + name)]
            is_told = said["verdict"] != "proved" or error.low * 32 <= real(said["tolerance"] or 0).high * 33
            yield is_told, f"an error of {error} passed in {name}, which is more than the report's tolerance"
        yield report["choices"] | counts == report["choices"] or doubt, f"the choices are {counts}"
        yield report["status"] == self.status() or doubt, f"the status should be {self.status()}"
        yield report["rounds"] == self.t, f"there are {self.t} rounds"
        names = {"slack", "regret_certificate", "regret_bound", "final_bound"} - self.ruled_out if self.rule else set()
        names = {"log_det_ratio", *([*names, *["regret"] * bool(self.star)] if self.offers_so_far else ())}
        names -= {name for name in names - report["values"].keys() if sums[name].low >> 1023 >= Real.unit}  # no float
        yield names == report["values"].keys() or doubt, f"the trace gives the values {sorted(names)}"
        for name in names & report["values"].keys():
            low, high = map(real, report["values"][name])
            yield min(low <= sums[name], sums[name] <= high), f"{name} is {sums[name]}, not in {report['values'][name]}"
            yield ((high - low) * real(999_999) <= abs(sums[name]).max(real(1))) or doubt, f"{name} is too wide"


def audited(folder: Path) -> Audit:
    report = json.loads((folder / "report.json").read_bytes())
    demand(sorted(report["checks"]) == sorted([*CHECKS.split(), *report["claims"]]), "a check is missing, or unknown")
    demand(sha256((folder / "trace.jsonl").read_bytes()).hexdigest() == report["input"]["sha256"], "the hash is wrong")
    with open(folder / "trace.jsonl", "rb") as trace, open(folder / "allowances.jsonl", "rb") as allowances:
        settings, terms = completed(json.loads(next(trace))["settings"]), json.loads(next(allowances))
        demand(terms == {name: report[name] for name in ("rtol", "ties", "claims")}, "rtol, ties or claims are changed")
        offer = {name: settings[name] for name in settings.keys() & {"actions", "action_set", "arm_labels"}}
        demand(completed(report["settings"]) | offer == settings, "the report's settings are not the trace's")
        audit = Audit(settings, report)
        for line, allowed in zip(trace, allowances, strict=True):
            audit.play(json.loads(line), json.loads(allowed))
            if sys.stderr.isatty():
                print(f"{Real.digits} digits: round {audit.t} of {report['rounds']}", end="\r", file=sys.stderr)
    return audit


def main(folder: Path) -> int:
    for Real.digits in (25, 200, 1400):  # rising, while something is open
        Real.unit, lines = 10**Real.digits, []
        exactly.cache_clear()
        apply.cache_clear()
        try:
            findings = list((audit := audited(folder)).findings())
            lines += [f"Largest real error in {name}: {error} of its size" for name, error in audit.errors.items()]
            lines += [f"Choices that were not maximal: {len(audit.not_maximal)}; first rounds: {audit.not_maximal[:9]}"]
            lines += [f"Slack S_n: {audit.sums['slack']}"] * ("slack" in audit.report["values"])
        except Exception as error:  # whatever is wrong with a file, nothing is confirmed
            findings = [(OPEN, "a number's sign") if error.args == (OPEN,) else (FAILS, f"refused: {error!r}")]
        if (worst := min(truth for truth, _ in findings)) != OPEN:
            break
    lines += [f"{'Cannot tell' if x else 'Contradicted'}: {ascii(text)[1:-1]}" for x, text in findings if x < HOLDS]
    print(*lines, "CONFIRMED" if worst == HOLDS else "CANNOT TELL" if worst else "CONTRADICTED", sep="\n")
    return 0 if worst == HOLDS else 3 if worst else 1


if __name__ == "__main__":
    sys.set_int_max_str_digits(0)
    sys.exit(main(Path(__file__).parent))
