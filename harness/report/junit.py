"""JUnit XML. A CI server that reads it is red exactly where the command's exit code is not 0."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.report.sections import quantised_cells
from harness.report.summary import Card, Summary
from harness.report.terminal import plain_summary
from harness.report.text import attempts, clipped, first_line, printable
from harness.results.causes import blocks, status
from harness.results.culprits import as_regressed, cause_signature
from harness.results.record import Outcome, Record, Result, Status
from harness.results.wording import lowered_sentence

# libxml2 refuses a text node of 10 MB.
_LONGEST_TEXT = 2**20
_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(record: Record) -> bytes:
    root = Element("testsuites", name=f"harness {record.command}", time=f"{record.seconds:.3f}")
    _conclusion(_suite(root, record, "harness", {"run": record.id}), record)
    summary = Summary(record)
    versions = {pin.name: pin.versions for pin in summary.pins}
    quantised = {result.id for result in quantised_cells(record)}
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in record.results:
        groups[result.pin, result.suite].append(result)
    for (name, suite_name), results in groups.items():
        suite = _suite(root, record, f"{name}.{suite_name}", {"pin": name, **versions[name]})
        for result in results:
            case = _cell(suite, record, result, summary.card_of.get(result.id))
            if result.id in quantised:
                _add(case, "system-out", f"snr_db: {result.metrics['snr_db']:.1f}")
    for suite in root:
        suite.set("time", f"{sum(float(case.get('time', 0)) for case in suite):.3f}")
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    del root.attrib["skipped"]  # Jenkins's xUnit schema has none here.
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = clipped(printable(text), _LONGEST_TEXT) or None
    return element


def _suite(root: Element, record: Record, name: str, properties: dict[str, str]) -> Element:
    suite = _add(root, "testsuite", name=name)
    if record.started:
        suite.set("timestamp", printable(record.started[:19]))  # UTC; the format has no zone.
    listed = _add(suite, "properties")
    for key, value in properties.items():
        _add(listed, "property", name=key, value=value)
    return suite


def _conclusion(suite: Element, record: Record) -> None:
    """Add the verdict as a test, since a stale entry can fail a run whose cells are green."""
    case = _add(suite, "testcase", classname="harness", name="verdict", time="0.000")
    if record.exit_code == 0:
        _add(case, "system-out", plain_summary(record))
    else:
        tag = "failure" if record.exit_code == 1 else "error"
        _add(case, tag, plain_summary(record), message=record.headline, type="verdict")


def _cell(suite: Element, record: Record, result: Result, card: Card | None) -> Element:
    case = _add(
        suite,
        "testcase",
        classname=suite.attrib["name"],
        name=f"{result.id.name or result.case} ({result.flow})",
        time=f"{0 if result.cached else sum(a.seconds for a in result.attempts):.3f}",
    )
    meaning = status(record, result)
    signature = cause_signature(result)
    told = first_line(as_regressed(result).message or result.regression)
    message = f"{meaning or result.outcome}: {signature}: {told}"
    red = meaning is Status.ERROR or blocks(record, meaning)
    # Thousands of cells may share a failure that is no news, so only its example is given in full.
    brief = result.failing and not red and not (card and card.example is result)
    details = [] if brief else _details(result, card)
    text = "\n".join(filter(None, [*details, result.snapshot_diff]))
    if red:
        tag = "error" if meaning is Status.ERROR else "failure"
        _add(case, tag, text, message=message, type=signature)
    elif result.snapshot_diff:
        _add(case, "failure", text, message="changed snapshot", type="snapshot")
    elif result.outcome is Outcome.LOWERED and not meaning:
        _add(case, "skipped", message=f"lowered: {lowered_sentence(result)}", type="lowered")
    elif meaning or result.outcome is not Outcome.PASSED:
        # JUnit has no expected failure; pytest writes one as a skip too.
        reason = result.waived or result.known
        _add(case, "skipped", text, message=message + (f" ({reason})" if reason else ""))
    for tag, output in (("system-out", result.stdout), ("system-err", result.stderr)):
        if output and not brief:
            _add(case, tag, output)
    return case


def _details(result: Result, card: Card | None) -> list[str | None]:
    culprit = result.culprit and f"first wrong at {result.culprit}"
    details = [result.traceback or result.message, result.regression, culprit, attempts(result)]
    if card:
        details.append(card.cause.blame and f"blame: {card.cause.blame}")
        details += [f"$ {command}" for command in card.commands]
    return details
