# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""A view of a `cond`'s result reads the wrong memory, and the runtime reports no error.

The view gets the fixed address that was planned for the result. The branch never writes there,
because it hands over its own tensor with a `MoveCall`.

Expected: the program returns sin(x) + 1, as eager does and as it does with
`ExecutorchBackendConfig(remove_view_copy=False)`.
"""

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime


class Model(torch.nn.Module):
    def forward(self, flag, x):
        return torch.cond(flag, lambda x: x.sin(), lambda x: x.cos(), (x,)).view(2, 2) + 1


model, inputs = Model(), (torch.tensor(True), torch.arange(4.0))
finished = to_edge(torch.export.export(model, inputs)).to_executorch()
program = Runtime.get().load_program(finished.buffer)
torch.testing.assert_close(program.load_method("forward").execute(inputs), [model(*inputs)])
