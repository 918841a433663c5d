"""Branches and loops that stay in the graph.

executorch compiles them to jumps, and plans one memory for every path. Each case takes every path,
and comes back to the first, on one loaded program.
"""

from dataclasses import replace

import torch
from _common import Function
from functorch.experimental import control_flow
from torch import Tensor, nn
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim

from harness import Example, Output, case


def with_calls(module: nn.Module, *calls: tuple[Tensor, ...], rows: bool = False) -> Example:
    """`rows` makes the first dimension of a function's only input dynamic."""
    shapes = (({0: Dim("rows", min=2, max=8)},),) if rows else None
    return Example(module, calls[0], more_args=calls[1:], dynamic_shapes=shapes)


def positive(rows: int = 2) -> Tensor:
    return torch.rand(rows, 3) + 0.1


def either_sign() -> list[tuple[Tensor]]:
    return [(positive(),), (-positive(),), (positive(),)]


def sin_or_cos(x: Tensor) -> Tensor:
    result: Tensor = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))
    return result


@case
def cond_on_data() -> Example:
    return with_calls(Function(sin_or_cos), *either_sign())


@case
def cond_on_input() -> Example:
    module = Function(lambda flag, x: torch.cond(flag, lambda x: x + 1, lambda x: x * 3, (x,)))
    return with_calls(module, *[(torch.tensor(flag), positive()) for flag in (True, False, True)])


@case
def cond_on_size() -> Example:
    module = Function(lambda x: torch.cond(x.shape[0] > 4, lambda x: x + 1, lambda x: -x, (x,)))
    return with_calls(module, *[(positive(rows),) for rows in (3, 8, 4, 5, 2)], rows=True)


@case
def cond_at_several_sizes() -> Example:
    calls = [(positive(3),), (-positive(8),), (positive(8),), (-positive(2),)]
    return with_calls(Function(sin_or_cos), *calls, rows=True)


@case
def cond_with_two_results() -> Example:
    def forward(x: Tensor) -> Tensor:
        a, b = torch.cond(
            x.sum() > 0, lambda x: (x + 1, x.sum(0)), lambda x: (x * 2, x.amax(0)), (x,)
        )
        result: Tensor = a - b
        return result

    return with_calls(Function(forward), *either_sign())


@case
def nested_cond() -> Example:
    def outer(x: Tensor, y: Tensor) -> Tensor:
        result: Tensor = torch.cond(y.sum() > 0, sin_or_cos, lambda x: x * 5, (x,))
        return result

    signs = [(1, 1), (-1, 1), (1, -1), (1, 1)]
    return with_calls(Function(outer), *[(a * positive(), b * positive()) for a, b in signs])


class Experts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(3, 4), nn.Linear(3, 4)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = torch.cond(
            x.sum() > 0, lambda x: self.first(x), lambda x: self.second(x).relu(), (x,)
        )
        return result


@case
def cond_with_weights() -> Example:
    return with_calls(Experts(), *either_sign())


@case
def map_over_rows() -> Example:
    module = Function(lambda xs, y: control_flow.map(lambda x, y: x.sin() + y, xs, y))
    return with_calls(module, *[(positive(4), torch.randn(3)) for _ in range(2)])


@case
def map_at_several_sizes() -> Example:
    module = Function(lambda xs: control_flow.map(lambda x: x.sin() + 1, xs))
    example = with_calls(module, *[(positive(rows),) for rows in (4, 2, 8, 3)], rows=True)
    return replace(example, outputs=[Output(shape=(None, 3))])


@case
def cond_in_map() -> Example:
    signs = torch.tensor([[1.0], [-1.0], [-1.0], [1.0]])
    module = Function(lambda xs: control_flow.map(sin_or_cos, xs))
    return with_calls(module, (positive(4) * signs,), (positive(4) * -signs,))


def through_views(x: Tensor) -> Tensor:
    left, right = x.split([1, 2], 1)
    turned = (x * 2).t().reshape(2, 3)
    across: Tensor = left.expand(2, 3) * x[1].unsqueeze(0)
    down: Tensor = right.diagonal()[:, None] * x[:, 1:2]
    return turned + across + down


@case
def views_in_cond() -> Example:
    """A body is a graph of its own, which the passes that replace views have to enter."""
    module = Function(
        lambda x: torch.cond(x.sum() > 0, through_views, lambda x: through_views(-x) * 3, (x,))
    )
    return with_calls(module, *either_sign())


@case
def views_in_map() -> Example:
    module = Function(lambda xs: control_flow.map(through_views, xs))
    return with_calls(module, *[(torch.randn(4, 2, 3),) for _ in range(2)])


@case
def while_loop_on_data() -> Example:
    def forward(turns: Tensor, x: Tensor) -> Tensor:
        carried = while_loop(lambda n, x: n > 0, lambda n, x: (n - 1, x * 2), (turns, x))
        result: Tensor = carried[1] + 1
        return result

    return with_calls(Function(forward), *[(torch.tensor(n), positive()) for n in (3, 0, 1, 5)])


@case
def python_loop_is_unrolled() -> Example:
    def forward(x: Tensor) -> Tensor:
        total = x[0]
        for row in range(1, x.shape[0]):
            total = total * 0.5 + x[row]
        return total

    return with_calls(Function(forward), (positive(4),), (positive(4),))
