"""An app team's pytest file. `test_own_real.py` runs it in a pin, where it calls `check`."""

import copy
import enum
import os
import random
import tempfile
import time
import unittest
from pathlib import Path

import numpy
import pytest
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from torch.export import Dim, export

from harness import Example, check
from harness.probe import compat
from harness.probe.flows import pte_plans

X = torch.arange(32.0).reshape(4, 8).sin()


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        return self.linear(x).relu()


class Coder(torch.nn.Module):
    def encode(self, x, cache):
        cache.add_(x)
        return x, cache * 2

    def decode(self, x):
        return x - 1


class Doubler(torch.nn.Module):
    def forward(self, x):
        return x * 2


class Level(enum.IntEnum):
    HIGH = 3


def only(module, method):
    view = copy.copy(module)
    view.forward = getattr(module, method)
    return view


def portable(module, args, **options):
    return exir.to_edge(export(module, args), **options).to_executorch()


def int8(module, args):
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config())
    pt2e = compat.pt2e(quantizer)
    prepared = pt2e.prepare_pt2e(export(module, args).module(), quantizer)
    prepared(*args)
    converted = export(pt2e.convert_pt2e(prepared), args)
    edge = exir.to_edge_transform_and_lower(converted, partitioner=[XnnpackPartitioner()])
    return edge.to_executorch().buffer


def fails(said, example, flow=None):
    with pytest.raises(AssertionError, match=said):
        check(example, flow)


def test_a_quantising_lower_is_judged_by_its_floor(tmp_path):
    net = Net()
    made = int8(net, (X,))
    (tmp_path / "made.pte").write_bytes(made)
    plan = pte_plans.read(tmp_path / "made.pte")["forward"]
    assert plan.delegated["XnnpackBackend"] == 3  # Quantise, linear with its ReLU, dequantise.

    def case(**standard):
        return Example(net, (X,), lower=lambda *_: made, **standard)

    check(case(min_snr_db=25))
    check(case(min_snr_db=25, expected=net(X)))
    check(case(judge=lambda got, want: (got - want).abs().max() < 0.05))
    fails("compare: values\n.*if lower quantises, set min_snr_db", case())
    fails("compare: quantization", case(min_snr_db=70))
    fails("compare: values\n.*`expected`", case(min_snr_db=25, expected=net(X) * 1.2))
    fails("compare: quantization", case(min_snr_db=70, judge=lambda *_: True))


def test_a_lower_that_changes_the_module_leaves_eager_alone():
    def spoil(module, args):
        module.linear.weight.data.mul_(2)
        args[0].zero_()
        return portable(module, args)

    net, x = Net(), X.clone()
    before = net(x)
    fails("compare: values", Example(net, (x,), lower=spoil))
    assert net(x).equal(before)


def test_the_file_says_which_methods_it_has_and_which_inputs_they_change():
    calls = [("encode", (X, X + 1)), ("decode", (X,)), ("encode", (X * 3, X - 1))]

    def lower(module, args):
        programs = {name: export(only(module, name), given) for name, given in calls[:2]}
        exir.to_edge(programs, constant_methods={"n": 1}).to_executorch().save("app.pte")
        return "app.pte"

    check(Example(Coder(), None, calls=calls, lower=lower, constant_methods={"n": 1}))
    fails(
        "program: missing method\n.*no method forward",
        Example(Doubler(), (X,), lower=lambda *_: lower(Coder(), None)),
    )


class Store(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("held", torch.zeros(4, 8))

    def forward(self, x):
        return self.held.copy_(x) + 0

    def take(self, x):
        return self.held + x


@pytest.mark.skipif(bool(compat.predates({"executorch": "1.1"})), reason="it cannot share yet")
def test_the_file_says_whether_its_methods_share_state():
    def case(share):
        def lower(module, args):
            planning = exir.passes.MemoryPlanningPass(share_mutable_buffers=share)
            programs = {name: export(only(module, name), args) for name in ("forward", "take")}
            config = exir.ExecutorchBackendConfig(memory_planning_pass=planning)
            return exir.to_edge(programs).to_executorch(config).buffer

        return Example(Store(), (X,), calls=[("take", (X,))], lower=lower)

    check(case(share=True))
    fails("compare: values\noutput 0 of call 2", case(share=False))


@pytest.mark.parametrize("value", [129, 128.0, [128, 128]])
def test_a_wrong_constant_fails(value):
    def lower(module, args):
        return portable(module, args, constant_methods={"length": 128})

    example = Example(Doubler(), (X,), lower=lower, constant_methods={"length": value})
    fails(r"compare: constant values\nthe constant method length gives \[128\]", example)


def test_methods_take_their_own_shapes_and_constants_of_every_kind():
    constants = {"a": [1, 2.5, True], "b": "text", "c": torch.half, "d": X, "e": Level.HIGH}
    given = {"calls": [("decode", (X,)), ("decode", (X[:3],))], "constant_methods": constants}
    shapes = {"decode": {"x": {0: Dim("rows", min=2, max=8)}}}
    check(Example(Coder(), None, method_shapes=shapes, **given), "portable")
    fails("run: RuntimeError", Example(Coder(), None, **given), "portable")


class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Refusing(exir.pass_base.ExportPass):
    def call(self, graph_module):
        raise KeyError("refused")


class RefusingQuantizer(xnnpack.XNNPACKQuantizer):
    def annotate(self, model):
        raise KeyError("refused")


BROKEN = {
    "export: ": lambda m, a: export(Branching(), a),
    "quantize: KeyError": lambda m, a: compat.pt2e(q := RefusingQuantizer()).prepare_pt2e(
        export(m, a).module(), q
    ),
    "edge: KeyError": lambda m, a: exir.to_edge(export(m, a)).transform([Refusing()]),
    "program: KeyError": lambda m, a: exir.to_edge(export(m, a)).to_executorch(
        exir.ExecutorchBackendConfig(passes=[Refusing()])
    ),
    "lower: ZeroDivisionError": lambda m, a: 1 / 0,
    "lower: TypeError\n.*not NoneType": lambda m, a: None,
    "program: missing file": lambda m, a: Path("nowhere.pte"),
    "program: foreign file": lambda m, a: b"",
}


@pytest.mark.parametrize("said", BROKEN)
def test_a_failure_of_lower_has_its_stage(said):
    fails(f"^{said}", Example(Doubler(), (X,), lower=BROKEN[said]))


def test_a_program_that_lower_only_finds_is_refused(tmp_path):
    def cached(module, args):
        if not (path := tmp_path / "cached.pte").exists():
            path.write_bytes(portable(module, args).buffer)
        return path

    check(doubling(lower=cached))
    time.sleep(2.1)
    fails("program: old file", doubling(lower=cached))


def doubling(**standard):
    return Example(Doubler(), (X,), **standard)


def test_expected_takes_the_place_of_eager_for_args_only():
    check(doubling(expected=(X * 2).numpy(), more_args=[(X + 1,)]), "aten")
    check(doubling(expected=X * 2), "meta")
    fails("compare: values\n.*from `expected`", doubling(expected=X * 2.01), "aten")
    fails("compare: shape", doubling(expected=(X * 2)[None]), "aten")
    fails("compare: output count", doubling(expected=[X * 2, X]), "aten")
    squares = portable(type("Square", (Doubler,), {"forward": lambda _, x: x * x})(), (X,))
    check(doubling(expected=X * X, lower=lambda *_: squares))
    later = doubling(expected=X * X, lower=lambda *_: squares, more_args=[(X,)])
    fails("compare: values\noutput 0 of call 2 differs from eager", later)


def test_expected_has_the_keys_of_the_outputs_in_their_order():
    pair = type("Pair", (Doubler,), {"forward": lambda _, x: {"a": x + 1, "b": x - 1}})()
    check(Example(pair, (X,), expected={"a": X + 1, "b": X - 1}), "aten")
    fails("compare: structure", Example(pair, (X,), expected={"b": X + 1, "a": X - 1}), "aten")


def test_expected_counts_in_a_quantised_flow():
    net = Net()
    check(Example(net, (X,), expected=net(X)), "xnnpack-int8")
    fails("compare: values\n.*`expected`", Example(net, (X,), expected=-net(X)), "xnnpack-int8")


def test_a_judge_is_asked_about_every_call_and_must_say_yes_or_no():
    wanted = []

    def agree(got, want):
        wanted.append(want)
        return True

    check(doubling(expected=X, more_args=[(-X,)], judge=agree), "aten")
    assert torch.stack(wanted).equal(torch.stack([X, -2 * X]))
    fails("compare: values\n.*the case's judge", doubling(judge=lambda *_: False), "aten")
    fails("compare: shape", doubling(expected=X[0], judge=agree), "aten")
    for vague in (torch.testing.assert_close, torch.isclose, torch.dist):
        fails("compare: TypeError\njudge returned", doubling(judge=vague), "aten")


def test_a_cell_that_would_be_skipped_does_not_pass():
    with pytest.raises(ValueError, match="cannot honour the case's constant_methods"):
        check(doubling(constant_methods={"n": 1}), "aten")
    with pytest.raises(unittest.SkipTest, match="meta tensors"):
        check(Example(Doubler(), (X.to("meta"),)), "portable")


def test_the_caller_is_left_as_it_was(tmp_path, monkeypatch):
    def untidy(module, args):
        torch.set_grad_enabled(False)
        torch.set_default_dtype(torch.float64)
        Path("notes.txt").touch()
        tempfile.mkdtemp()
        raise OSError

    def state():
        drawn = (
            torch.get_rng_state().tolist(),
            random.getstate(),
            numpy.random.get_state()[1].tolist(),
        )
        settings = torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()
        return drawn, settings, os.getcwd(), dict(os.environ), os.listdir(tmp_path)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    torch.manual_seed(7)
    before = state()
    check(doubling(), "pt2")
    fails("lower: OSError", doubling(lower=untidy))
    assert state() == before
