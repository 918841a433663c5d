# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""A second `cond` overwrites the result of the first, and the runtime reports no error.

Expected: the program returns sin(x) and exp(x), as eager does. It returns exp(x) twice.
"""

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime


class Model(torch.nn.Module):
    def forward(self, flag, x):
        first = torch.cond(flag, lambda x: x.sin(), lambda x: x.cos(), (x,))
        second = torch.cond(flag, lambda x: x.exp(), lambda x: x.neg(), (x,))
        return first, second


model, inputs = Model(), (torch.tensor(True), torch.arange(3.0))
finished = to_edge(torch.export.export(model, inputs)).to_executorch()
program = Runtime.get().load_program(finished.buffer)
torch.testing.assert_close(program.load_method("forward").execute(inputs), list(model(*inputs)))
