# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""XNNPACK's partitioner takes a PReLU of a 2-d input, and the backend then fails an assertion.

Expected: it lowers, in the delegate or outside it.
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

model, inputs = torch.nn.PReLU(3).eval(), (torch.randn(2, 3),)
model(*inputs)
exported = torch.export.export(model, inputs)
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
