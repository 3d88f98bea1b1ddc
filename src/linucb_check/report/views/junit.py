"""JUnit XML: one suite, with a case for each check of a report or each run of a sweep."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from linucb_check.engine.findings import CheckResult, Verdict
from linucb_check.report.outcome import Outcome
from linucb_check.report.result import Result
from linucb_check.report.views.outputs import JUNIT_START
from linucb_check.report.views.wording import provenance
from linucb_check.system.terminal import printable

Mark = Literal["failure", "error", "skipped"]


class Case(NamedTuple):
    classname: str
    name: str
    mark: Mark | None  # None: it passed
    type: str = ""
    message: str = ""
    details: str | None = None

    @staticmethod
    def of_run(run: Outcome, is_red: bool) -> "Case":
        red: Mark = "failure" if run.status == "fail" else "error"
        mark: Mark | None = red if is_red else None if run.status == "pass" else "skipped"
        details = [f"{id} is violated from round {round}" for id, round in run.violated.items()]
        details += [f"Likely cause: {cause}" for cause in run.causes]
        details += [f"To see that round: {run.explain}"] if run.explain else []
        return Case("runs", run.name, mark, run.status, run.message, "\n".join(details))


def suite(name: str, cases: Sequence[Case], properties: Mapping[str, str], summary: str) -> str:
    counts = {"tests": str(len(cases))}
    for attribute, mark in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        counts[attribute] = str(sum(case.mark == mark for case in cases))
    suites = Element("testsuites", name="linucb-check")
    one = SubElement(suites, "testsuite", {"name": printable(name), **counts})
    listed = SubElement(one, "properties")
    for key, value in properties.items():
        SubElement(listed, "property", name=key, value=printable(value))
    for case in cases:
        element = SubElement(one, "testcase", classname=printable(case.classname), name=printable(case.name))
        if case.mark:
            result = SubElement(element, case.mark, type=case.type, message=printable(case.message))
            result.text = case.details and printable(case.details)
    SubElement(one, "system-out").text = printable(summary)
    indent(suites)
    return f"{JUNIT_START}{tostring(suites, 'unicode')}\n"


def _mark(report: Result, check: CheckResult) -> Mark | None:
    """A dashboard is red just when the exit code is not 0."""
    if check.id == "choice" and report.status == "inconclusive" and not report.reasons:
        return "error"
    if check.verdict == Verdict.PROVED:
        return None
    if check.id in (reason.id for reason in report.reasons):
        return "failure" if report.status == "fail" else "error"
    return "skipped"


def document(report: Result) -> str:
    name, cases = report.trace.name or "trace", []
    for id, check in report.checks.items():
        mark = _mark(report, check)
        message = report.summary if mark == "error" and not report.reasons else check.message
        details = f"{check.statement}\n{report.failure_text([check])}" if check.first_round else None
        cases.append(Case(f"{name}.{check.group}", id, mark, check.verdict.value, message, details))
    properties = {"status": report.status, "rounds": str(report.rounds), **provenance(report)}
    return suite(name, cases, properties, report.summary)
