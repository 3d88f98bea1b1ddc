"""Each statement that an audit decides, written once for every number type."""

from linucb_check.checks import hypotheses, implementation, lemmas
from linucb_check.checks.registry import REGISTERED, Check, Claim

_MODULES = (hypotheses, lemmas, implementation)  # importing them registers their checks
_GROUPS = ("hypothesis", "lemma", "implementation")

CHECKS: dict[str, Check] = {c.id: c for group in _GROUPS for c in REGISTERED.values() if c.group == group}
# Premises of lemmas that are not reported as checks of their own.
CONDITIONS: dict[str, Check] = {c.id: c for c in REGISTERED.values() if c.id not in CHECKS}

__all__ = ["CHECKS", "CONDITIONS", "Check", "Claim"]
