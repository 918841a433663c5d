"""executorch's other ways to a program, and its tools that read one back.

Each case lowers by itself, and its file is run and compared like any other. A case is skipped on a
release that lacks its entry point.
"""

import io
from typing import Any

import torch
from _common import Function
from _lowering import OWN
from _option_modules import Constants, Layers, Views
from torch import Tensor, nn

from harness import Example, case, needs

needs(preload=["executorch.backends.xnnpack.partition.xnnpack_partitioner"])

Args = tuple[Tensor, ...]

# With seed 0, eight bits leave the recipes' model 36 to 41 dB, and four bits 19.
IN_8_BITS, IN_4_BITS = 22, 9
SCALE_IN, SCALE_OUT, ZERO_IN, ZERO_OUT = 0.25, 0.125, 3, -5


def xnnpack() -> str:
    """Give the backend's name, under which it is known once it has been imported."""
    return str(OWN.find("backends.xnnpack.xnnpack_preprocess", "XnnpackBackend").__name__)


def to_edge(module: nn.Module, args: Args, **settings: Any) -> Any:
    return OWN.find("exir", "to_edge")(torch.export.export(module, args), **settings)


def delegated(module: nn.Module, args: Args, **settings: Any) -> Any:
    partitioner = OWN.make("backends.xnnpack.partition.xnnpack_partitioner", "XnnpackPartitioner")
    lower = OWN.find("exir", "to_edge_transform_and_lower")
    return lower(torch.export.export(module, args), partitioner=[partitioner], **settings)


def all_delegated(program: Any) -> None:
    left = [node for node in program.graph.nodes if "aten." in str(node.target)]
    assert not left, f"XNNPACK did not take {left}"


def arithmetic() -> tuple[nn.Module, Args]:
    """Give a module of which XNNPACK takes every operator as it stands."""
    model = Function(lambda x, y: ((x + y).relu() * y - x).sigmoid())
    return model, (torch.randn(3, 4), torch.randn(3, 4))


@case(
    kind={
        "float": ("FP32", None),
        "static_per_tensor": ("PT2E_INT8_STATIC_PER_TENSOR", IN_8_BITS),
        "dynamic_per_channel": ("PT2E_INT8_DYNAMIC_PER_CHANNEL", IN_8_BITS),
        "int4_per_channel": ("TORCHAO_INT8_DYNAMIC_ACT_INT4_WEIGHT_PER_CHANNEL", IN_4_BITS),
        "int4_in_groups": ("TORCHAO_INT8_DYNAMIC_ACT_INT4_WEIGHT_PER_TENSOR", IN_4_BITS),
    }
)
def xnnpack_recipe(kind: tuple[str, float | None]) -> Example:
    def lower(module: nn.Module, args: Args) -> Any:
        kinds = OWN.find("backends.xnnpack.recipes", "XNNPackRecipeType")
        groups = {"group_size": 32} if kind[0].endswith("INT4_WEIGHT_PER_TENSOR") else {}
        recipe = OWN.find("export", "ExportRecipe").get_recipe(kinds[kind[0]], **groups)
        session = OWN.find("export", "export")(module, [args], recipe)
        return session.get_executorch_program_manager()

    def quantized_and_delegated(program: Any) -> None:
        all_delegated(program)
        dtypes = {weight.dtype for weight in OWN.delegated_weights(program)}
        assert (torch.int8 in dtypes) == (kind[0] != "FP32"), f"the weights have {dtypes}"

    model = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 15, bias=False)).eval()
    checks = {"program": quantized_and_delegated}
    return Example(model, (torch.randn(8, 64),), lower=lower, min_snr_db=kind[1], checks=checks)


def lowered_whole(module: nn.Module, args: Args) -> Any:
    to_backend = OWN.find("exir.backend.backend_api", "to_backend")
    return to_backend(xnnpack(), to_edge(module, args).exported_program(), [])


@case
def whole_program_to_backend() -> Example:
    return Example(*arithmetic(), lower=lambda module, args: lowered_whole(module, args).buffer())


class Composed(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, y: Tensor) -> Any:
        return torch.atan(self.inner(x, y)) + self.inner(y, x)


@case
def lowered_module_in_a_model() -> Example:
    def lower(module: Composed, args: Args) -> Any:
        return to_edge(Composed(lowered_whole(module.inner, args)), args)

    inner, args = arithmetic()
    return Example(Composed(inner), args, lower=lower)


@case
def all_node_partitioner() -> Example:
    def lower(module: nn.Module, args: Args) -> Any:
        home = "exir.backend.canonical_partitioners.all_node_partitioner"
        return to_edge(module, args).to_backend(OWN.find(home, "AllNodePartitioner")(xnnpack(), []))

    return Example(*arithmetic(), lower=lower, checks={"program": all_delegated})


class Parts(nn.Module):
    """Constants that two partitions share, and state that one of them reads."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.randn(4)), nn.Parameter(torch.randn(4))
        self.kept = Function(lambda x: x * x)
        self.total = nn.parameter.Buffer(torch.zeros(3, 4))

    def forward(self, x: Tensor) -> Any:
        y = self.kept((x * self.scale + self.shift).sigmoid())
        self.total.sub_(self.total).sub_(y)
        return (y * self.scale + self.total).relu()


def own_partitioner() -> Any:
    """Write a partitioner for XNNPACK as a backend's author would, with executorch's helpers."""
    from torch.fx.passes.operator_support import chain, create_op_support

    home, helpers = "exir.backend.partitioner", "exir.backend.utils"
    patterns = "exir.backend.canonical_partitioners.pattern_op_partitioner"
    refusals = "exir.backend.operator_support"
    reporter = OWN.make(helpers, "WhyNoPartitionReporter")
    support = chain(
        create_op_support(lambda _, node: node.op == "call_function"),
        reporter.wrap_check(OWN.find(refusals, "DontPartition")("sub", exact=False), "by target"),
        OWN.find(refusals, "DontPartitionName")("relu", exact=False),
        OWN.make(refusals, "DontPartitionModule", instance_name="kept"),
    )

    class Own(OWN.find(home, "Partitioner")):  # type: ignore[misc]
        def partition(self, program: Any) -> Any:
            tags, find = {}, OWN.find(patterns, "generate_pattern_op_partitions")
            for part in find(program.graph_module, op_support=support):
                tags[tag := f"part{part.id}"] = OWN.find(home, "DelegationSpec")(xnnpack(), [])
                for node in part.nodes:
                    node.meta["delegation_tag"] = tag
            OWN.find(helpers, "tag_constant_data")(program)
            OWN.find(helpers, "tag_mutated_buffer")(program)
            assert "by target" in reporter.get_table_report()
            return OWN.find(home, "PartitionResult")(program, tags)

    return Own()


@case
def partitioner_of_ones_own() -> Example:
    def lower(module: nn.Module, args: Args) -> Any:
        program = to_edge(module, args).exported_program()
        program = OWN.find("exir.backend.backend_api", "to_backend")(program, own_partitioner())
        left = OWN.find("exir.backend.utils", "get_non_lowered_nodes")(program.graph)
        names = {node.target.__name__.removeprefix("aten.").partition(".")[0] for node in left}
        assert names == {"mul", "relu", "sub"}, f"these were not delegated: {names}"
        keep = OWN.find("exir.passes.init_mutable_pass", "InitializedMutableBufferPass")(["total"])
        manager = OWN.find("exir", "EdgeProgramManager")(program)
        return manager.to_executorch(OWN.backend(passes=[keep]))

    return Example(
        Parts().requires_grad_(False),
        (torch.randn(3, 4),),
        more_args=[(torch.randn(3, 4),)],
        lower=lower,
    )


def rounded(x: Tensor, scale: float, zero: int) -> Tensor:
    operators, limits = torch.ops.quantized_decomposed, (scale, zero, -128, 127, torch.int8)
    result: Tensor = operators.dequantize_per_tensor(
        operators.quantize_per_tensor(x, *limits), *limits
    )
    return result


@case
def quantized_inputs_and_outputs() -> Example:
    """The program takes and gives int8. The scales are powers of two, so it must be exact."""

    def in_float(x: Tensor) -> Tensor:
        return rounded(rounded(x, SCALE_IN, ZERO_IN).abs() - 2, SCALE_OUT, ZERO_OUT)

    def in_int8(x: Tensor) -> Tensor:
        real = ((x.float() - ZERO_IN) * SCALE_IN).abs() - 2
        return (real / SCALE_OUT + ZERO_OUT).to(torch.int8)

    def lower(module: nn.Module, args: Args) -> Any:

        OWN.find("extension.pybindings.portable_lib", "__name__")  # The next one links to it.
        OWN.find("kernels.quantized", "__name__")
        config = OWN.make("exir", "EdgeCompileConfig", _check_ir_validity=False)
        edge = to_edge(Function(in_float), (args[0].float(),), compile_config=config)
        home = "exir.passes.quantize_io_pass"
        passes = [OWN.find(home, name)(edge, [0]) for name in ("QuantizeInputs", "QuantizeOutputs")]
        return edge.transform(passes)

    scales = {"input0_scale": SCALE_IN, "output0_scale": SCALE_OUT}
    zeros = {"input0_zp": ZERO_IN, "output0_zp": ZERO_OUT}
    args = (torch.randint(-40, 40, (3, 4), dtype=torch.int8),)
    return Example(Function(in_int8), args, lower=lower, constant_methods=scales | zeros)


def origins(program: Any) -> list[Any]:
    """Give each operator with the modules and lines that it came from, as debuggers read them."""
    return [
        (node.target, [*node.meta["nn_module_stack"].values()], node.meta.get("stack_trace"))
        for node in program.graph.nodes
        if "aten." in str(node.target)
    ]


@case
def delegates_saved_and_loaded() -> Example:
    def lower(module: nn.Module, args: Args) -> Any:
        saved = delegated(module, args).exported_program()
        OWN.find("exir", "save")(saved, file := io.BytesIO())
        file.seek(0)
        config = OWN.make("exir", "EdgeCompileConfig", _check_ir_validity=False)
        loaded = OWN.find("exir", "load")(file)
        assert origins(loaded) == origins(saved), f"{origins(saved)} became {origins(loaded)}"
        return OWN.find("exir", "EdgeProgramManager")(loaded, compile_config=config)

    inner, args = arithmetic()
    return Example(Composed(inner), args, lower=lower)


@case(kind={"constants": Constants, "views": Views, "delegates": Layers})
def file_read_and_written_again(kind: type[Constants | Views | Layers]) -> Example:
    """The file is also printed, as a user would to see what is in it."""

    def lower(module: nn.Module, args: Args) -> Any:
        edge = (delegated if kind is Layers else to_edge)(module, args)
        keep = OWN.find("exir.passes.init_mutable_pass", "InitializedMutableBufferPass")(["count"])
        # Stack traces cannot be emitted for a cast that a pass has added, or for a branch.
        manager = edge.to_executorch(OWN.backend(passes=[keep], emit_stacktrace=kind is Layers))
        # The short form refuses a buffer that has a first value.
        for verbose in (True,) if kind is Constants else (False, True):
            manager.dump_executorch_program(verbose, text := io.StringIO())
            for operator in manager.executorch_program.execution_plan[0].operators:
                assert operator.name in text.getvalue(), f"the dump lacks {operator.name}"
        home = "exir._serialize._program"
        parts = OWN.find(home, "deserialize_pte_binary")(manager.buffer)
        return bytes(OWN.find(home, "serialize_pte_binary")(parts, extract_delegate_segments=True))

    model = kind().eval()
    return Example(model, model.inputs(), lower=lower)


@case
def captured() -> Example:
    """`exir.capture` is older than `torch.export`, and is still public."""

    def lower(module: nn.Module, args: Args) -> Any:
        return OWN.find("exir", "capture")(module, args).to_edge().to_executorch().buffer

    return Example(*arithmetic(), lower=lower)
