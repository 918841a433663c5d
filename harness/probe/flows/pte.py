"""What the flows that end in a `.pte` file share: finishing, storing and running it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from harness.probe import compat
from harness.probe.authoring.calls import Outputs, Runner
from harness.probe.flows.definition import Line, Stored
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits

_INITIALISING = (
    "from executorch.exir import ExecutorchBackendConfig",
    "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass",
)


def finish(trial: Trial, edge: Any) -> Any:
    with trial.stage("program"):
        finished = compat.to_executorch(edge)
        trial.observe("program", finished.exported_program())
        trial.observe_file(finished.buffer)
        plans = finished.executorch_program.execution_plan  # One for each method.
        trial.measure("planned_memory", sum(sum(plan.non_const_buffer_sizes) for plan in plans))
    return finished


def store(trial: Trial, finished: Any) -> Stored:
    path = Path("program.pte").absolute()
    path.write_bytes(finished.buffer)
    signature = finished.exported_program().graph_signature
    inputs = [spec.arg.name for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    mutated = [s.target for s in signature.output_specs if s.kind.name == "USER_INPUT_MUTATION"]
    return Stored(path, tuple(map(inputs.index, mutated)))


def run(stored: Stored) -> Runner:
    from executorch.runtime import Runtime
    from torch.utils._pytree import tree_leaves

    # From a file, as users do: some faults do not show from bytes.
    program = Runtime.get().load_program(stored.path)
    method, mutated = program.load_method("forward"), stored.mutated

    def call(args: tuple[Any, ...], kwargs: dict[str, Any], _keep_alive: Any = program) -> Outputs:
        values = list(method.execute(tree_leaves((args, kwargs))))
        return Outputs(values[len(mutated) :], dict(zip(mutated, values, strict=False)))

    return call


def lines(traits: Traits, edge: str, imports: tuple[str, ...]) -> list[Line]:
    """Give a script's lines from `edge`, the expression for the edge program, up to the run."""
    passes = f"passes=[InitializedMutableBufferPass({traits.mutable_buffers})]"
    config = f"ExecutorchBackendConfig({passes})" if traits.mutable_buffers else ""
    finishing = f"lowered = edge.to_executorch({config})"
    writing = 'Path("repro.pte").write_bytes(lowered.buffer)'
    loading = 'program = Runtime.get().load_program(Path("repro.pte"))'
    return [
        Line("edge", f"edge = {edge}", imports, "edge.exported_program()"),
        Line("program", finishing, _INITIALISING if config else (), "lowered.exported_program()"),
        Line("program", writing, ("from pathlib import Path",)),
        Line("load", loading, ("from executorch.runtime import Runtime",)),
        Line("load", 'method = program.load_method("forward")'),
    ]
