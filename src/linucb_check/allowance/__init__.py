"""How far sound code may stray from the true values. docs/tolerances.md states the rule, and gives its reasons.

These numbers define what an implementation check claims, so they need no rounding bounds of their own. They depend on
the trace alone, and so are the same in every arithmetic.
"""
