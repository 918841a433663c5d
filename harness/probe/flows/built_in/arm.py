"""The flows of Arm's backends: `tosa`, `tosa-int8`, `ethos-u` and `cortex-m`.

The host's runtime has none of these backends. So what a flow runs, if anything, is the edge graph
in Python. No device runs TOSA as it is, so those flows write no `.pte` file, like Arm's example.
"""

from __future__ import annotations

import copy
import importlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from harness.probe import compat
from harness.probe.authoring.calls import runner_of
from harness.probe.authoring.cases import Example, skip
from harness.probe.flows import pte
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial

_ARM, _CORTEX_M = "executorch.backends.arm", "executorch.backends.cortex_m"
_FLOAT, _INT8 = "TOSA-1.0+FP", "TOSA-1.0+INT"
_U55 = """compile_spec = EthosUCompileSpec(
    target="ethos-u55-128", system_config="Ethos_U55_High_End_Embedded", memory_mode="Shared_Sram"
)"""
_CORTEX_M_CONFIG = """aten = torch.ops.aten
activations = [aten.hardsigmoid, aten.hardsigmoid_, aten.hardswish, aten.hardswish_]
config = EdgeCompileConfig(
    preserve_ops=[aten.linear.default, *(each.default for each in activations)],
    _check_ir_validity=False,
    _core_aten_ops_exception_list=[aten.max_pool2d.default],
)"""
# The dispatch does not reach into a branch or a loop, and raises where it meets no delegate.
_ON_REFERENCE_MODEL = """def on_reference_model(forward, *args, **kwargs):
    with TosaReferenceModelDispatch():
        return forward(*args, **kwargs)

for graph in module.modules():
    if any(isinstance(child, LoweredBackendModule) for child in graph.children()):
        graph.forward = partial(on_reference_model, graph.forward)"""


def _make_edge(trial: Trial, to_edge: pte.ToEdge, quantizer: pte.MakeQuantizer | None) -> Any:
    """Take the stages up to `edge`. Arm's observers refuse NaN, which no integer stands for."""
    import torch

    given = [leaf for call in trial.eager for leaf in call.inputs + call.outputs]
    if quantizer and any(leaf.isnan().any() for leaf in given if isinstance(leaf, torch.Tensor)):
        skip("the case takes or gives NaN, on which a quantizer cannot be calibrated")
    return pte.make_edge(trial, to_edge, quantizer)


def _lower_to_tosa(trial: Trial, spec: str) -> Any:
    """Lower a trial to TOSA, and give a runner that calls its delegates in the reference model."""
    making = [
        f"from {_ARM}.tosa.compile_spec import TosaCompileSpec",
        f'compile_spec = TosaCompileSpec("{spec}")',
    ]
    to_edge = partial(_delegating, making, f"{_ARM}.tosa.partitioner", "TOSAPartitioner")
    quantizer = partial(_quantizer, making, "TOSAQuantizer") if spec == _INT8 else None
    edge = _make_edge(trial, to_edge, quantizer)
    with trial.stage("load"):
        variables = trial.execute(
            f"from {_ARM}.test.runner_utils import TosaReferenceModelDispatch",
            "from executorch.exir.lowered_backend_module import LoweredBackendModule",
            "module = edge.exported_program().module()",
            _ON_REFERENCE_MODEL,
            edge=edge,
            partial=partial,
        )
    return runner_of(variables["module"])


def _lower_to_ethos_u(trial: Trial) -> None:
    making = [f"from {_ARM}.ethosu import EthosUCompileSpec", _U55]
    to_edge = partial(_delegating, making, f"{_ARM}.ethosu", "EthosUPartitioner")
    quantizer = partial(_quantizer, making, "EthosUQuantizer")
    _write_program(trial, _make_edge(trial, to_edge, quantizer))


def _write_program(trial: Trial, edge: Any) -> None:
    finished = pte.make_program(trial, edge, pte.Config(["extract_delegate_segments=False"]))
    trial.quote('Path("repro.pte").write_bytes(lowered.buffer)')
    Path("program.pte").write_bytes(finished.buffer)


def _quantizer(making: list[str], name: str) -> list[str]:
    """Give the statements that make an Arm `quantizer`, after those `making` its compile spec."""
    return [
        *making,
        f"from {_ARM}.quantizer import {name}, get_symmetric_quantization_config",
        f"quantizer = {name}(compile_spec)",
        "quantizer.set_global(get_symmetric_quantization_config())",
    ]


def _delegating(making: list[str], home: str, name: str, example: Example) -> list[str]:
    """Give the statements that hand a case to the partitioner `name` of the module `home`."""
    config = "EdgeCompileConfig(_check_ir_validity=False)"
    return [
        *making,
        f"from {home} import {name}",
        "from executorch.exir import EdgeCompileConfig",
        *pte.delegating(example, partitioners=f"[{name}(compile_spec)]", compile_config=config),
    ]


def _lower_to_cortex_m(trial: Trial) -> Any:
    quantizer = [
        f"from {_CORTEX_M}.quantizer.quantizer import CortexMQuantizer",
        "quantizer = CortexMQuantizer()",
    ]
    edge = _make_edge(trial, _replacing_operators, quantizer.copy)
    trial.begin("program")  # `to_executorch` changes the edge graph, so that is copied first.
    copying = "module = copy.deepcopy(edge.exported_program().module())"
    module = trial.execute(copying, edge=edge, copy=copy)["module"]
    _write_program(trial, edge)
    return runner_of(module)


def _replacing_operators(example: Example) -> list[str]:
    """Give the statements that make the edge graph, with Cortex-M's operators in it."""
    if compat.cortex_m_has_config():
        name = "cortex_m_edge_compile_config"
        steps = [f"from {_CORTEX_M}.edge_compile_config import {name}", f"config = {name}()"]
    else:
        steps = ["import torch", "from executorch.exir import EdgeCompileConfig", _CORTEX_M_CONFIG]
    steps.append(f"from {_CORTEX_M}.passes.cortex_m_pass_manager import CortexMPassManager")
    if compat.cortex_m_passes_are_a_transform():
        return steps + pte.delegating(
            example, passes="CortexMPassManager()", compile_config="config"
        )
    return [
        *steps,
        "from executorch.exir import to_edge",
        "edge = to_edge(exported, compile_config=config)",
        'edge._edge_programs["forward"] = CortexMPassManager(edge.exported_program()).transform()',
    ]


def _tosa_operators(spec: str) -> set[str]:
    """Name the operators in the partitioner's tables for a TOSA specification."""
    from executorch.backends.arm.tosa.specification import TosaSpecification

    support = importlib.import_module(f"{_ARM}.operator_support.tosa_supported_operators")
    listed = support.TOSA_PRO_INT_SupportList if spec == _INT8 else support.TOSA_PRO_FP_SupportList
    checks = support.get_registered_tosa_support_checks(TosaSpecification.create_from_string(spec))
    return _names([*listed, *(target for check in checks for target in check.targets)])


def _tosa_int8_operators() -> set[str]:
    """Name those of the quantizer's table too, which it decomposes before the partitioner runs."""
    table = importlib.import_module(f"{_ARM}.quantizer.quantizer_support")
    patterns = table.TOSA_QUANTIZER_SUPPORT_DICT
    return _tosa_operators(_INT8) | _names([pattern[0] for pattern in patterns])


def _ethos_u_operators() -> set[str]:
    from executorch.backends.arm.operator_support.ethos_u55_support import EthosU55NotSupported

    return _tosa_operators(_INT8) - _names(EthosU55NotSupported.unsupported_ops)


def _cortex_m_operators() -> set[str]:
    support = importlib.import_module(f"{_CORTEX_M}.quantizer.quantizer_support")
    return _names([pattern[0] for pattern in support.CORTEX_M_QUANTIZER_SUPPORT_DICT])


def _names(operators: Collection[Any]) -> set[str]:
    from harness.probe.checks.graphs import operator_name

    return {name for name in map(operator_name, operators) if name.startswith("aten.")}


# In 1.3 the extra cannot be met, as Vela pins an older flatbuffers than TOSA's tools do. Arm's own
# installer ignores what they require, and an exact version does that here.
_PACKAGES = ("executorch[ethos-u]", "flatbuffers==25.2.10")
# Cortex-M builds on Arm's passes, and those import TOSA's tools too.
_flow = partial(Flow, packs=True, script=True, packages=_PACKAGES)
# 1.3 is the first release that has the extra, but a commit over 1.2 may have it too.
_through_tosa = partial(
    _flow,
    since={"executorch": "1.2"},
    honours=("passes", "compile_config"),
    sources=["backends/arm"],
    static=True,  # TOSA 1.0's reference model takes over ten seconds to refuse a dynamic size.
)
FLOWS = [
    _through_tosa(
        partial(_lower_to_tosa, spec=_FLOAT),
        name="tosa",
        warm_up=["tosa"],
        preload=("tosa_reference_model",),
        operators=partial(_tosa_operators, _FLOAT),
    ),
    _through_tosa(
        partial(_lower_to_tosa, spec=_INT8),
        name="tosa-int8",
        warm_up=["tosa", "tosa-int8"],
        preload=("tosa_reference_model",),
        operators=_tosa_int8_operators,
    ),
    _through_tosa(
        _lower_to_ethos_u,
        name="ethos-u",
        runs=False,
        warm_up=["tosa", "tosa-int8", "ethos-u"],
        operators=_ethos_u_operators,
    ),
    # 1.4 is the first release whose wheel has CMSIS-NN, which the passes need.
    _flow(
        _lower_to_cortex_m,
        name="cortex-m",
        since={"executorch": "1.4"},
        warm_up=["tosa", "tosa-int8", "cortex-m"],
        operators=_cortex_m_operators,
        sources=["backends/cortex_m"],
    ),
]
