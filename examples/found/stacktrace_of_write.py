# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""`emit_stacktrace=True` stops the lowering of a program that writes to a buffer.

The emitter reads `meta["stack_trace"]` of each operator. The `copy_` that executorch adds to write
the buffer back has none.

Expected: the program lowers, as it does without the option.
"""

import torch
from executorch.exir import ExecutorchBackendConfig, to_edge


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * x


edge = to_edge(torch.export.export(Model(), (torch.ones(3),)))
edge.to_executorch(ExecutorchBackendConfig(emit_stacktrace=True))
