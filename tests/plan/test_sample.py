"""The part of the sweep that a bump runs in the flows that it adds, and the verdict on them."""

import pytest
from msgspec.structs import replace
from support import record, result

from harness.errors import InputError
from harness.pins.file import load_project
from harness.plan import shares
from harness.plan.cells import ListedPin, plan
from harness.plan.options import Options
from harness.plan.sample import SweepPart, plainest_cases
from harness.plan.selection import select
from harness.plan.suites import with_bump_suites
from harness.probe.flows.registry import built_in_flows
from harness.results.assess import assess
from harness.results.record import PinRecord, Settings

DEVICES = {"tosa", "tosa-int8", "ethos-u", "cortex-m", "vulkan", "coreml"}
SAMPLED = DEVICES | set(shares.ADDED)
OPERATORS = {
    "sweep::attention": ["add", "bmm", "softmax"],
    "sweep::add[int32]": ["add"],
    "sweep::add": ["add"],
    "sweep::conv[channels_last]": ["conv"],
    "sweep::conv": ["conv"],
    "sweep::conv[relu_after]": ["conv", "relu"],
}


def selection(project, top, **options):
    loaded = with_bump_suites(load_project(project.pins(top, old=("10.0.0", "20.0.0"))))
    return select(loaded, Options(**options)).with_samples()


@pytest.mark.parametrize(
    ("top", "options", "sampled"),
    [
        ("", {}, SAMPLED),
        ('suites = ["suites"]\nbump.suites = ["builtin:wide"]', {}, SAMPLED),
        ('suites = ["suites"]', {}, set()),
        ('flows = ["portable"]', {}, set()),
        ("", {"flows": ("tosa",)}, set()),
    ],
)
def test_only_a_bump_that_chooses_no_flows_has_samples(project, top, options, sampled):
    found = selection(project, top, **options)
    assert set(found.added_flows) == sampled
    assert "executorch[ethos-u]" not in found.packages


def test_a_default_bump_has_the_suites_that_reach_beyond_the_sweep(project):
    assert {"sweep", "llm", "imports"} <= {suite.name for suite in selection(project, "").suites}


@pytest.mark.parametrize(
    ("top", "options", "optional"),
    [
        ('flows = ["aten"]', {}, set()),
        ('flows = ["aten"]\nsuites = ["builtin:llm"]\nbump.suites = ["builtin:wide"]', {}, {"llm"}),
        ('flows = ["aten"]', {"suites": ("builtin:wide",)}, {"llm", "imports"}),
        ('flows = ["aten", "portable"]', {}, {"llm", "imports"}),
    ],
)
def test_a_project_of_torch_alone_gets_no_suite_of_executorch(project, top, options, optional):
    names = {suite.name for suite in selection(project, top, **options).suites}
    assert "sweep" in names
    assert names & {"llm", "imports"} == optional


def test_a_projects_own_suite_or_tests_keep_the_names_llm_and_imports(project):
    own = project.write("suites/llm.py", "")
    tests = 'tests.imports = { repo = "executorch", paths = ["test"] }'
    for top in ('suites = ["suites"]', 'suites = ["builtin:wide", "suites"]'):
        found = selection(project, f'{top}\nbump.suites = ["builtin:wide"]\n{tests}').suites
        paths = [suite.path for suite in found if suite.name in ("llm", "imports")]
        assert paths == [own, project.folder / "pins.toml"]
    with pytest.raises(InputError, match="same ids"):
        selection(project, 'suites = ["suites", "builtin:llm"]\nbump.suites = ["builtin:wide"]')


def test_an_operator_gets_its_plainest_case():
    assert plainest_cases(OPERATORS, "tosa") == {
        "add": "sweep::add",
        "bmm": "sweep::attention",
        "softmax": "sweep::attention",
        "conv": "sweep::conv",
        "relu": "sweep::conv[relu_after]",
    }
    assert plainest_cases(OPERATORS, "cortex-m")["conv"] == "sweep::conv[channels_last]"


def test_an_added_flow_runs_every_case_of_its_operators_and_a_chosen_one_stays_whole(project):
    part = SweepPart(operators=frozenset({"add", "relu"}))
    found = selection(project, "").adding("xnnpack-int8", part).adding("xnnpack", part)
    assert set(found.added_flows) == SAMPLED
    assert found.added_flows["xnnpack-int8"] == part
    left_out = set(OPERATORS) - part.named_cases(OPERATORS, OPERATORS, found.flow("tosa"))
    assert left_out == {"sweep::conv", "sweep::conv[channels_last]"}


def test_an_added_flow_runs_its_part_of_the_sweep_and_the_cases_that_name_it(project):
    found = selection(project, 'suites = ["suites"]\nbump.suites = ["builtin:sweep"]')
    own, sweep = found.suites
    cases = {own: ["cases::plain", "cases::named"], sweep: list(OPERATORS)}
    pin = ListedPin("old", PinRecord(), cases=cases, flows={"cases::named": ["vulkan"]})
    added = dict.fromkeys(SAMPLED, ()) | {"tosa": {"sweep::add", "sweep::conv"}}
    cells = plan([pin], "old", found.suites, found.flows, "not conv", added)
    ran = {(cell.id.case, cell.id.flow) for cell in cells if cell.id.flow in DEVICES}
    assert ran == {("sweep::add", "tosa"), ("cases::named", "vulkan")}


@pytest.mark.parametrize(
    ("before", "after", "added", "code"),
    [
        ("skipped", "skipped", ["tosa"], 0),
        ("failed", "failed", ["tosa"], 0),
        ("skipped", "skipped", [], 3),
        ("failed", "skipped", ["tosa"], 3),
        ("error", "error", ["tosa"], 3),
        ("passed", "skipped", ["tosa"], 1),
    ],
)
def test_an_added_flow_that_neither_pin_can_have_blocks_nothing(before, after, added, code):
    def cell(outcome, pin):
        return result(outcome, "edge" if outcome == "failed" else None, pin=pin, flow="tosa")

    made = record(result(), result(pin="b"), cell(before, "a"), cell(after, "b"), command="bump")
    judged = assess(replace(made, settings=Settings(added_flows=added)))
    assert judged.exit_code == code
    assert code or any("no evidence from tosa" in line for line in judged.verdict_details)


@pytest.mark.parametrize(
    ("case", "flow", "outcome", "others", "code"),
    [
        ("llm::llama_float", "own", "skipped", True, 0),  # As before executorch 1.0.
        ("llm::llama_float", "own", "failed", True, 0),
        ("entry_points::captured", "own", "skipped", True, 0),
        ("imports::executorch.op_add", "imports", "skipped", True, 0),  # As with `-k add`.
        ("mine::model", "own", "failed", True, 3),
        ("llm::llama_float", "own", "failed", False, 3),
        ("imports::executorch.broken", "imports", "failed", False, 3),
    ],
)
def test_a_flow_that_came_with_a_built_in_suite_needs_no_pass(case, flow, outcome, others, code):
    stage = "run" if outcome == "failed" else None
    cells = [result(outcome, stage, pin=pin, case=case, flow=flow) for pin in "ab"]
    made = record(*cells, *[result(), result(pin="b")] * others, command="bump")
    judged = assess(replace(made, settings=Settings(suites=["builtin:wide"])))
    assert judged.exit_code == code
    assert code or any(f"no evidence from {flow}" in line for line in judged.verdict_details)


@pytest.mark.parametrize(("flow", "count"), [("tosa-int8", 2), ("xnnpack-int8", 4)])
def test_a_flow_without_dynamic_sizes_gets_no_case_that_has_them(flow, count):
    labels = ["", "[alpha:3]", "[dynamic_batch]", "[alpha:3-rows_by_item]"]
    operators = {f"sweep::add{label}": ["add"] for label in labels}
    part = SweepPart(operators=frozenset({"add"}))
    found = part.named_cases(operators, operators, built_in_flows()[flow])
    assert found == set(list(operators)[:count])
