"""Small seeded traces that mix every feature of finite action sets, as the lines of a JSONL file."""

import math
import random
from fractions import Fraction

import mpmath
import oracle


class Numbers:
    """Vectors of one style. Grids and one-hot vectors make exact ties; unit vectors are too long by rounding."""

    def __init__(self, rng):
        self.rng = rng
        self.style = rng.choice(["float", "float", "unit", "grid", "grid", "rational", "one-hot"])
        self.scale = rng.choice([1] * 6 + [2.0**-20, 2.0**20]) if self.style == "float" else 1

    def number(self):
        if self.style == "rational":
            return f"{self.rng.randint(-6, 6)}/{self.rng.choice([3, 5, 7, 10])}"
        if self.style in ("grid", "one-hot"):
            return self.rng.choice([-1, -0.5, 0, 0, 0.5, 1])
        return self.rng.gauss(0, 0.5)

    def vector(self, d):
        if self.rng.random() < 0.06:
            return [0] * d
        if self.style == "one-hot":
            hot = self.rng.randrange(d)
            return [int(i == hot) for i in range(d)]
        vector = [self.number() for _ in range(d)]
        if self.style == "unit":
            return [x / math.hypot(*vector) for x in vector]
        return [x * self.scale for x in vector] if self.style == "float" else vector


def random_settings(rng, numbers, d, arms):
    settings = {"lam": rng.choice([1, 1, 0.5, 4, 0.1, "1/3", 0.01])}
    disjoint = rng.random() < 0.3
    if disjoint:
        settings |= {"model": "disjoint", "arms": arms}
    if rng.random() < 0.25:
        settings["intercept"] = rng.choice(["first", "last"])
    shrink = Fraction(rng.choice([0, 1, 1, 1, 2, 4]), 4)
    star = [[Fraction(numbers.number()) * shrink for _ in range(d + ("intercept" in settings))] for _ in range(arms)]
    star = star if disjoint else star[:1]
    if rng.random() < 0.85:
        written = [[str(x) if numbers.style == "rational" else float(x) for x in row] for row in star]
        settings["theta_star"] = written if disjoint else written[0]
    rule = rng.choice(["theorem", "theorem", "fixed", "logged", None])
    if rule == "theorem" or (rule and rng.random() < 0.5):
        norm = math.hypot(*oracle.flat(star))
        settings |= {"delta": rng.choice([0.05, 0.5, "1/10"]), "sigma": rng.choice([0, 0.01, 0.5, 1, 1])}
        settings["m2"] = rng.choice([norm, norm, 1, 2, 2, norm / 2])
    if rule == "fixed":
        settings["alpha"] = rng.choice([0, 0.25, 1, 1, "3/2", 8, 8])
    if rule == "logged":
        settings["radius_rule"] = "logged"
    if rule is None or rng.random() < 0.1:
        settings["policy"] = "any"
    if rng.random() < 0.6:
        settings["L"] = rng.choice([1, 1, 3, 3, 0.5]) * numbers.scale
    if rng.random() < 0.3:
        settings["dtype"] = rng.choice(["exact", "exact", "float32"])
    if rng.random() < 0.15:
        settings["actions"] = [numbers.vector(d) for _ in range(arms)]
    return settings, oracle.flat(star)


def random_offer(rng, numbers, settings, d, arms, habits):
    if "actions" in settings:
        return {}
    if "arms" in settings and "context" in habits:
        return {"context": numbers.vector(d)}
    count = rng.randint(1, 4) if "ragged" in habits and "arms" not in settings else arms
    actions = [numbers.vector(d) for _ in range(count)]
    if rng.random() < 0.15:
        actions[-1] = actions[0]
    return {"actions": actions}


def written(value, exact, factor=1):
    if isinstance(value, list):
        return [written(x, exact, factor) for x in value]
    return str(value * factor) if exact and isinstance(value, Fraction) else float(value * factor)


def state_of(state, arm, blocks):
    width = len(state.b) // blocks
    part = slice(arm * width, (arm + 1) * width)
    V, W = ([row[part] for row in M[part]] for M in (state.V, state.W))
    det = oracle.schur_determinant(V)
    logdet = mpmath.log(oracle.real(det))
    return {"V": V, "W": W, "b": state.b[part], "theta": state.theta[part], "det": det, "logdet": logdet}


@mpmath.workdps(60)
def random_trace(seed, most_rounds=8):
    """The settings, the rounds, and the options of the audit."""
    rng = random.Random(seed)
    numbers, d, arms = Numbers(rng), rng.randint(1, 3), rng.randint(1, 3)
    settings, star = random_settings(rng, numbers, d, arms)
    chances = {"context": 0.5, "ragged": 0.3, "forced": 0.2, "late": 0.2, "wrong": 0.2, "unlogged": 0.15}
    habits = {name for name, chance in (chances | {"logs": 0.5, "slips": 0.2}).items() if rng.random() < chance}
    noise, stretch = rng.choice([0, 0, 0.25, 0.25, 1, 16]), rng.choice([1, 1, 1.5, 0.5])
    exact = settings.get("dtype") == "exact"

    def sometimes(habit, chance=0.3):
        return habit in habits and rng.random() < chance

    def logged(values):
        kept = {name: value for name, value in values.items() if sometimes("logs", 0.5)}
        return {name: written(value, exact, 2 if sometimes("slips", 0.05) else 1) for name, value in kept.items()}

    run = oracle.Audit(settings, None, "any")
    run.d = len(star)
    zero = [Fraction(0)] * run.d
    fresh = known = oracle.State([[run.lam * x for x in row] for row in oracle.identity(run.d)], zero, zero)
    rounds = []
    for _ in range(rng.randint(1, most_rounds)):
        row = random_offer(rng, numbers, settings, d, arms, habits)
        actions = run.offer(row | {"chosen": 0})[0]
        if run.rule == "logged":
            radius = stretch * float(run.rho(known)) if run.delta else rng.choice([0, 0.5, 1, 2, 2.5])
            row |= {"radius": radius} if rng.random() < 0.5 else {"beta": radius**2}
        beta = run.beta(known, row)
        scores = known.scores(actions, beta or 0)
        chosen = rng.choice([k for k, score in enumerate(scores) if oracle.at_most(max(scores), score)])
        if sometimes("forced"):
            row["forced"] = True
        if "forced" in row or sometimes("wrong") or "policy" in settings:
            chosen = rng.randrange(len(actions))
        row["chosen"] = chosen
        if "actions" not in settings and sometimes("unlogged"):
            row["action"] = row.pop("context") if "context" in row else row.pop("actions")[chosen]
            if "arms" not in settings:
                del row["chosen"]
        elif beta is not None:
            row |= logged({"scores": scores})
        if run.rule in ("theorem", "fixed"):
            row |= logged({"radius": mpmath.sqrt(beta), "beta": beta})
        reward = oracle.dot(star, actions[chosen]) + Fraction(numbers.number()) * Fraction(noise)
        row["reward"] = written(reward, numbers.style == "rational")
        fresh = fresh.after(actions[chosen], Fraction(row["reward"]))
        if sometimes("late", 0.6):
            row["update"] = False
        else:
            known = fresh
        rounds.append(row | logged(state_of(known, chosen if "arms" in settings else 0, run.blocks)))

    options = {"ties": "first"} if rng.random() < 0.15 else {}
    # The oracle knows only the least tolerance, and the true one grows with the conditioning.
    if settings.get("dtype") == "float32" or numbers.scale != 1 or rng.random() < 0.2:
        options["rtol"] = rng.choice([1e-7, 1e-3, 0.1])
    return settings, rounds, options
