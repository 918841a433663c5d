"""A flow that cannot take a case's options has nothing to prove in a bump."""

from msgspec.structs import replace
from support import record, result

from harness.results.assess import assess
from harness.results.record import Settings


def test_a_flow_that_can_take_no_case_does_not_hold_up_a_bump(project):
    project.pins('suites = ["suites"]\nflows = ["aten", "xnnpack"]', old=("10.0.0", "20.0.0"))
    project.suite('@case\ndef own():\n    return Example(Ops("add"), (1.0,), partitioners=[])')
    done = project.harness("bump", "executorch=20.1.0", "-n1", code=0)
    assert done.cell("own", "old", "aten")["unsuited"]
    assert "passed on both pins: 0 in aten, 1 in xnnpack" in done.record["verdict_details"]


def test_a_lack_of_evidence_still_holds_up_a_bump():
    skipped = result("skipped", "build", "skipped")
    unsuited, broken = replace(skipped, unsuited=True), result("failed", "export")

    def bump(*cases):
        """Each case is its result in `aten` and then in `portable`, on both pins."""
        results = [
            replace(each, pin=pin, case=f"s::{number}", flow=flow)
            for pin in "ab"
            for number, sides in enumerate(cases)
            for flow, each in zip(("aten", "portable"), sides, strict=True)
        ]
        return assess(record(*results, command="bump"))

    taken = (unsuited, result())
    assert bump(taken).exit_code == 0
    for other in (skipped, result()), (broken, result()), (unsuited, unsuited):
        assert "Could not tell: no cell passed in flow aten" in bump(taken, other).headline
    assert bump((unsuited, broken)).headline == "Could not tell: no cell passed in flow portable"
    assert bump((unsuited, unsuited)).exit_code == 3
    landing = bump((result(), result()), (unsuited, unsuited))
    assert landing.exit_code == 0
    assert "1 case suited none of the flows, and did not run" in landing.verdict_details


def test_decoders_that_neither_release_can_export_do_not_hold_up_a_default_bump():
    def bump(case, before, after, other="passed"):
        results = [
            each
            for pin, outcome in (("a", before), ("b", after))
            for each in (
                result(other, None if other == "passed" else "edge", pin=pin),
                result(outcome, "build", outcome, pin=pin, case=case, flow="own"),
            )
        ]
        return assess(record(*results, command="bump", settings=Settings(suites=["builtin:wide"])))

    for outcome in ("skipped", "failed"):
        landing = bump("llm::llama_float", outcome, outcome)
        assert landing.exit_code == 0
        assert "no evidence from own, where no cell passed on either pin" in landing.verdict_details
        assert bump("app::writer", outcome, outcome).exit_code == 3
        assert bump("llm::llama_float", outcome, outcome, other="failed").exit_code == 3
