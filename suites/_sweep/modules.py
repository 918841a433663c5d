"""The module of a case, and the pieces that bring it its operands."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn


class Held(nn.Module):
    """An operand that the module holds, in one of the ways of `axes.HELD`."""

    def __init__(self, kind: str, value: torch.Tensor) -> None:
        super().__init__()
        if kind.endswith("buffer"):
            self.register_buffer("value", value, persistent=kind == "buffer")
        else:
            self.value = nn.Parameter(value, requires_grad=False) if kind == "parameter" else value

    def forward(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        return self.value


class Branches(nn.ModuleList):
    """Layers that all read the same value."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(layers)

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [layer(x) for layer in self]


def rows_by_item(x: torch.Tensor, count: torch.Tensor, least: int = 0) -> torch.Tensor:
    rows: Any = count.item()
    torch._check(rows >= least)
    torch._check(rows <= x.shape[0])  # The runtime plans memory for the upper bound.
    return x.narrow(0, 0, rows)


class Case(nn.Module):
    """An operator between its neighbours. Each of `sources` gives an operand, from the inputs."""

    def __init__(
        self,
        operator: Callable[..., Any],
        arguments: Mapping[str, Any],
        sources: Sequence[nn.Module],
        swapped: bool,
    ) -> None:
        super().__init__()
        self.operator, self.arguments, self.swapped = operator, dict(arguments), swapped
        self.sources = nn.ModuleList(sources)
        self.before: nn.Module | None = None
        self.other_before: nn.Module | None = None
        self.after: nn.Module | None = None
        self.use = ""

    # `dynamic_shapes` has one entry for each named parameter, but only one for all of `*rest`.
    def forward(
        self, a: Any = None, b: Any = None, c: Any = None, d: Any = None, *rest: Any
    ) -> Any:
        inputs = [tensor for tensor in (a, b, c, d, *rest) if tensor is not None]
        x, *others = [source(inputs) for source in self.sources]
        if self.before is not None:
            x = self.before(x)
        if self.other_before is not None:
            others[0] = self.other_before(others[0])
        if self.use.endswith("read_later"):
            return self.beside_an_alias(x, others)
        middle = self.operate(x, others)
        result = self.finish(middle)
        if self.use == "twice":
            return self.finish(self.operate(result, others))
        if self.use == "shared":
            return result, self.finish(self.operate(inputs[-1], others))
        if self.use == "residual":
            return result + x
        if self.use == "of_weight":
            return result * inputs[-1]
        if self.use.startswith("number"):
            return result * inputs[0]
        if self.use == "two_users":
            return result + middle
        if self.use == "also_returned":
            return result, middle
        if self.use == "input_returned":
            return result, x
        return (result, result) if self.use == "returned_twice" else result

    def beside_an_alias(self, x: Any, others: Sequence[Any]) -> Any:
        if self.use == "view_read_later":
            x = -x
            alias = x.view(-1)
        else:
            alias = -x.view(-1)
            x = alias.view(x.shape)
        return self.finish(self.operate(x, others)), alias.abs()

    def operate(self, x: Any, others: Sequence[Any]) -> Any:
        # None stands for the first operand itself.
        operands = [x, *[x if other is None else other for other in others]]
        if self.swapped:
            operands = [operands[1], operands[0], *operands[2:]]
        result = self.operator(*operands, **self.arguments)
        return tuple(result) if isinstance(result, (tuple, list)) else result

    def finish(self, result: Any) -> Any:
        if self.after is None:
            return result
        return self.after(result[0] if isinstance(result, tuple) else result)
