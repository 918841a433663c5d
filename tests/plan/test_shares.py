"""Which generated cases a default bump runs in each flow."""

from types import SimpleNamespace

import pytest
from support import result

from harness.engine.samples import thinned_cases
from harness.plan import hints, shares
from harness.plan.cells import ListedPin, plan
from harness.plan.options import Options
from harness.plan.suites import BUILTIN, Suite
from harness.probe.flows.registry import built_in_flows
from harness.results.record import OverlayRecord, PinRecord


@pytest.mark.parametrize(
    ("case", "spared"),
    [
        ("sweep::add", set()),
        ("sweep::add[alpha:3-int32]", {"aten"}),
        ("sweep::add[permute_before]", {"aten"}),
        ("sweep::add[alpha:3-relu_after]", {"aten", "portable"}),
        ("sweep::add[between_convs-constant]", {"aten", "portable"}),
        ("programs::images[3]", {"aten"}),
        ("programs::images[0]", set()),
    ],
)
def test_a_case_is_spared_the_flows_that_its_labels_are_not_for(case, spared):
    cases = [case, "sweep::add[alpha:3-constant]"]
    assert {flow for flow in shares.SPARED if case in shares.spared(cases, flow)} == spared


def test_a_portable_kernel_keeps_one_case_of_each_value():
    cases = [f"sweep::maximum[other_row-{label}]" for label in ("conv_before", "between_convs")]
    assert shares.spared([*cases, "sweep::minimum[other_row]"], "portable") == {cases[1]}


def test_a_share_is_of_a_built_in_flow_and_new_cases_do_not_change_it():
    assert shares.ADDED.keys() <= built_in_flows().keys()
    cases = [f"programs::dense[{n}]" for n in range(400)]
    fewer, more = (shares.added(cases[:count], "portable-naive") for count in (200, 400))
    assert fewer == more & set(cases[:200])
    assert 10 < len(more) < 60


@pytest.mark.parametrize(
    ("release", "options", "left_out"),
    [
        ("98.0.0", {}, set()),
        ("99.0.0", {}, {"sweep::add[relu_after]"}),
        ("99.0.0", {"select": "relu"}, set()),
    ],
)
def test_no_case_is_spared_if_it_was_chosen_is_a_users_or_fails_in_xnnpack(
    tmp_path, monkeypatch, release, options, left_out
):
    (tmp_path / "99.0.0.txt").write_text("xnnpack sweep::mul[relu_after]\n")
    monkeypatch.setattr(hints, "FOLDER", tmp_path)
    hints._failing_on.cache_clear()
    cases = {
        Suite(BUILTIN / "sweep.py", BUILTIN): ["sweep::add[relu_after]", "sweep::mul[relu_after]"],
        Suite(tmp_path / "programs.py", tmp_path): ["programs::images[3]"],
    }
    pin = ListedPin("old", PinRecord(loaded={"executorch": release}), cases=cases)
    kept = thinned_cases(SimpleNamespace(options=Options(**options), samples=True), [pin])
    every = {case for own in cases.values() for case in own}
    assert every - kept.get("aten", every) == left_out


@pytest.mark.parametrize(
    ("baseline", "left_out"),
    [
        (PinRecord(loaded={"executorch": "99.0.0+cpu"}), {"sweep::mul[int8]"}),
        (PinRecord(loaded={"executorch": "99.0.1"}), set()),
        (PinRecord(loaded={"executorch": "99.0.0.dev1"}), set()),
        (PinRecord(loaded={"executorch": "99.0.0"}, wheel_hashes={"executorch": "ab"}), set()),
        (
            PinRecord(
                loaded={"executorch": "99.0.0"},
                overlays={"executorch": OverlayRecord(binaries="99.0.0")},
            ),
            set(),
        ),
    ],
)
def test_the_repeats_of_a_cause_are_left_out_only_where_the_baseline_is_the_listed_release(
    tmp_path, monkeypatch, baseline, left_out
):
    lines = ["portable sweep::mul[bool]", "portable sweep::mul[int8] repeat", "xnnpack sweep::sub"]
    (tmp_path / "99.0.0.txt").write_text("\n".join(lines))
    monkeypatch.setattr(hints, "FOLDER", tmp_path)
    hints._failing_on.cache_clear()
    every = {"sweep::mul[bool]", "sweep::mul[int8]"}
    pin = ListedPin("old", baseline, cases={Suite(BUILTIN / "sweep.py", BUILTIN): sorted(every)})
    session = SimpleNamespace(options=Options(), samples=True, notes=[])
    kept = thinned_cases(session, [pin])
    assert every - kept["portable"] == left_out
    assert [note[:18] for note in session.notes] == ["1 cell did not run"] * len(left_out)
    assert kept["aten"] == kept["xnnpack"] == every


def test_a_suite_that_no_pin_can_import_keeps_its_cell(tmp_path):
    suite, broken = Suite(tmp_path / "mine.py", tmp_path), result("failed", case="mine::<import>")
    pin = ListedPin("a", PinRecord(loaded={"executorch": "1.6.0"}), unlisted={suite: broken})
    thinned = thinned_cases(SimpleNamespace(options=Options(), samples=True), [pin])
    cells = plan([pin], "a", [suite], ["aten", "xnnpack"], None, thinned)
    assert thinned and [cell.id.case for cell in cells] == ["mine::<import>"]
