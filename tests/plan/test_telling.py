"""The order of cells and the operators of a change, as guessed from the change's own text."""

from pathlib import Path

import pytest

from harness.envs.code_change import PYTHON, ChangedFile, CodeChange
from harness.plan.cells import Cell, ListedPin
from harness.plan.sample import SweepPart
from harness.plan.suites import BUILTIN, Suite
from harness.plan.telling import concerned_part, reaching_flows, telling_first
from harness.probe.edits import Edit, compare
from harness.probe.flows.registry import built_in_flows
from harness.results.record import CellId, PinRecord

FLOWS = built_in_flows()
OPERATORS = {
    "sweep::add": ["aten.add.Tensor"],
    "sweep::add[int32]": ["aten.add.Tensor"],
    "sweep::norm": ["aten.norm.Scalar"],
    "sweep::group_norm": ["aten.native_group_norm.default"],
    "sweep::pool[ceil]": ["aten.max_pool2d.default"],
    "sweep::view": ["aten.view_copy.default"],
}
KNOWN = {operator for ran in OPERATORS.values() for operator in ran}


def change(file, function, text="pass", context="", package="executorch"):
    edit = Edit(function, 1, [(1, 1)], text, context)
    installed = (file if package == "torch" else f"executorch/{file}",)
    return CodeChange([ChangedFile(package, file, installed, PYTHON, edits=[edit])], [], True)


def order(found, flows=("aten", "portable", "xnnpack", "tosa", "tosa-int8")):
    pins = {"a": lambda: OPERATORS, "b": lambda: pytest.fail("the candidate may be broken")}
    cells = [
        Cell(CellId(name, case, flow), Suite(Path(), Path()), pin)
        for name, operators in pins.items()
        for pin in [ListedPin(name, PinRecord(), operators=operators)]
        for case in OPERATORS
        for flow in flows
    ]
    return list(telling_first(cells, FLOWS, found, "a"))


@pytest.mark.parametrize(
    ("found", "first"),
    [
        (change("backends/xnnpack/op.py", "MaxPool2d.define"), ("sweep::pool[ceil]", "xnnpack")),
        (change("backends/arm/p.py", "f", "x = aten.view_copy.default"), ("sweep::view", "tosa")),
        (change("backends/arm/quantizer/a.py", "group_norm"), ("sweep::group_norm", "tosa-int8")),
        (change("backends/arm/p.py", "norm", "s = qparams[0]"), ("sweep::norm", "tosa-int8")),
        (change("exir/p.py", "f", "x.to(torch.int32)"), ("sweep::add[int32]", "portable")),
        (change("torch/_decomp/d.py", "norm", package="torch"), ("sweep::norm", "aten")),
    ],
)
def test_the_first_cell_is_in_the_flow_and_of_the_operator_that_the_change_names(found, first):
    assert first in order(found)[:2]
    assert len(order(found)) == 5 * len(OPERATORS)


def test_with_no_clue_each_operator_comes_once_before_any_comes_twice():
    assert order(None, ["aten"])[-1] == ("sweep::add[int32]", "aten")


@pytest.mark.parametrize(
    ("file", "place"), [("exir/cache.py", -1), ("examples/models/llama/cache.py", 0)]
)
def test_a_language_model_goes_last_unless_the_change_is_in_its_folder(file, place):
    pin = ListedPin("b", PinRecord())
    cells = [Cell(CellId("b", case, "portable"), Suite(Path(), Path()), pin) for case in OPERATORS]
    llm = Cell(CellId("b", "llm::llama_cache", "own"), Suite(BUILTIN / "llm.py", BUILTIN), pin)
    found = list(telling_first([llm, *cells], FLOWS, change(file, "cache"), "a"))
    assert found[place] == ("llm::llama_cache", "own")


def test_a_change_reaches_the_flows_of_its_folder():
    assert [*reaching_flows(change("backends/vulkan/p.py", "f"), FLOWS)] == ["vulkan"]
    assert not reaching_flows(change("backends/vulkan_old/p.py", "f"), FLOWS)


def test_a_pass_is_about_the_operator_in_its_title_and_not_those_that_it_makes():
    file, makes = "backends/arm/_passes/decompose_group_norm_pass.py", "aten.add.Tensor"
    titled = change(file, "DecomposeGroupNormPass.call", context=makes)
    named = SweepPart(operators=frozenset({"aten.native_group_norm.default"}))
    assert concerned_part(titled, FLOWS["tosa"], KNOWN) == named
    plain = change("backends/arm/_passes/tidy.py", "Tidy.call", context=makes)
    assert concerned_part(plain, FLOWS["tosa"], KNOWN).operators == {"aten.add.Tensor"}
    assert concerned_part(plain, FLOWS["vulkan"], KNOWN) == SweepPart(sample=True)


def test_general_code_brings_the_sample_although_other_code_names_an_operator():
    add, general = (change(f"backends/xnnpack/{name}.py", "f") for name in ("op_add", "utils"))
    both = CodeChange(add.files + general.files, [], True)
    part = SweepPart(sample=True, operators=frozenset({"aten.add.Tensor"}))
    assert concerned_part(both, FLOWS["xnnpack-int8"], KNOWN) == part


def test_the_operator_that_leads_to_a_changed_line_counts_before_others_in_its_function():
    source = (
        "def f(op):\n if op == aten.add.Tensor:\n  return 0\n if op == aten.view_copy.default:\n"
    )
    (edit,) = compare(f"{source}  return 1".encode(), f"{source}  return 2".encode()).edits
    file = ChangedFile("executorch", "exir/p.py", ("executorch/exir/p.py",), PYTHON, edits=[edit])
    assert order(CodeChange([file], [], True))[0] == ("sweep::view", "portable")


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize("start", ["ALL = [", "def f():\n return ["])
def test_the_entry_that_left_a_table_counts_before_those_that_stay(start, separator):
    entries = ["AddConfig", "QuantizeConfig", "ViewConfig", "NormConfig"]
    old = f"{start}\n" + ",\n".join(entries) + ",\n]"
    new = start + f",{separator}".join(e for e in entries if e != "ViewConfig") + "]"
    (edit,) = compare(old.encode(), new.encode()).edits
    path = "backends/xnnpack/config/__init__.py"
    file = ChangedFile("executorch", path, (f"executorch/{path}",), PYTHON, edits=[edit])
    found = order(CodeChange([file], [], True), ["xnnpack-int8", "xnnpack"])
    assert found[0] == ("sweep::view", "xnnpack")


def test_a_change_beside_a_table_is_not_taken_for_one_of_its_entries():
    old = "def f(n):\n t = [\n" + "".join(f"  {op},\n" for op in "abcde") + " ]\n return n == cat"
    (edit,) = compare(old.encode(), old.replace("  c,", "").replace("==", "!=").encode()).edits
    assert edit.text.splitlines() == ["  c,", " return n == cat", " return n != cat"]
