"""Export to ONNX and run with onnxruntime. The flow takes its name, `onnx`, from this file."""

from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness import Flow, Runner, Stored, Trial, needs

needs(packages=["onnx", "onnxruntime", "onnxscript"], preload=["onnxscript"])

# What `load` does, as a script from `harness repro --script` says it.
MODULE = """session = onnxruntime.InferenceSession("model.onnx", None, ["CPUExecutionProvider"])
def module(*args, **kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    feed = {i.name: t.contiguous().numpy() for i, t in zip(session.get_inputs(), tensors)}
    return exported.call_spec.out_spec.unflatten(map(torch.from_numpy, session.run(None, feed)))"""


def lower(trial: Trial) -> Stored:
    exported = trial.export()
    path = Path("model.onnx")  # Each attempt has an empty working directory.
    with trial.stage("convert"):
        trial.quote('torch.onnx.export(exported, (), dynamo=True).save("model.onnx")')
        torch.onnx.export(exported, (), dynamo=True, verbose=False).save(path)
        trial.observe_file(path.read_bytes())
    trial.quote("import onnxruntime", MODULE, stage="load")
    weights = Path("model.onnx.data")  # Only a model of over 2 GB has them apart.
    return Stored(path, weights if weights.exists() else None)


def load(stored: Stored) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Cells are parallel already.
    session = onnxruntime.InferenceSession(stored.path, options, ["CPUExecutionProvider"])

    def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        feed = {
            wanted.name: tensor.contiguous().numpy()
            for wanted, tensor in zip(session.get_inputs(), tensors, strict=True)
        }
        return [torch.from_numpy(output) for output in session.run(None, feed)]

    return run


FLOW = Flow(
    lower,
    load=load,
    runtime="onnxruntime",
    # Earlier releases have only the TorchScript exporter, which takes no ExportedProgram.
    since={"torch": "2.5"},
    keeps_layout=False,
    packs=True,
    script=True,
)
