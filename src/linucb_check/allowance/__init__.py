"""How far sound code may stray from the true values. docs/checks.md states the rule, and proofs/allowance.md derives it.

These numbers define what an implementation check claims, so they need no rounding bounds of their own. They depend on
the trace alone, and so are the same in every arithmetic.
"""
