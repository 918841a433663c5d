# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""XNNPACK's partitioner takes a max over one dimension, and the backend then refuses it.

Expected: it lowers, in the delegate or outside it.
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower


class Model(torch.nn.Module):
    def forward(self, x):
        return x.max(2).values


model, inputs = Model(), (torch.randn(1, 2, 11, 7),)
model(*inputs)
exported = torch.export.export(model, inputs)
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
