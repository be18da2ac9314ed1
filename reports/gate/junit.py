"""Results as JUnit XML, for a hunt, which is many runs of pytest."""

from xml.etree.ElementTree import Element, SubElement, tostring

from xconform.reports.gate.changes import Judgement, headline
from xconform.reports.gate.terminal import wrap
from xconform.reports.model.results import FAILURES, Results


def report(results: Results, found: Judgement, verdict: str) -> bytes:
    suite = Element("testsuite", name="xconform hunt")
    titles = {finding.id: headline(finding) for finding in results.findings}
    for case in results.cases:
        named = {"classname": case.requirement, "name": case.id, "time": str(case.seconds)}
        test = SubElement(suite, "testcase", named)
        if case.status in FAILURES and not case.known:
            title = "; ".join(dict.fromkeys(titles.get(x.finding, "") for x in case.findings))
            told = f"{wrap(case.message)}\n  repeat: {case.repeat}"
            SubElement(test, "failure", message=wrap(title)).text = told
        elif case.status != "pass":
            SubElement(test, "skipped", message=wrap(case.known or case.message))
    if found.reasons() and suite.find("*/failure") is None:
        gate = SubElement(suite, "testcase", classname="conformance", name="gate")
        SubElement(gate, "failure", message="red verdict").text = verdict
    for count, path in (("tests", "*"), ("failures", "*/failure"), ("skipped", "*/skipped")):
        suite.set(count, str(len(suite.findall(path))))
    xml: bytes = tostring(suite, "utf-8", xml_declaration=True)
    return xml
