"""Each statement that an audit decides, written once for every number type."""

from collections.abc import Iterable

from linucb_check.checks import choice, hypotheses, lemmas, logged_values
from linucb_check.checks.registry import REGISTERED, Check, Checks, Claim
from linucb_check.errors import InputError

_MODULES = (hypotheses, lemmas, choice, logged_values)  # importing them registers their checks

__all__ = ["Check", "Checks", "Claim", "check_ids", "registered"]


def registered() -> Checks:
    return Checks(REGISTERED.values())


def check_ids(checks: str | Iterable[str], option: str = "checks") -> list[str]:
    """The checks that a caller names, in a list or with commas between them."""
    ids = list(dict.fromkeys(checks.replace(",", " ").split() if isinstance(checks, str) else checks))
    if not ids:
        raise InputError(f"{option} is empty, so nothing could fail. Name a check, or leave `{option}` out.")
    known = registered().reported
    if unknown := [id for id in ids if id not in known]:
        raise InputError(f"there is no check {unknown[0]!r}. The checks are {', '.join(known)}.")
    return ids
