"""A script makes the case's own lowering options, and passes each of them on."""

import ast
import sys

import pytest

from harness.diagnose.repro.script import (
    Unscriptable,
    WatchedAttempt,
    from_source,
    own_options,
    write_script,
)
from harness.probe.authoring import cases, suites
from harness.probe.protocol import RunCase, Traits
from harness.probe.repro.source import quote
from harness.results.record import Outcome, Result

SUITE = """
from fractions import Fraction
from harness import Example, case

def heavy():
    return "model"

@case
def direct():
    model = heavy()
    mine = []
    mine.append(Fraction(1, 2))
    return Example(
        model, (1,), compile_config="compile", backend_config="backend", passes=["pass"],
        partitioners=["partitioner"], quantizer=mine, calls=[("upper", ())],
        constant_methods={"size": 6},
    )

@case
def indirect():
    given = dict(compile_config=1, backend_config=2, passes=[3], partitioners=[4], quantizer=5)
    return Example(heavy(), (1,), calls=[("upper", ())], constant_methods={"size": 6}, **given)
"""
LOWERING = [name for name in cases.OPTIONS if name != "calls"]


@pytest.fixture
def seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    path = tmp_path / "own.py"
    path.write_text(SUITE)
    suites.load(str(path), str(tmp_path))

    def make(case="direct", flow="xnnpack", options=cases.OPTIONS, **traits):
        source = quote(RunCase(str(path), str(tmp_path), 0, case, flow))
        result = Result(pin="p", case=case, flow=flow, outcome=Outcome.FAILED, stage="compare")
        return WatchedAttempt(result, Traits(options=list(options), **traits), source)

    return make


def made_by(imports, code):
    names = {}
    exec("\n".join([*imports, code.replace("torch.manual_seed(0)", "")]), names)
    return names


@pytest.mark.parametrize("case", ["direct", "indirect"])
def test_the_opening_defines_each_option_as_the_case_does(seen, case):
    opening = from_source(seen(case))
    names = made_by(opening.imports, opening.code)
    assert {name: names[name] for name in cases.OPTIONS} == cases.find_case(case).build().options


def test_a_graph_gets_the_options_without_the_model(seen):
    names = made_by(*own_options(seen(options=LOWERING)))
    assert (names["quantizer"], names["backend_config"]) == ([0.5], "backend")
    assert "heavy" not in names
    with pytest.raises(Unscriptable, match="only one of the case's methods"):
        own_options(seen())


def test_a_script_calls_each_method_and_expects_what_the_converted_graph_gives(seen):
    called = {"flat": True, "call": "method.execute", "method": "methods[name].execute"}
    text, _ = write_script("", "torch", from_source(seen(reference="converted", **called)))
    ast.parse(text)
    assert "expected = converted(*inputs)\nactual = method.execute(inputs)" in text
    assert "graphs.get(name, converted)(*copy.deepcopy(args))" in text
    assert "actual = methods[name].execute(tree_leaves(args))" in text
