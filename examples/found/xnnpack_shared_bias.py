# /// script
# requires-python = "==3.11.*"
# dependencies = ["torch==2.15.0", "executorch==1.6.0"]
# ///
"""An int8 `Linear` that is called twice adds the wrong bias in one call, with no error.

A bias is quantised with the scale of the layer's input. XNNPACK's `define_tensor` defines each
node once, so the second call reuses the integers of the first, although its scale differs.

Expected: both outputs match the converted graph. The second has five times the bias. Both are
right with `XnnpackPartitioner(per_op_mode=True)`, which gives each call a delegate of its own.
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x, y):
        return self.linear(x), self.linear(y)


torch.manual_seed(0)
model, x = Model().eval(), torch.randn(3, 8)
inputs = (x, x * 5)
quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
prepared = prepare_pt2e(torch.export.export(model, inputs).module(), quantizer)
prepared(*inputs)
converted = convert_pt2e(prepared)
exported = torch.export.export(converted, inputs)
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
outputs = program.load_method("forward").execute(inputs)
torch.testing.assert_close(outputs, list(converted(*inputs)))
