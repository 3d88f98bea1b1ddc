"""The report as JUnit XML: a suite for the trace, and a case for each check."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from linucb_check.engine.findings import CheckResult, Verdict
from linucb_check.report.result import Result
from linucb_check.report.views.outputs import JUNIT_START
from linucb_check.report.views.wording import printable, provenance


def _outcome(report: Result, check: CheckResult) -> str | None:
    """A dashboard is red just when the exit code is not 0."""
    if check.id == "choice" and report.status == "inconclusive" and not report.reasons:
        return "error"
    if check.verdict == Verdict.PROVED:
        return None
    if check.id in (reason.id for reason in report.reasons):
        return "failure" if report.status == "fail" else "error"
    return "skipped"


def document(report: Result) -> str:
    name = printable(report.trace.name or "trace")
    outcomes = {id: _outcome(report, check) for id, check in report.checks.items()}
    counts = {"tests": str(len(outcomes))}
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        counts[attribute] = str(list(outcomes.values()).count(tag))
    suites = Element("testsuites", name="linucb-check")
    suite = SubElement(suites, "testsuite", {"name": name, **counts})
    properties = SubElement(suite, "properties")
    for key, value in {"status": report.status, "rounds": str(report.rounds), **provenance(report)}.items():
        SubElement(properties, "property", name=key, value=value)
    for id, check in report.checks.items():
        case = SubElement(suite, "testcase", classname=f"{name}.{check.group}", name=id)
        if outcome := outcomes[id]:
            message = report.summary if outcome == "error" and not report.reasons else check.message
            result = SubElement(case, outcome, type=check.verdict.value, message=printable(message))
            if check.first_round:
                result.text = printable(f"{check.statement}\n{report.failure_text([check])}")
    SubElement(suite, "system-out").text = printable(report.summary)
    indent(suites)
    return f"{JUNIT_START}{tostring(suites, 'unicode')}\n"
