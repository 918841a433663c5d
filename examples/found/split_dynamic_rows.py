# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""A `split` fixes a dynamic first size at the example's, so a larger input ends in error 0x10.

The edge verifier's `EdgeOpArgValidator` takes the `len()` of a piece of the result. That guards
on the size, and the program then has room for only the 3 rows of the example.

Expected: the program takes 5 rows, as it does with `EdgeCompileConfig(_check_ir_validity=False)`.
"""

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime


class Model(torch.nn.Module):
    def forward(self, x):
        return x.split(3, dim=1)


sizes = ({0: torch.export.Dim("rows", max=5)},)
exported = torch.export.export(Model(), (torch.ones(3, 6),), dynamic_shapes=sizes)
program = Runtime.get().load_program(to_edge(exported).to_executorch().buffer)
program.load_method("forward").execute((torch.ones(5, 6),))
