"""The bandit loop: offer, choice, reward, update."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from linucb_check.arithmetic.floats import FloatArray
from linucb_check.errors import InputError
from linucb_check.experiments.simulation.conduct import Conduct
from linucb_check.experiments.simulation.environments import Environment
from linucb_check.experiments.simulation.selectors import Belief, Selector
from linucb_check.model.learner import Learner
from linucb_check.trace.action_sets import parse_action_set
from linucb_check.trace.batch import ActionSet
from linucb_check.trace.numbers import shown
from linucb_check.trace.settings import Settings

STATE_FIELDS = ("V", "b", "W", "det", "logdet", "theta")


def play(
    learner: Learner,
    environment: Environment,
    selector: Selector,
    rounds: int,
    log: Collection[str] = (),
    conduct: Conduct | None = None,
) -> dict[str, Any]:
    """The round fields of the run, as `Trace` takes them. With no `conduct`, it is the textbook's."""
    *blocks, dim = np.shape(environment.theta_star)
    disjoint, conduct = bool(blocks), conduct or Conduct(Settings(), np.random.default_rng(0))
    columns: defaultdict[str, list[Any]] = defaultdict(lambda: [None] * rounds)
    logged_state = [name for name in STATE_FIELDS if name in log]
    for t in range(rounds):
        try:
            offer = environment.offer()
            if not disjoint and not isinstance(offer, np.ndarray) and isinstance(offer, Mapping | ActionSet):
                action_set = columns["action_set"][t] = parse_action_set(offer, dim)
                belief = Belief(learner.logged("theta", 0), learner.factor(), learner.radius)
                action = columns["action"][t] = _floats(selector(action_set, belief), "selector's action")
                if action.shape != (dim,):
                    raise InputError(f"the selector returned {shown(action)}, but must return {dim} numbers")
                if conduct.slate > 1 or conduct.unavailable:
                    raise InputError("slate and unavailable need a finite offer, not a compact set")
                lanes, actions, rewards = [0], [action], [_float(environment.reward(action, None))]
            else:
                offer = _floats(offer, "offer")
                _check_offer(offer.shape, blocks, dim)
                columns["actions" if offer.ndim == 2 else "context"][t] = offer
                scores = learner.scores(offer)
                played, available = conduct.choose(scores)
                columns["chosen"][t] = played[0] if len(played) == 1 else np.array(played)
                lanes, actions = (
                    played if disjoint else [0] * len(played),
                    [offer[k] if offer.ndim == 2 else offer for k in played],
                )
                if available is not None:
                    columns["available"][t] = available
                if "scores" in log:
                    columns["scores"][t] = scores
                rewards = list(map(_float, map(environment.reward, actions, played)))
        except InputError as error:
            raise InputError(f"round {t + 1}: {error}.") from None
        if "radius" in log:
            columns["radius"][t] = learner.radius
        if "beta" in log:
            columns["beta"][t] = learner.radius**2
        if not conduct.teach(learner, t, lanes, actions, rewards):
            rewards = [math.nan] * len(rewards)
        columns["reward"][t], lane = rewards[0] if len(rewards) == 1 else np.array(rewards), lanes[0]
        for name in logged_state:
            columns[name][t] = _det(learner.logged("logdet", lane)) if name == "det" else learner.logged(name, lane)
    return {name: _stacked(column) for name, column in columns.items()}


def _det(logdet: float) -> float:
    if abs(logdet) > 700:
        raise InputError(f"the determinant reaches e^{logdet:.0f}, which no float holds. Log logdet in place of det.")
    return math.exp(logdet)


def _floats(values: Any, name: str) -> FloatArray:
    try:
        return np.array(values, dtype=float)  # a copy, since the caller may reuse its array
    except (TypeError, ValueError):
        raise InputError(f"the {name} is {shown(values)}, but must be an array of numbers") from None


def _float(reward: Any) -> float:
    try:
        if math.isfinite(number := float(reward)):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"the reward is {shown(reward)}, but must be a finite number")


def _check_offer(shape: tuple[int, ...], blocks: list[int], dim: int) -> None:
    if blocks and shape not in ((dim,), (*blocks, dim)):
        raise InputError(f"the offer has shape {shape}, but theta_star needs ({dim},) or {(*blocks, dim)}")
    if not blocks and (shape[1:] != (dim,) or not shape[0]):
        raise InputError(f"the offer has shape {shape}, but theta_star needs (K, {dim}) with K ≥ 1")


def _stacked(column: list[Any]) -> Any:
    """One array, which `Trace` reads fastest, if the rounds are alike. A set that never changes is a setting."""
    first = column[0]
    if isinstance(first, ActionSet):
        return first if all(entry is first for entry in column) else column
    shapes = {entry is not None and getattr(entry, "shape", ()) for entry in column}
    return np.array(column) if len(shapes) == 1 else column
