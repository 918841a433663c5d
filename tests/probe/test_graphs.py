"""Graph normalisation, on graphs of the stand-in torch."""

import importlib
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin_index import SOURCE


@pytest.fixture(scope="module")
def render():
    """Renders a chain of operators whose sizes are these symbols, after an assertion's `text`."""
    before = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SOURCE)
        torch, graphs = map(importlib.import_module, ["torch", "harness.probe.checks.graphs"])

    def render(ops, symbols, text):
        program = torch.export.ExportedProgram(None, ops)
        *nodes, _ = program.graph_module.graph.nodes
        for node, symbol in zip(nodes[1:], symbols, strict=True):
            node.meta["val"] = tensor = torch.Tensor()
            tensor.dtype, tensor.shape = "torch.float32", [f"s{symbol}", f"2*s{symbol}"]
        nodes[1].kwargs = {"message": f"failed on node '{text}'", "at": SimpleNamespace.__new__}
        return graphs.render(program)

    yield render
    for name in set(sys.modules) - before:
        if name.startswith(("torch", "harness.probe.checks.graphs")):
            del sys.modules[name]


steps = st.lists(st.tuples(st.sampled_from(["add", "mul"]), st.integers(0, 3)), min_size=2)


@given(steps, st.lists(st.integers(0, 999), min_size=4, max_size=4, unique=True), st.text())
def test_generated_names_do_not_show_but_operators_and_shared_sizes_do(render, chain, names, text):
    ops, symbols = map(list, zip(*chain, strict=True))
    graph = render(ops, symbols, "ge_1")
    assert render(ops, [names[symbol] for symbol in symbols], text) == graph
    assert "0x" not in graph
    assert render(["sub", *ops[1:]], symbols, "ge_1") != graph
    assert render(ops, [0] * len(ops), "") != render(ops, [1] + [0] * (len(ops) - 1), "")
