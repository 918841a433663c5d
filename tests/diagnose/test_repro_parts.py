"""The parts of `harness repro` that need no pin: the search, cuts, quoting and printed commands."""

import shlex
import sys
import textwrap
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import record, result

from harness.diagnose.repro.cut import Cut, Graph, Node, render
from harness.diagnose.repro.recorded import differences, recorded_pin, unbuildable
from harness.errors import InputError
from harness.pins.model import Project
from harness.probe.authoring import suites
from harness.probe.protocol import RunCase
from harness.probe.repro.source import quote
from harness.probe.shrinking import shrink_items
from harness.report.commands import commands_for
from harness.results.assess import assess
from harness.results.record import PinRecord, Settings


@given(st.integers(2, 80).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1)))))
def test_the_search_ends_with_exactly_what_is_needed(problem):
    count, needed = problem[0], problem[1] or {0}
    steps = [
        tuple(range(count)),
        *shrink_items(tuple(range(count)), lambda part: needed <= set(part)),
    ]
    assert all(needed <= set(step) for step in steps)
    assert steps[-1] == tuple(sorted(needed))


@pytest.mark.parametrize("guilty", [0, 31, 60])
def test_one_among_61_takes_few_attempts(guilty):
    tried = []
    *_, last = shrink_items(tuple(range(61)), lambda part: tried.append(part) or guilty in part)
    assert last == (guilty,)
    assert len(tried) <= 12


def operator(name, label, code):
    pieces = code.replace("}", "{").split("{")
    return Node(name, "operator", pieces[1::2], label, "\0".join(pieces), True, [f"<{name}>"])


GRAPH = Graph(
    [
        Node("image", "input", tensor=True, values=["<image>", "<second>"], dims={"0": "<dim>"}),
        Node("p", "parameter", label="weight", tensor=True, values=["<weight>"]),
        operator("linear", "aten.linear.default", "linear({image}, {p})"),
        Node("size", "operator", ["linear"], "aten.sym_size.int", "size(\0linear\0)", False, ["4"]),
        Node("both", "operator", ["linear"], "aten.max.dim", "max(\0linear\0)"),
        Node("values", "item", ["both"], "getitem", "\0both\0[0]", True, ["<values>"]),
        Node("indices", "item", ["both"], "getitem", "\0both\0[1]", True, ["<indices>"]),
        operator("view", "aten.view.default", "view({values}, [{size}])"),
    ],
    outputs=["view"],
    calls=2,
)


def rendered(*kept, **options):
    return render(GRAPH, Cut(kept, **options), lambda node, call: node.values[call])[1]


def test_what_flowed_into_a_cut_becomes_its_inputs():
    assert "forward(self, x):\n        return view(x, [4])\n" in rendered("view")
    assert "inputs = (<values>,)" in rendered("view")
    assert "weight" not in rendered("view")


def test_what_flowed_out_of_a_cut_is_returned():
    assert "max = max(x)\n        return max[0]\n" in rendered("both")
    assert "return linear, view\n" in rendered("linear", "view")


def test_a_cut_keeps_parameters_dynamic_shapes_and_further_calls():
    code = render(GRAPH, Cut(("linear",), True, 2), lambda node, call: node.values[call])[1]
    assert "self.weight = torch.nn.Parameter(<weight>)" in code
    assert "more_args = [(<second>,)]" in code
    assert "dynamic_shapes = ({0: <dim>},)" in code
    assert "dynamic_shapes" not in rendered("linear")


def test_an_input_that_is_a_number_is_kept_only_on_request():
    graph = Graph([Node("a", "input", values=["2.5", "3.5"]), *GRAPH.nodes], GRAPH.outputs, 2)

    def code(scalar_inputs):
        cut = Cut(("linear",), True, 2, scalar_inputs)
        return render(graph, cut, lambda node, call: node.values[call])[1]

    assert "inputs = (<image>,)" in code(False)
    assert "forward(self, x, y):\n        return linear(y, self.weight)" in code(True)
    assert "inputs = (2.5, <image>)\nmore_args = [(3.5, <second>)]" in code(True)
    assert "dynamic_shapes = (None, {0: <dim>})" in code(True)


SUITE = """
    "A docstring."
    import math, json
    from collections.abc import Callable
    from _repro_shared import double as twice, unused
    from harness import Example, case, needs

    needs(packages=["extra"])
    WAYS = {"root": lambda x: math.sqrt(x), "text": lambda x: unused(x)}
    POWERS = {f"p{n}": n * 1.0 for n in (2, 3)}

    @case(way=WAYS, size=[4, 9])
    def inlined(way: Callable, size: int) -> Example:
        "Why."
        return Example(way, (twice(size),), atol=1, more_args=[(1,)])

    @case(power=POWERS)
    def returns_early(power):
        if power > 2:
            return Example(abs, (power,))
        return Example(round, (power,))
"""
SHARED = "FACTOR = 2\ndef double(x): return FACTOR * x\ndef unused(x): return 'never'\n"


def quoted(tmp_path, monkeypatch, case):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.delitem(sys.modules, "_repro_shared", raising=False)
    (tmp_path / "_repro_shared.py").write_text(SHARED)
    (tmp_path / "suite.py").write_text(textwrap.dedent(SUITE), "utf-8-sig", newline="\r\n")
    job = RunCase(str(tmp_path / "suite.py"), str(tmp_path), 3, case, "aten")
    suites.load(job.suite, job.root)
    found, seeds = quote(job), []
    text = "\n".join([*found.imports, found.body])
    names = {"torch": SimpleNamespace(manual_seed=seeds.append)}
    exec(text, names)
    assert seeds == [3]
    return text, names


def test_a_quoted_case_has_only_what_it_needs(tmp_path, monkeypatch):
    text, names = quoted(tmp_path, monkeypatch, "inlined[root-9]")
    assert (names["model"](16), names["inputs"], names["more_args"]) == (4, (18,), [(1,)])
    for word in ("harness", "Example", "never", "Callable", "POWERS", "Why", "needs", "json"):
        assert word not in text


def test_a_case_that_cannot_be_inlined_is_called(tmp_path, monkeypatch):
    _, names = quoted(tmp_path, monkeypatch, "returns_early[p3]")
    assert (names["model"], names["inputs"]) == (abs, (3.0,))


FROZEN = {"python": "3.11", "packages": {"torch": "2.17.0.dev20260901"}}


@pytest.mark.parametrize(
    ("pin", "words"),
    [
        ({"definition": {"interpreter": "/bin/sh"}}, "cannot rebuild"),
        ({"definition": {"torch": {"wheel": "https://***@x.invalid/t.whl"}}}, "needs credentials"),
        ({"frozen": {**FROZEN, "packages": {"x\n--index-url y": "1"}}}, "damaged"),
        ({"frozen": {**FROZEN, "commits": {"torch": "--output=x"}}}, "damaged"),
        ({"frozen": {"python": 3}}, "damaged"),
    ],
)
def test_a_record_cannot_name_just_anything(tmp_path, pin, words):
    fields = {"definition": {"torch": "2.15.0", "executorch": "1.6.0"}, **pin}
    made = record(result(), pins={"a": PinRecord(**fields)})
    with pytest.raises(InputError, match=words):
        recorded_pin(made, "a", Project(tmp_path / "pins.toml", {}, ""))


def test_only_a_missing_release_is_said_to_have_left_its_index():
    was = PinRecord(frozen=FROZEN)
    gone = "Because there is no version of\n      torch==2.17.0.dev20260901 and you require"
    assert "is no longer on its index" in str(unbuildable(was, "a", gone))
    offline = "Failed to download `torch==2.17.0.dev20260901`: dns error"
    assert "no longer" not in str(unbuildable(was, "a", offline))


def test_a_rebuilt_pin_says_how_it_differs():
    was = PinRecord(python="3.11.7", loaded={"torch": "2.15.0+cpu"}, packages={"numpy": "2.1"})
    now = PinRecord(python="3.11.7", loaded={"torch": "2.15.0+cu132"}, packages={"numpy": "2.2"})
    assert differences(was, was) == []
    assert differences(was, now) == [
        "packages differ from that run's: numpy 2.1 -> 2.2",
        "torch is another build: 2.15.0+cu132, not 2.15.0+cpu",
    ]


def test_commands_quote_a_case_and_repeat_the_timeout():
    case = "-s::c[$(x) 'y']"
    made = assess(record(result("timeout", "run", case=case), settings=Settings(timeout=2.5)))
    (command,) = commands_for(made, made.causes[0])
    assert shlex.split(command)[-4:] == ["--timeout", "2.5", "--", case]
