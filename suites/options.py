"""Lowering options that users commonly set, each on a module that it has much to do in.

A case is skipped on a release that lacks its option. Each module holds many small parts, since
lowering has a large fixed cost. They avoid the faults in examples/found, because one failing part
would hide the rest.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from _common import Function
from _lowering import PORTABLE, XNNPACK, Lowering
from _option_modules import (
    Attention,
    Cache,
    Constants,
    Decoder,
    Layers,
    Moves,
    PerToken,
    Precisions,
    Views,
    Writes,
)

from harness import Example, case, skip

Setting = Callable[[], Any]
QUANTIZER = "backends.xnnpack.quantizer.xnnpack_quantizer"
PARTITIONER = "backends.xnnpack.partition.xnnpack_partitioner"

# The passes that backends share, by module and class. Each must leave a graph's answers alone.
SHARED_PASSES = {
    "duplicates": [
        "exir.passes.cse_pass.CSEPass",
        "backends.transforms.fuse_duplicate_users_pass.FuseDuplicateUsersPass",
        "backends.transforms.merge_split_concat_chain.MergeSplitConcatChainPass",
        "backends.transforms.remove_clone_ops.RemoveCloneOpsTransform",
    ],
    "views": [
        "backends.transforms.replace_squeeze_unsqueeze_with_view."
        "ReplaceSqueezeAndUnsqueezeWithViewPass",
        "backends.transforms.replace_nop_transpose_or_permute_with_view."
        "ReplaceNopTransposeOrPermuteWithViewPass",
        "backends.transforms.fuse_view_copy.FuseViewCopyTransform",
        "backends.transforms.collapse_view_copy.CollapseViewCopyPass",
        "backends.transforms.view_copy_to_squeeze_unsqueeze.ViewCopyToSqueezeUnsqueezePass",
    ],
    "permutes": [
        "backends.transforms.remove_permutes_around_elementwise_ops."
        "RemovePermutesAroundElementwiseOps",
        "backends.transforms.postpone_permute_below_squeeze_view."
        "PostponePermuteOpBelowSqueezeOrUnsqueezeLikeView",
        "backends.transforms.fuse_cascaded_transpose_or_permute_ops."
        "FuseCascadedTransposeOrPermuteOps",
        "backends.transforms.fuse_transpose_or_permute_op_pairs_pass."
        "FuseTransposeOrPermuteOpPairsPass",
    ],
    "propagation": [
        "backends.transforms.propagate_view_copy_permute_pass.PropagateViewCopyPermuteDownPass",
        "backends.transforms.propagate_view_copy_permute_pass.PropagateViewCopyPermuteUpPass",
    ],
}


def initialised(**settings: Any) -> Any:
    """A flow adds nothing to a case's own config, so this has to keep the buffers' first values."""
    keep = PORTABLE.make(
        "exir.passes.init_mutable_pass",
        "InitializedMutableBufferPass",
        patterns=["cache", "total", "count"],
    )
    return PORTABLE.backend(passes=[keep], **settings)


def planner(name: str) -> Any:
    algorithm = PORTABLE.find("exir.memory_planning", name)
    suite = "MemoryPlanningAlgorithmSuite"
    return PORTABLE.make("exir.memory_planning", suite, algo_list=[algorithm])


def banked() -> Any:
    """Plan into a small fast bank and a large slow one, so that some values have to spill."""
    home = "exir.banked_memory_planning"
    bank = PORTABLE.find(home, "Bank")
    banks = PORTABLE.find(home, "TargetMemoryMap")([bank("fast", 512, 1), bank("slow", 2**16, 2)])
    planning = PORTABLE.find(home, "banked_memory_planning_pass")(banks)
    return PORTABLE.backend(memory_planning_pass=planning)


def reuses_memory_safely(program: Any) -> None:
    allocated = dict.fromkeys(
        ("alloc_graph_input", "alloc_graph_output", "alloc_mutable_buffers"), True
    )
    verifier = PORTABLE.find("exir.memory_planning", "Verifier")(program.graph_module, **allocated)
    assert verifier.verify_storage_reuse() > 0, "no two values share memory"


def int8_shapes(program: Any) -> list[Any]:
    """Give the shapes of the int8 weights that XNNPACK holds, less their zero points."""
    weights = XNNPACK.delegated_weights(program)
    return sorted(w.shape for w in weights if w.dtype is torch.int8 and w.any())


def apart(module: Any, args: tuple[Any, ...]) -> Any:
    """Tag a module's weights, so that a delegate puts them in the same `.ptd` file as the rest."""
    tag = XNNPACK.find(
        "exir.passes.external_constants_pass", "delegate_external_constants_pass_unlifted"
    )
    graph = torch.export.export(module, args).module()
    tag(graph, lambda node: "_default_external_constant")
    return graph


def called_twice(model: Writes | Cache | Constants, setting: Setting) -> Example:
    return Example(
        model,
        model.inputs(),
        more_args=[model.inputs()],
        backend_config=setting(),
        flows=["portable"],
    )


@case(
    setting={
        "reinplace": lambda: initialised(run_reinplace_pass=True),
        "constant_propagation": lambda: initialised(do_quant_fusion_and_const_prop=True),
    }
)
def writes(setting: Setting) -> Example:
    return called_twice(Writes(), setting)


@case
def reinplaced_cache() -> Example:
    return called_twice(Cache(), lambda: initialised(run_reinplace_pass=True))


@case(
    setting={
        "constant_propagation": lambda: initialised(do_quant_fusion_and_const_prop=True),
        "external": lambda: initialised(
            external_constants=True, segment_alignment=4096, constant_tensor_alignment=64
        ),
    }
)
def constants(setting: Setting) -> Example:
    return called_twice(Constants(), setting)


@case(
    setting={
        "view_copy": lambda: PORTABLE.backend(remove_view_copy=False),
        "banks": banked,
        "planning": lambda: PORTABLE.planning(
            memory_planning_algo=planner("naive"),
            alloc_graph_input=False,
            alloc_graph_output=False,
            alignment=64,
        ),
    }
)
def views(setting: Setting) -> Example:
    model = Views()
    x, y = model.inputs()
    return Example(
        model,
        (x, y),
        dynamic_shapes=({0: torch.export.Dim("rows", max=5)}, None),
        more_args=[(model.inputs(5)[0], -y)],
        backend_config=setting(),
        flows=["portable"],
    )


@case(names=SHARED_PASSES)
def shared_passes(names: list[str]) -> Example:
    model = Moves()
    passes = [PORTABLE.make(*name.rsplit(".", 1)) for name in names]
    return Example(model, model.inputs(), passes=passes, flows=["portable"])


@case(name={name.rpartition(".")[2]: name for names in SHARED_PASSES.values() for name in names})
def shared_pass(name: str) -> Example:
    """A pass that has stopped working still gives right answers, so it must change the graph."""
    model, before = Moves(), list[Any]()

    def note(graph_module: Any) -> Any:
        before[:] = [node.target for node in graph_module.graph.nodes]
        return PORTABLE.find("exir.pass_base", "PassResult")(graph_module, False)

    def has_changed(program: Any) -> None:
        after = [node.target for node in program.graph.nodes]
        assert after != before, "the pass changed nothing: it is broken, or has nothing left to do"

    passes = [note, PORTABLE.make(*name.rsplit(".", 1))]
    checks = {"edge": has_changed}
    return Example(model, model.inputs(), passes=passes, checks=checks, flows=["portable"])


@case
def verified_memory_plan() -> Example:
    model = Moves()
    config = PORTABLE.backend(remove_view_copy=False)  # A view shares its base's memory.
    checks = {"program": reuses_memory_safely}
    return Example(model, model.inputs(), backend_config=config, checks=checks, flows=["portable"])


@case
def constant_methods() -> Example:
    values = {"size": 3, "scale": 0.5, "flag": True, "name": "tiny", "sizes": [1, 2]}
    values["table"] = torch.randn(2, 3)
    model = Function(torch.sin)
    return Example(model, (torch.randn(3),), constant_methods=values, flows=["portable"])


@case(skip_dim_order={"on": False, "off": True})
def dim_order(skip_dim_order: bool) -> Example:
    """The default has changed between releases, so both are named."""
    model = Function(lambda x, y: ((x + y).clone().t().contiguous(), torch.empty_like(x).copy_(y)))
    args = (torch.randn(2, 3), torch.arange(3))
    config = PORTABLE.make("exir", "EdgeCompileConfig", _skip_dim_order=skip_dim_order)
    return Example(model, args, compile_config=config, flows=["portable"])


@case(lowering={"portable": PORTABLE, "xnnpack": XNNPACK})
def methods(lowering: Lowering) -> Example:
    step, read = ((name, (torch.randn(1, 8),)) for name in ("step", "read"))
    return Example(
        Decoder(),
        (torch.randn(4, 8),),
        calls=[step, read, step, read],
        backend_config=lowering.planning(share_mutable_buffers=True),
        flows=[lowering.flow],
    )


@case
def per_operator_delegates() -> Example:
    """There are many delegates, and their data is inside the program, not in segments after it."""
    model = Layers().eval()
    return Example(
        model,
        model.inputs(),
        partitioners=[XNNPACK.make(PARTITIONER, "XnnpackPartitioner", per_op_mode=True)],
        backend_config=XNNPACK.backend(extract_delegate_segments=False, delegate_alignment=64),
        flows=["xnnpack"],
    )


@case(kind={"layers": Layers, "attention": Attention})
def without_transform_passes(kind: type[Layers | Attention]) -> Example:
    """Many users give only a partitioner. The flow adds no passes to a case that brings one."""
    model = kind().eval()
    partitioners = [XNNPACK.make(PARTITIONER, "XnnpackPartitioner")]
    return Example(model, model.inputs(), partitioners=partitioners, flows=["xnnpack"])


def with_flag(model: Precisions | Attention, flag: str, matrices: int) -> Example:
    """The partitioner ignores a flag that it does not know, so the weights must show it."""

    def holds_the_matrices(program: Any) -> None:
        held = sum(weight.dim() == 2 for weight in XNNPACK.delegated_weights(program))
        left = [node for node in program.graph.nodes if "mm." in str(node.target)]
        assert (held, left) == (matrices, []), f"XNNPACK holds {held} matrices, and left {left}"

    return Example(
        model.eval(),
        model.inputs(),
        partitioners=[XNNPACK.find(PARTITIONER, "XnnpackPartitioner")(**{flag: True})],
        checks={"edge": holds_the_matrices},
        flows=["xnnpack"],
    )


@case
def delegated_bfloat16() -> Example:
    return with_flag(Precisions(), "enable_bf16", matrices=2)


@case
def weights_as_delegate_inputs() -> Example:
    return with_flag(Attention(), "force_non_static_weights_for_f32_linear", matrices=0)


@case
def xnnpack_configs() -> Example:
    """The passes and configs that the XNNPACK backend offers."""
    model = Attention().eval()
    home = "backends.xnnpack.utils.configs"
    return Example(
        model,
        model.inputs(),
        compile_config=XNNPACK.make(home, "get_xnnpack_edge_compile_config"),
        passes=XNNPACK.make(home, "get_transform_passes"),
        backend_config=XNNPACK.make(home, "get_xnnpack_executorch_backend_config"),
        flows=["xnnpack"],
    )


@case
def delegated_weights_external() -> Example:
    layers = Layers().eval()
    args = layers.inputs()
    config = XNNPACK.backend(external_constants=True)
    return Example(apart(layers, args), args, backend_config=config, flows=["xnnpack"])


@case(dynamic={"static": False, "dynamic": True})
def quantized_per_channel(dynamic: bool) -> Example:
    model = Layers().eval()
    quantizer = XNNPACK.quantizer(is_per_channel=True, is_dynamic=dynamic)
    return Example(model, model.inputs(), quantizer=quantizer, flows=["xnnpack"])


@case(
    partitioner={"all": "XnnpackPartitioner", "dynamic": "XnnpackDynamicallyQuantizedPartitioner"}
)
def quantized_attention(partitioner: str) -> Example:
    """Layers that share an input also share its scale, which ties their partitions together."""
    model = Attention().eval()
    return Example(
        model,
        model.inputs(),
        quantizer=XNNPACK.quantizer(is_per_channel=True, is_dynamic=True),
        partitioners=[XNNPACK.make(PARTITIONER, partitioner)],
        flows=["xnnpack"],
    )


@case
def quantized_per_tensor() -> Example:
    """The partitioner takes only what is statically quantised."""
    model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    return Example(
        model,
        (torch.randn(5, 6),),
        quantizer=XNNPACK.quantizer(),
        partitioners=[XNNPACK.make(PARTITIONER, "XnnpackQuantizedPartitioner")],
        flows=["xnnpack"],
    )


@case
def quantized_in_parts() -> Example:
    """Each way to choose what is quantised picks one layer, and the last layer stays in float."""
    nn, quantizer = torch.nn, XNNPACK.make(QUANTIZER, "XNNPACKQuantizer")
    config = partial(XNNPACK.make, QUANTIZER, "get_symmetric_quantization_config")
    quantizer.set_module_name("2", config())
    quantizer.set_module_type(Function, config())
    quantizer.set_operator_type(torch.ops.aten.conv2d.default, config(is_per_channel=True))
    doubled = Function(lambda x: (x * x.sigmoid()).relu() + x)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), doubled, nn.Linear(6, 8), nn.Linear(8, 3))

    def two_layers_are_int8(program: Any) -> None:
        shapes = int8_shapes(program)
        assert shapes == [(4, 3, 1, 1), (8, 6)], f"the int8 weights are {shapes}"

    checks = {"edge": two_layers_are_int8}
    args = (torch.randn(1, 3, 6, 6),)
    return Example(model, args, quantizer=quantizer, checks=checks, flows=["xnnpack"])


@case
def quantized_after_strict_export() -> Example:
    """Only a strict export has the sources by which the quantizer finds a pooling layer."""
    nn, quantizer = torch.nn, XNNPACK.quantizer(is_per_channel=True)
    quantizer.set_filter_function(lambda node: node.target is not torch.ops.aten.linear.default)
    layers = nn.Conv2d(3, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 8), nn.ReLU()

    def only_the_convolution_is_int8(program: Any) -> None:
        assert int8_shapes(program) == [(8, 3, 1, 1)], f"these are int8: {int8_shapes(program)}"

    return Example(
        nn.Sequential(*layers),
        (torch.randn(4, 3, 6, 6) + 1,),
        strict=True,
        quantizer=quantizer,
        checks={"edge": only_the_convolution_is_int8},
        flows=["xnnpack"],
    )


@case(there_and_back={"once": False, "and_back": True})
def quantized_around_a_format_change(there_and_back: bool) -> Example:
    """The model's own change of format meets those that XNNPACK adds, between quantised layers."""

    def change(x: torch.Tensor) -> torch.Tensor:
        x = x.to(memory_format=torch.channels_last)
        return x.to(memory_format=torch.contiguous_format, copy=True) if there_and_back else x

    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 1), Function(change), torch.nn.Conv2d(4, 2, 3), torch.nn.Flatten()
    )
    args = (torch.randn(1, 3, 6, 6),)
    return Example(model, args, quantizer=XNNPACK.quantizer(), flows=["xnnpack"])


@case
def quantized_per_token() -> Example:
    XNNPACK.find("exir", "to_edge")  # Importing it defines the quantising operators.

    def is_delegated(program: Any) -> None:
        assert int8_shapes(program) == [(16, 64)], f"these are int8: {int8_shapes(program)}"

    args = (torch.randn(2, 3, 64),)
    return Example(PerToken(), args, checks={"edge": is_delegated}, flows=["xnnpack"])


@case
def quantized_dynamic_qat() -> Example:
    quantizer = XNNPACK.quantizer(is_qat=True, is_dynamic=True, is_per_channel=True)
    model = torch.nn.Linear(6, 8)
    return Example(model, (torch.randn(5, 6),), quantizer=quantizer, flows=["xnnpack"])


@case
def quantized_per_tensor_qat() -> Example:
    """It has no batch norm, since preparing one for QAT takes a minute."""
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), torch.nn.ReLU(), torch.nn.Linear(6, 3))
    quantizer = XNNPACK.quantizer(is_qat=True)
    return Example(model, (torch.randn(1, 3, 6, 6),), quantizer=quantizer, flows=["xnnpack"])


@case
def quantized_by_torchao() -> Example:
    """A small language model's recipe: 4-bit weights in groups, and a quantised embedding."""
    config = XNNPACK.backend(do_quant_fusion_and_const_prop=True)
    from torchao import quantization as ao

    if not hasattr(ao, "IntxUnpackedToInt8Tensor"):
        skip("this pin's torchao makes weights that export must first unwrap", flows=["xnnpack"])
    model = torch.nn.Sequential(
        torch.nn.Embedding(10, 64),
        torch.nn.Linear(64, 32),
        torch.nn.SiLU(),
        torch.nn.Linear(32, 16, bias=False),
    ).eval()
    int4 = torch.int4  # type: ignore[attr-defined]
    ao.quantize_(
        model,
        ao.IntxWeightOnlyConfig(int4, ao.PerGroup(32)),
        lambda layer, name: isinstance(layer, torch.nn.Embedding),
    )
    ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(int4, ao.PerGroup(32)))
    return Example(model, (torch.randint(10, (1, 5)),), backend_config=config, flows=["xnnpack"])
