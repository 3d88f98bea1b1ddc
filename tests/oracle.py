"""A slow, literal audit of a trace with finite action sets. It shares no code with the package.

Rational quantities are Fractions. The others are mpmath numbers, and two of them that agree to three quarters of
the working digits count as equal. The disjoint model is really embedded in K·d dimensions.

    audit(settings, rounds) -> {"status", "rounds", "dimension", "checks": {id: (verdict, first round)}, "values"}
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import mpmath
from mpmath import log, sqrt

HYPOTHESES = ["feature_norm", "parameter_norm", "range", "radius", "confidence"]
LEMMAS = [
    *["pivots", "inverse", "determinant", "det_ratio", "beta_monotone", "containment", "optimism", "best_mean"],
    *["lower_bound", "round_regret", "clipped_regret", "squared_regret", "cauchy_schwarz", "potential"],
    *["regret_bound", "trace_bound", "final_bound"],
]
IMPLEMENTATION = [
    "choice",
    "in_action_set",
    *(f"logged_{x}" for x in ["V", "b", "W", "det", "theta", "beta", "scores"]),
]
CHECK_IDS = HYPOTHESES + LEMMAS + IMPLEMENTATION

LEAST_TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "exact": 0}
ROUNDING = {"float64": Fraction(1, 2**50), "float32": Fraction(1, 2**21), "exact": 0}

# How a statement stands in a round. Several together stand as the worst of them.
HOLDS, ROUNDED, FAILS = 0, 1, 2


def rational(x):
    return [rational(y) for y in x] if isinstance(x, list) else Fraction(x)


def real(x):
    return mpmath.mpf(x.numerator) / x.denominator if isinstance(x, Fraction) else mpmath.mpf(x)


def at_most(x, y):
    if isinstance(x, Fraction | int) and isinstance(y, Fraction | int):
        return x <= y
    x, y = real(x), real(y)
    return x - y <= max(1, abs(x), abs(y)) * mpmath.mpf(10) ** (-mpmath.mp.dps * 3 // 4)


def excess(x, y):
    return mpmath.mpf(0) if at_most(x, y) else real(x) - real(y)


def dot(x, y):
    return sum((p * q for p, q in zip(x, y, strict=True) if p and q), Fraction(0))


def form(M, x):
    return sum((p * dot(row, x) for p, row in zip(x, M, strict=True) if p), Fraction(0))


def flat(x):
    return [z for y in x for z in flat(y)] if isinstance(x, list) else [x]


def identity(d):
    return [[Fraction(i == j) for j in range(d)] for i in range(d)]


def gauss_jordan(V):
    d = len(V)
    M, sign, pivots = [row + unit for row, unit in zip(V, identity(d), strict=True)], 1, []
    for k in range(d):
        i = next(i for i in range(k, d) if M[i][k])
        M[k], M[i], sign = M[i], M[k], sign if i == k else -sign
        pivots.append(M[k][k])
        M[k] = [x / pivots[-1] for x in M[k]]
        for i in range(d):
            if i != k and M[i][k]:
                M[i] = [x - M[i][k] * y if y else x for x, y in zip(M[i], M[k], strict=True)]
    return [row[d:] for row in M], sign, pivots


def schur_determinant(V):
    if not V:
        return 1
    rest = [[x - row[0] * y / V[0][0] if y else x for x, y in zip(row[1:], V[0][1:], strict=True)] for row in V[1:]]
    return V[0][0] * schur_determinant(rest)


@dataclass
class State:
    V: list
    b: list
    b_size: list  # Σ|X||A|

    def __post_init__(self):
        self.W, sign, self.pivots = gauss_jordan(self.V)
        self.D = sign * math.prod(self.pivots)
        self.theta = [dot(row, self.b) for row in self.W]
        self.theta_size = [dot([abs(w) for w in row], self.b_size) for row in self.W]

    def after(self, a, x):
        return State(
            [[v + p * q for v, q in zip(row, a, strict=True)] for row, p in zip(self.V, a, strict=True)],
            [b + x * p for b, p in zip(self.b, a, strict=True)],
            [b + abs(x * p) for b, p in zip(self.b_size, a, strict=True)],
        )

    def scores(self, actions, beta):
        return [real(dot(self.theta, a)) + sqrt(beta * real(form(self.W, a))) for a in actions]


class Audit:
    def __init__(self, settings, rtol, ties):
        self.settings, self.ties = settings, ties
        numbers = {name: Fraction(settings[name]) for name in ("lam", "delta", "m2", "L", "alpha") if name in settings}
        self.lam, self.delta, self.m2 = numbers["lam"], numbers.get("delta"), numbers.get("m2")
        self.L, self.alpha, self.sigma = numbers.get("L"), numbers.get("alpha"), Fraction(settings.get("sigma", 1))
        self.star = flat(rational(settings["theta_star"])) if "theta_star" in settings else None
        self.rule = settings.get("radius_rule") or ("fixed" if "alpha" in settings else self.delta and "theorem")
        self.blocks = settings["arms"] if settings.get("model") == "disjoint" else 1
        dtype = settings.get("dtype", "float64")
        self.rtol = Fraction(LEAST_TOLERANCE[dtype] if rtol is None else rtol)
        self.irrational_rtol = self.rtol if rtol is not None else max(self.rtol, LEAST_TOLERANCE["float64"])
        self.rounding = ROUNDING[dtype]
        # Even exact code must round a root to log it.
        self.radius_rounding = max(self.rounding, ROUNDING["float64"] * (self.rule == "logged"))
        self.found = {name: {} for name in CHECK_IDS}  # id -> verdict -> first round
        self.really_excused = set()
        self.t, self.values, self.largest = 0, {}, {}
        self.longest = (self.L or Fraction(0)) ** 2
        self.norms_so_far = self.premises_so_far = self.parameter_norm = HOLDS
        self.offers_so_far = True
        self.decisive, self.windows = 0, {}
        self.regrets, self.slacks, self.betas, self.clipped, self.certificate = [], [], [], [], []

    def note(self, name, holds, premises=HOLDS):
        verdict = "proved" if holds else "violated" if premises == HOLDS else "excused"
        self.found[name].setdefault(verdict, self.t)
        if verdict == "excused" and premises == FAILS:
            self.really_excused.add(name)
        return HOLDS if holds else premises or FAILS

    def hypothesis(self, name, value, limit):
        accepted = at_most(value, limit * (1 + (self.radius_rounding if name == "radius" else self.rounding)))
        self.note(name, accepted)
        return HOLDS if at_most(value, limit) else ROUNDED if accepted else FAILS

    def embed(self, features, arm):
        place = self.settings.get("intercept", "none")
        a = [Fraction(1)] * (place == "first") + rational(features) + [Fraction(1)] * (place == "last")
        if self.blocks == 1:
            return a
        return [x if k == arm else Fraction(0) for k in range(self.blocks) for x in a]

    def offer(self, row):
        """The actions known to be offered, the played one's index, and whether these are all."""
        rows = [row["context"]] * self.blocks if "context" in row else row.get("actions", self.settings.get("actions"))
        if rows is None:
            return [self.embed(row["action"], row.get("chosen"))], 0, False
        actions = [self.embed(features, k) for k, features in enumerate(rows)]
        if "chosen" in row:
            flags = row.get("available") or [True] * len(actions)
            return (
                [a if flag else actions[row["chosen"]] for a, flag in zip(actions, flags, strict=True)],
                row["chosen"],
                True,
            )
        played = self.embed(row["action"], None)
        return [*actions, played], [*actions, played].index(played), True

    def growth(self, state):
        return log(real(state.D / self.lam**self.d))

    def rho(self, state, m2=None):
        noise = real(self.sigma) * sqrt(2 * log(real(1 / self.delta)) + self.growth(state))
        return sqrt(real(self.lam)) * (real(self.m2) if m2 is None else m2) + noise

    def beta(self, state, row):
        if self.rule == "theorem":
            return max(mpmath.mpf(1), self.rho(state) ** 2)
        if self.rule == "logged":
            return real(Fraction(row["beta"]) if "beta" in row else Fraction(row["radius"]) ** 2)
        return real(self.alpha**2) if self.rule else None

    def run(self, rounds):
        self.d = d = len(self.offer(rounds[0])[0][0])
        zero = [Fraction(0)] * d
        fresh = known = State([[self.lam * x for x in row] for row in identity(d)], zero, zero)
        for self.t, row in enumerate(rounds, 1):
            actions, chosen, complete = self.offer(row)
            following = fresh.after(actions[chosen], Fraction(row["reward"]))
            self.offers_so_far &= complete
            self.check_norms(actions)
            self.check_algebra(fresh, following, actions[chosen])
            self.check_regret(row, fresh, known, following, actions, chosen, complete)
            self.check_logged_before(row, known, actions)
            fresh, known = following, following if row.get("update", True) else known
            self.check_logged_after(row, known, row["chosen"] if self.blocks > 1 else 0)

    def check_norms(self, actions):
        for a in actions:
            standing = HOLDS if self.L is None else self.hypothesis("feature_norm", dot(a, a), self.L**2)
            if standing == FAILS:
                self.norms_so_far = FAILS
            else:
                self.longest = max(self.longest, dot(a, a))
        if self.star is not None and self.m2 is not None:
            self.parameter_norm = self.hypothesis("parameter_norm", dot(self.star, self.star), self.m2**2)

    def check_algebra(self, before, after, played):
        u, d = form(before.W, played), self.d
        self.note("pivots", len(after.pivots) == d and all(after.pivots))
        self.note("inverse", [[dot(w, v) for v in zip(*after.V, strict=True)] for w in after.W] == identity(d))
        self.note("determinant", after.D == schur_determinant(after.V) >= self.lam**d)
        self.note("det_ratio", 1 + u == after.D / before.D)
        self.clipped.append(real(min(1, u)))
        self.values = {"log_det_ratio": self.growth(after)}
        self.note("potential", at_most(sum(self.clipped), 2 * self.growth(after)))
        self.most_growth = d * log(real(1 + self.t * self.longest / (d * self.lam)))
        self.note("trace_bound", at_most(self.growth(after), self.most_growth), self.norms_so_far)

    def check_containment(self, fresh, known, beta, known_beta):
        radius = confidence = FAILS
        if self.delta and beta is not None:
            radius = self.hypothesis("radius", self.rho(known) ** 2, known_beta)
            if fresh is not known and not at_most(self.rho(fresh) ** 2, beta * (1 + self.radius_rounding)):
                radius = FAILS
            elif fresh is not known and not at_most(self.rho(fresh) ** 2, beta):
                radius = max(radius, ROUNDED)
        if self.star is None:
            return None
        error = sqrt(real(form(fresh.V, [x - y for x, y in zip(fresh.theta, self.star, strict=True)])))
        if self.delta:
            true_m2 = sqrt(real(dot(self.star, self.star))) if self.parameter_norm == ROUNDED else None
            confidence = self.note("confidence", at_most(error, self.rho(fresh, true_m2)))
            if confidence == HOLDS and not at_most(error, self.rho(fresh)):
                confidence = ROUNDED
        if beta is not None:
            return self.note("containment", at_most(error, sqrt(beta)), max(confidence, radius))
        return None

    def check_choice(self, row, scores, chosen, bonus):
        if row.get("forced") or self.settings.get("policy") == "any":
            return HOLDS
        best = max(scores)
        accepted = at_most(best - scores[chosen], real(self.rtol) * max(map(abs, scores)))
        self.decisive += not at_most(best - min(scores), real(self.rtol) * max(map(abs, scores)))
        if self.ties == "first" and at_most(best, scores[chosen]):
            flags = row.get("available") or [True] * chosen
            accepted = not any(
                at_most(best, score) and flag for score, flag in zip(scores[:chosen], flags, strict=False)
            )
        if "scores" in row and all(math.isfinite(x) for x in row["scores"] if isinstance(x, float)):
            own = [
                Fraction(x)
                for x, flag in zip(row["scores"], row.get("available") or scores, strict=True)
                if flag is not False
            ]
            accepted &= max(own) - Fraction(row["scores"][chosen]) <= self.irrational_rtol * max(map(abs, own))
        window = self.windows.setdefault(self.t.bit_length(), {"shortfalls": 0, "bonuses": 0})
        window["bonuses"] += bonus or best - min(scores)
        if accepted and (shortfall := excess(best, scores[chosen])):
            window["shortfalls"] += shortfall
            window.setdefault("first", self.t)
        return self.note("choice", accepted)

    def check_regret(self, row, fresh, known, following, actions, chosen, complete):
        t, beta, known_beta = self.t, self.beta(fresh, row), self.beta(known, row)
        containment = self.check_containment(fresh, known, beta, known_beta)
        means = None if self.star is None else [dot(self.star, a) for a in actions]
        if means and complete:
            spread = self.hypothesis("range", max(means) - min(means), 1)
            self.regrets.append(real(max(means) - means[chosen]))
            if self.offers_so_far:
                self.values["regret"] = sum(self.regrets)
        if beta is None:
            return
        self.note("beta_monotone", t == 1 or at_most(self.betas[-1], beta), FAILS if self.rule == "logged" else HOLDS)
        self.betas.append(beta)
        B, scores = max(self.betas), fresh.scores(actions, beta)
        bonus = sqrt(beta * real(form(fresh.W, actions[chosen])))
        if means:
            self.note("lower_bound", at_most(scores[chosen] - 2 * bonus, means[chosen]), containment)
        if not complete:
            return
        known_bonus = sqrt(known_beta * real(form(known.W, actions[chosen])))
        choice = self.check_choice(row, known.scores(actions, known_beta), chosen, known_bonus)
        shortfall = excess(max(scores), scores[chosen])
        slack = shortfall if choice == HOLDS else 0
        self.slacks.append(slack)
        self.certificate.append(shortfall + 2 * bonus)
        S = sum(self.slacks)
        if self.offers_so_far:
            self.values["regret_certificate"], self.values["slack"] = sum(self.certificate), real(S)
            self.values["regret_bound"] = S + sqrt(8 * t * B * self.growth(following))
            self.values["final_bound"] = S + sqrt(8 * t * B * self.most_growth)
        if not means:
            return
        r, premises = self.regrets[-1], max(containment, choice)
        self.note("optimism", all(map(at_most, means, scores)), containment)
        self.note("best_mean", at_most(max(means), scores[chosen] + slack), premises)
        self.note("round_regret", at_most(0, r) and at_most(r, 2 * bonus + slack), premises)
        premises = max(premises, spread, HOLDS if at_most(1, B) else FAILS)
        self.note("clipped_regret", at_most(excess(r, slack), 2 * sqrt(B) * sqrt(self.clipped[-1])), premises)
        self.note("squared_regret", at_most(excess(r, slack) ** 2, 4 * B * self.clipped[-1]), premises)
        self.premises_so_far = premises = max(self.premises_so_far, premises)
        if self.offers_so_far:
            R = self.values["regret"]
            first, second = sqrt(t * sum(x * x for x in self.regrets)), S + 2 * sqrt(t * B * sum(self.clipped))
            self.note("cauchy_schwarz", at_most(R, first) and at_most(R, second), premises)
            for name, own in (("regret_bound", premises), ("final_bound", max(premises, self.norms_so_far))):
                by_slack_alone = at_most(R, self.values[name]) and not at_most(R, self.values[name] - S)
                self.note(name, at_most(R, self.values[name] - S), FAILS if by_slack_alone else own)

    def compare(self, name, logged, true, least_scale=0, sum_size=0):
        logged, true = flat(logged), flat(true)
        if any(isinstance(x, float) and not math.isfinite(x) for x in logged):
            self.note(name, False)
            return
        number, rtol = (Fraction, self.rtol) if isinstance(true[0], Fraction) else (real, self.irrational_rtol)
        error = max(abs(number(Fraction(x)) - y) for x, y in zip(logged, true, strict=True))
        scale = max(least_scale, *map(abs, true))
        self.largest[name] = max(self.largest.get(name, 0), real(scale))
        # Cancellation excuses an error, but never one in the leading digits of every value so far.
        cancellation = min(real(self.t * self.rounding * sum_size), self.largest[name] / 100)
        allowed = number(rtol) * scale
        self.note(name, at_most(error, allowed) or (cancellation > 0 and real(error) <= real(allowed) + cancellation))

    def check_logged_before(self, row, known, actions):
        beta = self.beta(known, row)
        if beta is None:
            return
        if "scores" in row:
            size = max(dot([abs(x) for x in a], known.theta_size) for a in actions)
            flags = row.get("available") or [True] * len(actions)
            given = [x if flag else row["scores"][row["chosen"]] for x, flag in zip(row["scores"], flags, strict=True)]
            self.compare("logged_scores", given, known.scores(actions, beta), sum_size=size)
        for field, true in (("beta", beta), ("radius", sqrt(beta))):
            if field in row and self.rule != "logged":
                self.compare("logged_beta", row[field], true)

    def check_logged_after(self, row, known, arm):
        part = slice(arm * self.d // self.blocks, (arm + 1) * self.d // self.blocks)
        V, W = ([line[part] for line in M[part]] for M in (known.V, known.W))
        for field, true, size in (
            ("V", V, 0),
            ("W", W, 0),
            ("b", known.b[part], max(known.b_size[part])),
            ("theta", known.theta[part], max(known.theta_size[part])),
        ):
            if field in row:
                self.compare(f"logged_{field}", row[field], true, sum_size=size)
        if "det" in row:
            self.compare("logged_det", row["det"], schur_determinant(V))
        if "logdet" in row:
            self.compare("logged_det", row["logdet"], log(real(schur_determinant(V))), least_scale=1)

    def verdict(self, name):
        for window in self.windows.values() if name == "choice" else ():
            if window["shortfalls"] > window["bonuses"] / 100:
                self.found[name].setdefault("undecided", window["first"])
        for verdict in ("violated", "undecided", "excused"):
            if verdict in self.found[name]:
                return verdict, self.found[name][verdict]
        return "proved" if self.found[name] else "skipped", None

    def status(self):
        violated = {name for name in CHECK_IDS if "violated" in self.found[name]}
        if violated - {"range", "confidence"}:
            return "fail"
        if self.delta and ("confidence" in violated or self.really_excused - {"beta_monotone"}):
            return "inconclusive"
        logs = [name for name in CHECK_IDS if name.startswith("logged_")] + ["radius"] * (self.rule == "logged")
        could_fail = self.decisive or self.star is not None or any(self.found[name] for name in logs)
        is_empty = self.settings.get("policy") != "any" and not could_fail
        return "inconclusive" if is_empty or self.verdict("choice")[0] == "undecided" else "pass"


def audit(settings, rounds, rtol=None, ties="any", digits=80):
    """Audit the lines of a JSONL trace. `rtol` defaults to the least tolerance of the trace's dtype."""
    with mpmath.workdps(digits):
        run = Audit(settings, rtol, ties)
        run.run(rounds)
        return {
            "status": run.status(),
            "rounds": run.t,
            "dimension": run.d,
            "checks": {name: run.verdict(name) for name in CHECK_IDS},
            "values": {name: Fraction(mpmath.nstr(value, digits // 2)) for name, value in run.values.items()},
        }
