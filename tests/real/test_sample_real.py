"""The sample of the sweep that a default bump runs in the device flows."""

import pytest

from harness.cli.shared import open_session
from harness.engine.prepare import prepare
from harness.engine.samples import added_cases
from harness.plan import shares

pytestmark = pytest.mark.real

PINS = '[pins.stable]\ntorch = "2.15.0"\nexecutorch = "1.6.0"\n'


def test_each_backend_gets_the_plain_cases_of_its_own_operators(real_project):
    pins_file = real_project.write("pins.toml", PINS)
    suites = ("builtin:sweep", "builtin:programs")
    with open_session(pins_file, for_bump=True, suites=suites) as session:
        (pin,) = prepare(session, list(session.project.pins.values()), {})
        added, operators = added_cases(session.with_samples(), [pin]), pin.operators()
    assert not session.notes
    # As it is exported, and as it is in an edge graph.
    assert {"aten.linear.default", "aten.permute_copy.default"} <= {*operators["sweep::linear"]}
    devices = added.keys() - shares.ADDED.keys()
    assert {flow for flow in devices if "sweep::add" in added[flow]} == devices - {"cortex-m"}
    assert "sweep::conv2d[channels_last]" in added["cortex-m"]
    assert "sweep::acos" in added["tosa"] - added["vulkan"]
    assert all(20 < len(cases) < len(operators) / 10 for cases in added.values())
    # A pattern that a renamed row or label no longer matches would lose its cases without a word.
    cases = [case for own in pin.cases.values() for case in own]
    for flow, parts in (shares.ADDED | shares.SPARED).items():
        assert [part for part in parts if not any(part.has(case, flow) for case in cases)] == []
    own = pin.record.flow_packages["tosa"]
    assert own["numpy"] != pin.record.packages["numpy"] and "tosa-tools" not in pin.record.packages


@pytest.mark.slow
def test_a_default_bump_lands_on_a_release_without_arms_extra(real_project):
    real_project.write("pins.toml", '[pins.old]\ntorch = "2.7.0"\nexecutorch = "0.6.0"\n')
    only = ("--suite=builtin:sweep", "-k", "sweep::add", "-n1")
    done = real_project.harness("bump", "torch=2.7.0", *only, code=0)
    assert "has no extra 'ethos-u'" in done.cell("add", "candidate", "tosa")["message"]
    assert any("no evidence from tosa" in line for line in done.record["verdict_details"])
