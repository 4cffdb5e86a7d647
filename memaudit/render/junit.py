"""A report as JUnit XML: a suite for each result. What is found fails; what is unproven errs."""

from collections import defaultdict
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from memaudit.history.timeline import time_of
from memaudit.render.report import Host, Report
from memaudit.render.words import format_time
from memaudit.result import Result
from memaudit.text import counted, printable


def render_junit(report: Report) -> str:
    root = Element("testsuites", name="memaudit")
    root.extend(_suite(host, result) for host in report.hosts for result in host.results)
    _add_totals(root)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def _suite(host: Host, result: Result) -> Element:
    suite = Element(
        "testsuite",
        name=printable(f"{host.name}: {result.coverage.scope}"),
        hostname=printable(host.name),
        timestamp=f"{time_of(result):%Y-%m-%dT%H:%M:%S}",
        time=f"{result.seconds:.3f}",
    )
    classname = printable(f"memaudit.{host.name}")
    coverage = SubElement(suite, "testcase", classname=classname, name="coverage")
    doubts = list(result.doubts)
    if host.stale:
        doubts.append(f"stale: the last scan was at {format_time(time_of(host.latest))}")
    if doubts or result.verdict == "inconclusive":
        SubElement(coverage, "error", type="inconclusive", message=printable("; ".join(doubts)))
    held = defaultdict(list)
    for owner in result.owners:
        held[owner.needle].append(printable(f"{owner.count:,} in {owner.label}"))
    for needle in result.needles:
        case = SubElement(suite, "testcase", classname=classname, name=printable(needle.name))
        if needle.found:
            message = counted(needle.traces, "trace")
            failure = SubElement(case, "failure", type="found", message=message)
            failure.text = "\n".join(held[needle.name])
    _add_totals(suite)
    return suite


def _add_totals(element: Element) -> None:
    for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
