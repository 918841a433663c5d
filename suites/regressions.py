"""Public bug reports, each as the smallest module that shows it.

The numbers are issues and pull requests of pytorch/executorch. docs/compatibility.md says which
release has which fault.
"""

from typing import Any

import torch
from _common import Function
from _lowering import PORTABLE, XNNPACK

from harness import Example, case


@case
def le_broadcast_9433() -> Example:
    """The portable `le` kernel did not broadcast its second input."""
    return Example(Function(lambda x, y: x <= y), (torch.arange(6.0), torch.tensor([[2.0]])))


@case
def mul_zero_dim_8539() -> Example:
    """Multiplying by a 0-dim input aborted the runtime."""
    return Example(Function(lambda x, step: x * step), (torch.randn(3, 4), torch.tensor(2.0)))


@case
def log_softmax_float64_13551() -> Example:
    """The optimised kernel aborted on float64."""
    x = torch.randn(3, 4, dtype=torch.float64)
    return Example(Function(lambda x: x.log_softmax(-1)), (x,))


@case
def mul_broadcast_rank_10959() -> Example:
    """The optimised kernel could not size its output where the smaller input had more dims."""
    return Example(Function(lambda x, y: x * y), (torch.randn(3, 4), torch.randn(1, 1, 4)))


@case
def add_alpha_11683() -> Example:
    """XNNPACK took the addition and ignored `alpha`."""
    return Example(Function(lambda a, b: a.add(b, alpha=3)), (torch.randn(3, 4), torch.randn(3, 4)))


@case
def prelu_channels_17559() -> Example:
    """XNNPACK's PReLU with a weight for each channel was a segmentation fault."""
    return Example(torch.nn.PReLU(4), (torch.randn(1, 4, 5, 5),))


@case
def unfold_5381() -> Example:
    """`unfold` is not a core ATen operator and has no decomposition, so the verifier refuses it."""
    return Example(Function(lambda x: x.unfold(0, 2, 1)), (torch.arange(6.0),))


class Counter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.count = torch.nn.parameter.Buffer(torch.zeros(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + 1

    def put(self, value: torch.Tensor) -> torch.Tensor:
        self.count.copy_(value)
        return value + 0

    def add(self, value: torch.Tensor) -> torch.Tensor:
        # With a large temporary, this method's own plan has the buffer in another place.
        self.count.add_(value.expand(32).mean())
        return self.count + 0


@case
def shared_state_17005() -> Example:
    """Each method had a buffer of its own, so that put(5) and then add(1) gave 1, not 6."""
    return Example(
        Counter(),
        (torch.zeros(1),),
        calls=[("put", (torch.tensor([5.0]),)), ("add", (torch.tensor([1.0]),))],
        backend_config=PORTABLE.planning(share_mutable_buffers=True),
        flows=["portable"],
    )


@case
def reinplace_chain_19482() -> Example:
    """The pass overwrote a tensor that a later `index_put` still read as its values."""

    def chain(x: torch.Tensor, index: torch.Tensor, values: torch.Tensor) -> Any:
        ones = x + 1
        return ones.index_put((index,), values), x.index_put((index,), ones)

    args = (torch.zeros(2), torch.tensor([0, 1]), torch.tensor([9.0, 9.0]))
    config = PORTABLE.backend(run_reinplace_pass=True)
    return Example(Function(chain), args, backend_config=config, flows=["portable"])


class ScaledConvolution(torch.nn.Conv2d):
    def __init__(self) -> None:
        super().__init__(3, 4, 3)
        self.scale, self.offset = (torch.nn.Parameter(torch.randn(1, 3, 1, 1)) for _ in range(2))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input * self.scale + self.offset)


@case
def dynamic_quant_affine_20376() -> Example:
    """Ahead of a dynamically quantised convolution, operands by channel kept the wrong layout."""
    quantizer = XNNPACK.quantizer(is_per_channel=True, is_dynamic=True)
    image = torch.randn(1, 3, 6, 7)
    return Example(ScaledConvolution(), (image,), quantizer=quantizer, flows=["xnnpack"])


@case
def planned_memory_7995() -> Example:
    """The space of one wide tensor went to a single narrow one. Only a budget shows this."""

    def wide_then_narrow(x: torch.Tensor) -> torch.Tensor:
        y = torch.cat([x] * 8).reshape(8, -1).sum(0)
        a, b, c, d, e = y.sin(), y.cos(), y.tanh(), y.sigmoid(), y.abs()
        return (a + b) * (c + d) + e

    return Example(Function(wide_then_narrow), (torch.randn(4096),), flows=["portable"])


@case
def plain_average_pool_21862() -> Example:
    """XNNPACK left out an average pool with default arguments. Only a budget shows this."""
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.AvgPool2d(2)
    return Example(torch.nn.Sequential(*layers), (torch.randn(1, 3, 10, 10),), flows=["xnnpack"])
