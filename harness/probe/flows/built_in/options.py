"""The twins of `portable` and `xnnpack` that set a lowering option for every case."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from harness.probe.authoring.cases import Example
from harness.probe.flows import pte
from harness.probe.flows.built_in import portable, xnnpack
from harness.probe.flows.flow import Flow

_SINCE = {"executorch": "1.0"}
_PARTITIONER = f"from {xnnpack.BACKEND}.partition.xnnpack_partitioner import XnnpackPartitioner"
_NAIVE = (
    "memory_planning_pass=MemoryPlanningPass(MemoryPlanningAlgorithmSuite([naive]), "
    "alloc_graph_input=False, alloc_graph_output=False)"
)


def _twin(name: str, to_edge: pte.ToEdge, sources: Sequence[str], **settings: Any) -> Flow:
    """Make a flow that honours no option of a case's, which might undo the flow's own."""
    plain = name.partition("-")[0]
    warm_up = list(dict.fromkeys(["portable", plain]))
    usual: dict[str, Any] = {"since": _SINCE, "honours": (), "warm_up": warm_up}
    return pte.flow(
        to_edge, name=name, sources=sources, delegates=plain != "portable", **usual | settings
    )


def _without_dim_order(example: Example) -> list[str]:
    return [
        "from executorch.exir import EdgeCompileConfig, to_edge",
        "edge = to_edge(exported, compile_config=EdgeCompileConfig(_skip_dim_order=True))",
    ]


def _saved_and_loaded(example: Example) -> list[str]:
    return [
        "from executorch import exir",
        'exir.save(exir.to_edge(exported).exported_program(), "edge.pt2")',
        'edge = exir.EdgeProgramManager(exir.load("edge.pt2"))',
    ]


def _per_operator(example: Example) -> list[str]:
    partitioners = "[XnnpackPartitioner(per_op_mode=True)]"
    return [_PARTITIONER, *pte.delegating(example, partitioners=partitioners)]


def _to_backend(example: Example) -> list[str]:
    return [
        _PARTITIONER,
        *_without_dim_order(example),
        "edge = edge.to_backend(XnnpackPartitioner())",
    ]


FLOWS = [
    _twin(
        "portable-reinplace",
        portable.to_edge,
        ["exir/passes/reinplace.py"],
        config=pte.Config(["run_reinplace_pass=True"]),
    ),
    _twin(
        "portable-const-prop",
        portable.to_edge,
        ["exir/passes/constant_prop_pass.py"],
        config=pte.Config(["do_quant_fusion_and_const_prop=True"]),
    ),
    _twin(
        "portable-external",
        portable.to_edge,
        ["exir/passes/external_constants_pass.py", "extension/flat_tensor"],
        config=pte.Config(["external_constants=True"]),
    ),
    _twin(
        "portable-naive",
        portable.to_edge,
        [],
        config=pte.Config(
            [_NAIVE, "remove_view_copy=False"],
            imports=[
                "from executorch.exir.memory_planning import MemoryPlanningAlgorithmSuite, naive",
                "from executorch.exir.passes import MemoryPlanningPass",
            ],
        ),
    ),
    _twin("portable-no-dim-order", _without_dim_order, []),
    _twin("portable-saved", _saved_and_loaded, ["exir/serde"]),
    _twin("xnnpack-per-op", _per_operator, ["backends/xnnpack/partition/xnnpack_partitioner.py"]),
    _twin("xnnpack-to-backend", _to_backend, ["backends/xnnpack/_passes/convert_to_linear.py"]),
]
