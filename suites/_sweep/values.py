"""Draw tensors whose bits are the same on every release of torch."""

import math
from dataclasses import dataclass
from random import Random

import torch

Shape = tuple[int, ...]


class Refused(Exception):
    """The values of a recipe make no sense together, so there is no such case."""


@dataclass(frozen=True)
class Domain:
    """Magnitudes from `low` to `high`, as `low` plus a multiple of `step`.

    The default step is fine enough to keep values distinct, and coarse enough for float32 to hold
    them exactly. `bools` says that the operator is also well defined on False.
    """

    low: float
    high: float
    signed: bool = True
    step: float = 2**-12
    bools: bool = False


ANY = Domain(0.25, 4, bools=True)
WIDE = Domain(0.25, 8)  # Past the bends of relu6 and hardswish.
SMALL = Domain(0.0625, 0.5)
UNIT = Domain(0.125, 0.875)
NEAR_ONE = Domain(0.875, 1.125)
POSITIVE = Domain(0.5, 3, signed=False)
ABOVE_ONE = Domain(1.25, 4, signed=False)
REPEATING = Domain(1, 2, step=0.5, bools=True)  # So that a comparison meets equal values.
# No dividend is a multiple of a divisor, so a quotient is never on a step of `floor`.
DIVIDEND = Domain(0.125, 7, step=0.25)
DIVISOR = Domain(1, 3, step=0.5)


def draw(random: Random, shape: Shape, domain: Domain, dtype: torch.dtype) -> torch.Tensor:
    """Spread values over the domain and shuffle them.

    Every third value is negative, so sums do not cancel and no seed changes a mask's count.
    """
    if dtype.is_complex:
        return torch.complex(*(draw(random, shape, domain, dtype.to_real()) for _ in range(2)))
    low, high, step = domain.low, domain.high, domain.step
    if not dtype.is_floating_point:
        low, high, step = math.ceil(low), math.floor(high), 1
        if low > high or (dtype is torch.bool and not domain.bools):
            raise Refused(f"the operator's domain has no {dtype} values")
    count, steps = math.prod(shape), (high - low) // step + 1
    signed = domain.signed and dtype is not torch.uint8
    values = [
        (low + step * int((n + random.random() / 2) / count * steps))
        * (-1 if signed and n % 3 == 1 else 1)
        for n in range(count)
    ]
    # Of `Random`'s methods, only `random` is promised to stay the same between Python versions.
    values.sort(key=lambda _: random.random())
    drawn = torch.tensor(values, dtype=torch.float32).reshape(shape).clone()
    return drawn > 0 if dtype is torch.bool else drawn.to(dtype)


def fill(random: Random, layer: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Replace a layer's weights and statistics, so that it keeps values about as large."""
    for name, tensor in sorted(layer.state_dict().items()):
        if tensor.is_floating_point():
            domain = POSITIVE if name.endswith("running_var") else Domain(0.25, 1.5)
            fan_in = math.prod(tensor.shape[1:])
            scale = 2.0 ** -(fan_in.bit_length() // 2)
            tensor.copy_(draw(random, tuple(tensor.shape), domain, torch.float32) * scale)
    return layer.to(dtype)
