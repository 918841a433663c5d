"""A script lowers with the case's own options. `repro` runs each script that it writes."""

import pytest

pytestmark = pytest.mark.real

# Each option leaves a line when executorch uses it, with its module: `__main__` in a script.
SUITE = """
import os
import torch
from executorch import exir
from executorch.exir.pass_base import ExportPass
from harness import Example, case

def used(option):
    with open(os.environ["TEST_PROJECT"] + "/../used", "a") as file:
        print(used.__module__, option, file=file)

class Pass(ExportPass):
    def __init__(self, option):
        super().__init__()
        self.option = option

    def call(self, graph_module):
        used(self.option)
        return super().call(graph_module)

class Config(exir.EdgeCompileConfig):
    def __getattribute__(self, name):
        if name == "_check_ir_validity":
            used("compile_config")
        return super().__getattribute__(name)

class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tally", torch.ones(2))

    def forward(self, x):
        return self.tally.add_(x) + 0

    def undo(self, x):
        return self.tally.sub_(x) + 0

@case
def unshared():
    return Example(
        Tally(),
        (torch.ones(2),),
        calls=[("undo", (torch.ones(2),))],
        compile_config=Config(),
        passes=[Pass("passes")],
        backend_config=exir.ExecutorchBackendConfig(passes=[Pass("backend_config")]),
    )

class Angles(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)
        self.register_buffer("run", torch.rand(2, 8) + 1)

    def forward(self, x):
        return self.linear(torch.atan2(x, self.run))

    def doubled(self, x):
        return self(x + x)

@case
def quantised():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    class Partitioner(XnnpackPartitioner):
        def partition(self, program):
            used("partitioners")
            return super().partition(program)

    class Quantizer(xnnpack.XNNPACKQuantizer):
        def annotate(self, model):
            used("quantizer")
            return super().annotate(model)

    return Example(
        Angles(),
        (torch.randn(2, 8),),
        calls=[("doubled", (torch.randn(2, 8),))],
        quantizer=Quantizer().set_global(xnnpack.get_symmetric_quantization_config(is_qat=True)),
        partitioners=[Partitioner()],
        compile_config=Config(),
        passes=[Pass("passes")],
        backend_config=exir.ExecutorchBackendConfig(
            passes=[Pass("backend_config")], external_constants=True
        ),
    )
"""
COMMON = {"compile_config", "passes", "backend_config"}


@pytest.mark.parametrize(
    ("case", "flow", "pin", "ending", "options", "texts"),
    [
        # Only the call of its second method is wrong, so a script without `calls` would pass.
        (
            "unshared",
            "portable",
            ("2.7.0", "0.6.0"),
            "fails in the same way (compare: values)",
            COMMON,
            [],
        ),
        # Its script passes only if it loads the file that holds the weights.
        (
            "quantised",
            "xnnpack",
            ("2.15.0", "1.6.0"),
            "passes too",
            {*COMMON, "partitioners", "quantizer"},
            ["prepare_qat_pt2e(", "expected = converted(", ".ptd"],
        ),
    ],
    ids=["portable", "xnnpack"],
)
def test_each_option_is_passed_on(real_project, case, flow, pin, ending, options, texts):
    real_project.write("suites/own.py", SUITE)
    real_project.pins('suites = ["suites"]', pin=pin)
    done = real_project.harness("repro", case, "--flow", flow, "--script", "bug.py")
    assert f"run on its own, it {ending}" in done.out, done
    lines = map(str.split, real_project.read("../used").splitlines())
    assert {option for module, option in lines if module == "__main__"} == options
    assert [text for text in texts if text not in real_project.read("bug.py")] == []
