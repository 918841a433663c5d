# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""A map over a dynamic first dimension lowers and loads, and then fails for a size in its range.

Expected: every size gives what eager does.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime
from functorch.experimental import control_flow


class Model(torch.nn.Module):
    def forward(self, x):
        return control_flow.map(lambda row: torch.minimum(row, row), x)


model, shapes = Model(), ({0: torch.export.Dim("n", min=2, max=6)},)
exported = torch.export.export(model, (torch.randn(4, 2),), dynamic_shapes=shapes)
with TemporaryDirectory() as folder:
    path = Path(folder, "map.pte")
    path.write_bytes(to_edge(exported).to_executorch().buffer)
    program = Runtime.get().load_program(path)
    method = program.load_method("forward")
    for rows in (4, 6, 2, 3):
        print(f"{rows} rows")
        x = torch.randn(rows, 2)
        torch.testing.assert_close(method.execute([x])[0], model(x))
