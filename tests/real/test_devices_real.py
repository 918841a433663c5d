"""Programs for backends that this host cannot run: `vulkan`, `coreml` and a case's own."""

import pytest
from support import Project

pytestmark = pytest.mark.real

PIN = ("2.15.0", "1.6.0")
LAYERS = """
needs(packed=True)

@case(layer=["ReLU", "Sigmoid", "Tanh"])
def after_linear(layer):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), getattr(torch.nn, layer)())
    return Example(model, (torch.randn(2, 4),))
"""
OWN_BACKEND = """
def partitioners(xnnpack=False, registered=None):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
    from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult

    global PhoneBackend  # executorch finds it among the subclasses that are alive.

    class PhoneBackend(BackendDetails):
        @staticmethod
        def preprocess(program, specs):
            return PreprocessResult(b"for a phone")

    class TakesTanh(Partitioner):
        def partition(self, program):
            (node,) = [n for n in program.graph.nodes if "tanh" in str(n.target)]
            node.meta["delegation_tag"] = "tanh"
            return PartitionResult(program, {"tanh": DelegationSpec("PhoneBackend", [])})

    if registered is not None:
        from executorch.runtime import BackendRegistry
        BackendRegistry.registered_backend_names = registered
    return [TakesTanh(), *[XnnpackPartitioner()] * xnnpack]

WAYS = {
    "alone": {},
    "beside_xnnpack": {"xnnpack": True},
    "xnnpack_is_missing": {"xnnpack": True, "registered": []},
    "said_to_be_there": {"registered": ["PhoneBackend"]},
}

@case(way=list(WAYS))
def phone(way):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())
    return Example(model, (torch.ones(1, 2),), partitioners=partitioners(**WAYS[way]))
"""
MODELS = """
class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(8, 24)

    def forward(self, x):
        return x + torch.nn.functional.scaled_dot_product_attention(*self.project(x).chunk(3, -1))

@case
def attention():
    return Example(Attention(), (torch.randn(1, 2, 4, 8),))

@case
def cnn():
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.MaxPool2d(2)
    return Example(torch.nn.Sequential(*layers), (torch.randn(1, 3, 8, 8),))

@case
def broken_pass():
    from executorch.backends.vulkan._passes import TagMemoryMetaPass

    def call(self, graph_module):
        raise RuntimeError("planted")

    TagMemoryMetaPass.call = call
    return Example(torch.nn.Tanh(), (torch.randn(2, 2),), flows=["vulkan"])
"""


@pytest.fixture(scope="module")
def devices(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("devices"))
    project.suite(LAYERS, "layers")
    project.suite(OWN_BACKEND, "own")
    project.pins('suites = ["suites"]\nflows = ["xnnpack", "vulkan", "coreml"]', pin=PIN)
    return project


@pytest.fixture(scope="module")
def done(devices):
    return devices.harness("run", "-n1", "--retries=0", code=1)


@pytest.mark.parametrize("flow", ["vulkan", "coreml"])
def test_a_pack_is_lowered_and_each_member_has_its_own_delegated_operators(done, flow):
    for layer in ("ReLU", "Sigmoid", "Tanh"):
        cell = done.cell(f"after_linear[{layer}]", flow=flow)
        assert (cell["outcome"], cell["packed"], cell["error"]) == ("lowered", True, None)
        taken = {name.split(".")[1] for name in cell["delegated_operators"]}
        assert taken & {"relu", "sigmoid", "tanh"} == {layer.lower()}
        assert cell["metrics"]["undelegated"] == 0
    assert done.cell("phone[alone]", flow=flow)["unsuited"]


@pytest.mark.usefixtures("done")
def test_lowered_cells_come_from_the_cache(devices):
    again = devices.harness("run", "-k", "after_linear", "-n1", code=0)
    assert [cell["cached"] for cell in again.record["results"]] == [True] * 9


def test_only_a_backend_that_is_not_registered_excuses_a_case_from_running(done):
    for way in ("alone", "beside_xnnpack"):
        cell = done.cell(f"phone[{way}]", flow="xnnpack")
        assert (cell["outcome"], cell["missing_backends"]) == ("lowered", ["PhoneBackend"])
    for way in ("xnnpack_is_missing", "said_to_be_there"):
        cell = done.cell(f"phone[{way}]", flow="xnnpack")
        assert (cell["outcome"], cell["stage"]) == ("failed", "load")


@pytest.mark.slow
def test_models_lower_a_broken_pass_is_named_and_a_script_lowers_too(real_project):
    real_project.suite(MODELS)
    real_project.pins('suites = ["suites"]\nflows = ["vulkan", "coreml"]', pin=PIN)
    done = real_project.harness("run", "-n1", "--retries=0", code=1)
    for flow in ("vulkan", "coreml"):
        for cell in (done.cell(name, flow=flow) for name in ("attention", "cnn")):
            assert (cell["outcome"], cell["metrics"]["undelegated"]) == ("lowered", 0)
    assert done.cell("broken_pass")["culprit_pass"] == "TagMemoryMetaPass"

    repro = real_project.harness("repro", "cnn", "--flow=coreml", "--script=s.py", code=0)
    assert "it lowers too" in repro.out
    assert real_project.read("s.py").endswith(".write_bytes(lowered.buffer)\n")


@pytest.mark.slow
def test_an_old_release_follows_its_own_guide_and_skips_what_it_lacks(real_project):
    real_project.suite(MODELS)
    real_project.pins('suites = ["suites"]\nflows = ["vulkan", "coreml"]', pin=("2.7.0", "0.6.0"))
    done = real_project.harness("run", "-k", "cnn", "-n1", code=0)
    assert [done.cell("cnn", flow=f)["outcome"] for f in ("vulkan", "coreml")] == [
        "lowered",
        "skipped",
    ]
    real_project.harness("repro", "cnn", "--flow=vulkan", "--script=s.py", code=0)
    assert "edge = edge.to_backend(VulkanPartitioner())" in real_project.read("s.py")
