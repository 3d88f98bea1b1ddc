"""From the options of `simulate` to an environment, a learner and their trace."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.errors import InputError
from linucb_check.experiments.simulation import options
from linucb_check.experiments.simulation.conduct import Conduct
from linucb_check.experiments.simulation.environments import NOISES, Environment, RandomEnvironment, directions
from linucb_check.experiments.simulation.options import logged_fields, moderate, one_of, refuse_with, whole
from linucb_check.experiments.simulation.play import play
from linucb_check.experiments.simulation.selectors import Selector, best_action, reach
from linucb_check.formats import Trace
from linucb_check.model.learner import Learner, SquareRootLearner
from linucb_check.model.radius import FloatRadius
from linucb_check.trace import limits
from linucb_check.trace.action_sets import parse_action_set
from linucb_check.trace.layout import leading_shape
from linucb_check.trace.numbers import parse_json
from linucb_check.trace.settings import complete_settings, parse_settings

DEFAULT_DELTA = 0.05
# With ‖θ*‖·L below 1/2, no two means differ by more than 1.
_LARGEST_MEAN = 0.49


def simulate(
    *,
    dim: int | None = None,
    arms: int | None = None,
    rounds: int = 1000,
    seed: int = 0,
    model: str | None = None,
    lam: Any = 1,
    delta: Any = None,
    m2: Any = None,
    sigma: Any = 1,
    alpha: Any = None,
    L: Any = None,
    theta_star: Any = None,
    noise: str | None = None,
    noise_scale: Any = None,
    action_set: Mapping[str, Any] | str | None = None,
    selector: Selector | None = None,
    environment: Callable[[np.random.Generator], Environment] | None = None,
    log: str | Iterable[str] = (),
    pretrain: int = 0,
    slate: int = 1,
    unavailable: Any = 0,
    unrewarded: Any = 0,
    weight: Any = None,
    delay: int | None = None,
    discount: Any = None,
    discount_lam: bool | None = None,
    discount_arms: str | None = None,
    window: int | None = None,
) -> Trace:
    """Run LinUCB and return its trace. With the defaults, the theorem's hypotheses hold.

    Each round offers `arms` (10) random actions of dimension `dim` (5), or else the compact `action_set`, from which
    `selector(action_set, belief)` chooses. `sigma` is the declared noise level and `noise_scale` the true one, of
    "gaussian", "bounded" or "bernoulli" `noise`. `environment(rng)` replaces all that with your own bandit.
    The radius is the theorem's at `delta` (0.05), unless `alpha` fixes it. `log` names the learner's values to
    record, or is "all". The options from `pretrain` on make other kinds of run. docs/experiments.md has the details.

    >>> simulate(dim=3, arms=4, rounds=50, seed=1)
    <Trace 50 rounds, 3 features, shared model>
    """
    rounds, fields = whole("rounds", rounds, 1, options.MOST_ROUNDS), logged_fields(log)
    rng = np.random.default_rng(whole("seed", seed, 0))
    if delta is None and alpha is None:  # the theorem does not cover a run that forgets
        delta, alpha = (DEFAULT_DELTA, None) if window is None and discount in (None, 1) else (None, 1)
    given = parse_settings({"lam": lam, "delta": delta, "m2": m2, "sigma": sigma, "alpha": alpha, "L": L})
    given |= parse_settings({"weight": weight, "discount": discount})
    for name in sorted(given.keys() - {"delta"}):
        moderate(name, given[name])
    given |= parse_settings(
        {"delay": delay, "window": window, "discount_lam": discount_lam, "discount_arms": discount_arms}
    )
    given |= {"missing_reward": "skip"} if unrewarded else {}

    if environment is None:
        given |= parse_settings({"model": model, "theta_star": theta_star})
        if action_set is None:
            refuse_with("finite action sets (give action_set)", selector=selector)
        bandit: Environment = _random_environment(rng, given, dim, arms, noise, noise_scale, action_set, rounds, fields)
    else:
        built_in = {"theta_star": theta_star, "noise": noise, "noise_scale": noise_scale, "action_set": action_set}
        refuse_with("your own environment, which decides it", dim=dim, arms=arms, model=model, **built_in)
        bandit = _own_environment(rng, environment)
        given |= parse_settings({"theta_star": bandit.theta_star})

    star = _as_parameter(given["theta_star"])
    given |= {"model": "disjoint", "arms": len(star)} if star.ndim == 2 else {}
    given.setdefault("m2", math.hypot(*star.flat) * (1 + 1e-12))
    settings = complete_settings(parse_settings(given), star.shape[-1])
    rule = FloatRadius.of(settings.lam, settings.alpha, settings.delta, settings.m2, settings.sigma)
    start = SquareRootLearner.untrained(settings.lanes, star.shape[-1], float(settings.lam_or_one))
    selector, (own_rng,) = selector or best_action, rng.spawn(1)
    if whole("pretrain", pretrain, 0, options.MOST_ROUNDS):
        earlier = SquareRootLearner(rule, *start, keep_sums=True)
        play(earlier, bandit, selector, pretrain)
        given |= {"initial_V": earlier.V, "initial_b": earlier.b}
        start = earlier.V, earlier.b, start[2]
    conduct = Conduct(settings, own_rng, slate, unavailable, unrewarded)
    keep_sums = bool(fields & {"V", "b"})
    learner = SquareRootLearner(rule, *start, keep_sums=keep_sums) if conduct.is_prompt else Learner(rule, *start)
    try:
        return Trace(**play(learner, bandit, selector, rounds, fields, conduct), **given)
    except np.linalg.LinAlgError:
        raise InputError("V became singular in floats. Forget more slowly, or raise lam.") from None


def _own_environment(rng: np.random.Generator, make: Callable[[np.random.Generator], Environment]) -> Environment:
    bandit = make(rng) if callable(make) else None
    if bandit is None or not all(hasattr(bandit, name) for name in ("theta_star", "offer", "reward")):
        raise InputError(
            "environment must be a class or function that takes a numpy Generator and gives an object with "
            "theta_star, offer() and reward(action, chosen)."
        )
    return bandit


def _as_parameter(theta_star: Any) -> FloatArray:
    if theta_star.ndim not in (1, 2) or not theta_star.size:
        raise InputError("theta_star must be a vector, or one row for each arm.")
    moderate("the largest entry of theta_star", np.abs(theta_star).max())
    return theta_star.astype(float)


def _random_environment(
    rng: np.random.Generator,
    given: dict[str, Any],
    dim: int | None,
    arms: int | None,
    noise: str | None,
    noise_scale: Any,
    action_set: Any,
    rounds: int,
    fields: frozenset[str],
) -> RandomEnvironment:
    """Also fills in the settings that the environment decides: L, theta_star and m2."""
    noise = one_of("noise", noise or "gaussian", NOISES)
    if noise_scale is None:
        noise_scale = 0.5 if noise == "bernoulli" else given.get("sigma", 1)
        if noise != "bernoulli" and given.get("weight", 1) > 1:  # a weight is a precision
            noise_scale = noise_scale / math.sqrt(given["weight"])
    star = _as_parameter(given["theta_star"]) if "theta_star" in given else None
    disjoint = given.get("model", "disjoint" if star is not None and star.ndim == 2 else "shared") == "disjoint"
    if dim is None:
        dim = _dimension_of(action_set) if star is None else star.shape[-1]
    dim = whole("dim", dim, 1, limits.FEATURES)

    if action_set is None:
        if arms is None:
            arms = len(star) if star is not None and disjoint else 10
        arms, length = whole("arms", arms, 1, limits.ACTIONS), float(given.setdefault("L", 1))
    else:
        refuse_with("a compact action_set", arms=arms, **{"the disjoint model": disjoint or None})
        try:
            action_set = parse_action_set(action_set, dim)
        except InputError as error:
            raise InputError(f"action_set: {error}.") from None
        moderate("the largest number of action_set", np.abs(action_set.data).max())
        arms, length = 1, reach(action_set)
        given.setdefault("L", length)
    _refuse_past_limits(rounds, dim, arms, disjoint, fields, length**2 / float(given.get("lam", 1)))

    shape = (arms, dim) if disjoint else (dim,)
    if star is None:
        norm = _LARGEST_MEAN / (length or 1)
        norm = min(norm, 0.98 * float(given.setdefault("m2", norm / 0.98)))
        star = given["theta_star"] = norm * directions(rng, (math.prod(shape),), noise).reshape(shape)
    elif star.shape != shape:
        raise InputError(f"theta_star has shape {star.shape}, but dim, arms and model need {shape}.")
    scale = moderate("noise_scale", noise_scale)
    return RandomEnvironment(
        rng, theta_star=star, arms=arms, length=length, noise=noise, noise_scale=scale, action_set=action_set
    )


def _dimension_of(action_set: Any) -> int:
    if isinstance(action_set, str) and action_set.lstrip().startswith("{"):
        with suppress(InputError):  # reported when the set is parsed
            action_set = parse_json(action_set)
    shapes = [leading_shape(data) for data in action_set.values()] if isinstance(action_set, Mapping) else []
    return shapes[0][-1] if shapes and shapes[0] else 5


def _refuse_past_limits(
    rounds: int, dim: int, arms: int, disjoint: bool, fields: frozenset[str], condition: float
) -> None:
    a_round = dim * (1 if disjoint else arms) + arms * ("scores" in fields) + dim**2 * len(fields & {"V", "W"})
    cells = rounds * a_round + dim**2 * (arms if disjoint else 1)
    if cells > options.MOST_CELLS:
        raise InputError(
            f"this run would hold {cells:,} numbers, past the limit of {options.MOST_CELLS:,}. "
            "Lower rounds, arms or dim, or log less."
        )
    if condition > options.MOST_CONDITION:
        raise InputError(
            f"L²/lam is {condition:.3g}, past a simulation's limit of {options.MOST_CONDITION:g}. Raise lam."
        )
