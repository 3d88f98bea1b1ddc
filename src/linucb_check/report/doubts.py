"""What a failed report says of an input that has a second reading."""

from linucb_check.engine.findings import Findings, Verdict
from linucb_check.trace import Run


def doubts(trace: Run, findings: Findings) -> list[str]:
    """The guesses in reading the trace that came early enough to have made the learner look wrong."""
    checks = (check for check in findings.checks.values() if check.group == "implementation")
    first = min((check.first_round or 1 for check in checks if check.verdict == Verdict.VIOLATED), default=0)
    return [doubt for doubt, round in trace.doubts.items() if round <= first]
