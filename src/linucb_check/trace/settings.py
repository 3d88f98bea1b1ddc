"""The settings of a run, validated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from typing import Any, Literal

import numpy as np

from linucb_check.errors import InputError
from linucb_check.trace import limits
from linucb_check.trace.action_sets import action_set_to_json
from linucb_check.trace.batch import ActionSet, Numbers
from linucb_check.trace.numbers import as_numbers, exact, finite, shown, to_json, unwrapped


@dataclass(frozen=True, eq=False)
class Settings:
    lam: Fraction
    delta: Fraction | None = None
    m2: Fraction | None = None
    sigma: Fraction = Fraction(1)
    L: Fraction | None = None
    theta_star: Numbers | None = None  # (blocks, d with the intercept): one row when shared, K when disjoint
    alpha: Fraction | None = None
    radius_rule: Literal["theorem", "fixed", "logged"] | None = None  # None: policy "any" with no way to get β
    model: Literal["shared", "disjoint"] = "shared"
    arms: int | None = None  # always set when disjoint
    policy: Literal["linucb", "any"] = "linucb"
    dtype: Literal["float64", "float32", "exact"] = "float64"
    intercept: Literal["none", "first", "last"] = "none"
    printed_digits: int | None = None  # the log was printed with this many digits (%.6f or %.6g: 6)

    @property
    def has_arms(self) -> bool:
        """Whether an index names an arm with a model of its own, and not just a place in the round's offer."""
        return self.arms is not None

    @property
    def lanes(self) -> int:
        """How many d×d models there are: one when shared, or one for each arm."""
        return self.arms or 1

    def to_dict(self) -> dict[str, Any]:
        """The settings that have a value, exactly and ready for JSON. `Trace` takes them back as keywords."""
        values = {name: value for name, value in vars(self).items() if value is not None}
        if self.theta_star is not None and self.model == "shared":
            values["theta_star"] = self.theta_star[0]
        return settings_to_json(values)


CHOICES = {
    "radius_rule": ("theorem", "fixed", "logged"),
    "model": ("shared", "disjoint"),
    "policy": ("linucb", "any"),
    "dtype": ("float64", "float32", "exact"),
    "intercept": ("none", "first", "last"),
}
# These describe the offer, which reaches the engine in the batches and not in `Settings`.
OFFER_SETTINGS = ("actions", "action_set", "arm_labels")
SETTING_NAMES = (*Settings.__dataclass_fields__, *OFFER_SETTINGS)
_OTHER_NAMES = {  # as papers and libraries have them, in lower case
    "lam": "lambda lambda_ l2_lambda λ l2 reg ridge",
    "alpha": "beta radius",
    "sigma": "r noise",
    "arms": "k n_arms",
    "L": "l",
    "m2": "s",
    "theta_star": "true_theta theta_true",
    "theta": "theta_hat",
    "chosen": "arm",
    "actions": "x features",
    "scores": "ucb ucbs",
    "V": "a",
    "W": "a_inv ainv v_inv vinv",
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def refuse_unknown(names: Iterable[str], known: Sequence[str] = SETTING_NAMES) -> None:
    for name in names:
        if name not in known:
            folded = str(name)[:100].lower()
            near = [ours for ours in known if folded in _OTHER_NAMES.get(ours, "").split()]
            near = near or get_close_matches(folded, known, 1, 0.65)
            remedy = f"Did you mean {near[0]}?" if near else f"The names are {', '.join(known)}."
            raise InputError(f"unknown setting {shown(name)}. {remedy}")


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """Each setting in its exact type, checked on its own. None means not given."""
    refuse_unknown(given)
    parsed = {}
    for name, value in given.items():
        if value is not None:
            try:
                parsed[name] = _parse(name, value)
            except InputError as error:
                raise InputError(f"setting {name}: {error}. Correct it, or pass {flag(name)}.") from None
    return parsed


def _parse(name: str, value: Any) -> Any:
    if name == "action_set":
        return value  # it needs the dimension
    if name in CHOICES:
        if name == "dtype" and (isinstance(value, np.dtype) or value is np.float32 or value is np.float64):
            value = np.dtype(value).name
        if not isinstance(value, str) or value.strip().lower() not in CHOICES[name]:
            raise InputError(f"{shown(value)} is not one of {', '.join(CHOICES[name])}")
        return value.strip().lower()
    if name == "arm_labels":
        labels = unwrapped(value)
        if not isinstance(labels, list | tuple | np.ndarray) or not getattr(labels, "ndim", 1):
            raise InputError(f"{shown(value)} is not a list")
        if not 0 < len(labels) == len(set(map(str, labels))):
            raise InputError("it must name each arm once")
        return [str(label).encode(errors="backslashreplace").decode() for label in labels]
    if name in ("theta_star", "actions"):
        array = as_numbers(value)
        if not finite(array).all():
            raise InputError("it holds NaN or infinity")
        if name == "actions" and (array.ndim != 2 or not array.size):
            raise InputError("it must be a list of actions, each a list of numbers")
        return array.copy()
    if isinstance(value, bool):
        raise InputError(f"{value} is not a number")
    number = exact(value)
    if name in ("arms", "printed_digits"):
        most = limits.ACTIONS if name == "arms" else 17
        if number.denominator != 1 or not 1 <= number <= most:
            raise InputError(f"{shown(value)} is not a whole number from 1 to the limit of {most:,}")
        return int(number)
    if name == "delta" and not 0 < number < 1:
        raise InputError(f"{shown(value)} is not strictly between 0 and 1")
    if number < 0 or (name == "lam" and number == 0):
        raise InputError(f"it is {shown(value)}, and must be {'above' if name == 'lam' else 'at least'} 0")
    return number


def settings_to_json(parsed: Mapping[str, Any]) -> dict[str, Any]:
    def encoded(value: Any) -> Any:
        if isinstance(value, ActionSet):
            return action_set_to_json(value)
        return to_json(value) if isinstance(value, Fraction | np.ndarray) else value

    return {name: encoded(value) for name, value in parsed.items()}


def complete_settings(parsed: Mapping[str, Any], features: int) -> Settings:
    """Fill in the defaults, and check the settings against one another and the number of features."""
    values = {name: value for name, value in parsed.items() if name not in OFFER_SETTINGS}
    if "lam" not in values:
        raise InputError("the setting lam, the regulariser λ in V_0 = λI, is missing. Give it, as --lam 1 or lam=1.")
    if "delta" in values and "m2" not in values:
        raise InputError("delta claims the theorem, which needs m2, the bound on ‖θ*‖. Give it, as --m2 1 or m2=1.")
    values["radius_rule"] = _radius_rule(values)
    if values.get("model") != "disjoint":
        values.pop("arms", None)
    elif "arms" not in values:
        raise InputError("the disjoint model needs arms, the number of arms. Give it, as --arms 10 or arms=10.")
    if "theta_star" in values:
        values["theta_star"] = _blocks(values, features)
    return Settings(**values)


def _radius_rule(values: Mapping[str, Any]) -> str | None:
    rule = values.get("radius_rule", "fixed" if "alpha" in values else "theorem")
    if rule == "fixed" and "alpha" not in values:
        raise InputError("radius_rule fixed needs alpha, the constant √β. Give it, as --alpha 1 or alpha=1.")
    if rule == "theorem" and "delta" not in values:
        if values.get("policy") == "any":
            return None
        raise InputError(
            "there is no way to get β_t. Give alpha (--alpha, a constant √β), or delta and m2 (--delta, --m2) for "
            "the theorem's radius, or --radius-rule logged if each round has its radius."
        )
    return rule


def _blocks(values: Mapping[str, Any], features: int) -> Numbers:
    theta, blocks = values["theta_star"], values.get("arms", 1)
    intercept = values.get("intercept", "none") != "none"
    width = features + intercept
    allowed = [(blocks, width), (blocks * width,), (blocks * width, 1), (blocks, width, 1)]
    if np.atleast_1d(theta).shape not in allowed:
        rows = f"{blocks} rows, one for each arm, of " * ("arms" in values)
        raise InputError(
            f"setting theta_star has shape {theta.shape}, but needs {rows}{width} numbers: "
            f"one for each feature{' and one for the intercept' * intercept}. "
            "Correct it or, if each action is a column, transpose the actions."
        )
    return theta.reshape(blocks, width)
