"""What the tables of operators are written with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch

from _sweep.values import ANY, SMALL, Domain, Shape

ARGUMENTS = ("*",)
"""In a `Cross`, this stands for all the values of the row's own arguments."""


class Cross:
    """Asks for each combination of one label from every group, or for `take` of them."""

    def __init__(self, *groups: Sequence[str] | str, take: int | None = None) -> None:
        self.groups = [group.split() if isinstance(group, str) else group for group in groups]
        self.take = take


@dataclass(frozen=True)
class Operand:
    """A tensor that an operator takes. `shape` is given the shape of the first one.

    `derive` makes an index or a mask from float32 values; the dtype axes leave such an operand
    alone. `kind` is a label of the kind axis, for an operand that is not usually an input.
    """

    shape: Callable[[Shape], Shape] = tuple
    domain: Domain = ANY
    derive: Callable[[torch.Tensor], torch.Tensor] | None = None
    kind: str = "input"


X = Operand()
MASK = Operand(derive=lambda values: values > 0)
BIAS = Operand(lambda _: (6,), kind="parameter")
SEQUENCES, IMAGES, VOLUMES = (2, 4, 9), (2, 4, 7, 6), (2, 4, 3, 5, 4)
Maker = Callable[..., torch.nn.Module]


def weight(*shape: int, domain: Domain = SMALL) -> Operand:
    return Operand(lambda _: shape, domain, kind="parameter")


def indices(count: int, bound: int, dtype: torch.dtype = torch.int64) -> Operand:
    """A vector of `count` different indices below `bound`."""
    return Operand(lambda _: (bound,), derive=lambda v: v.argsort()[:count].to(dtype, copy=True))


@dataclass(frozen=True)
class Row:
    """An operator, the values of its own arguments, and the shared values that it is crossed with.

    `call` takes the operands, then `given` and the case's arguments by keyword. Where `layer` is
    set, it takes the input's shape and a number of output channels instead, and returns a module.
    `vary` lists values for each argument; a dict of labels to keywords sets several at once.
    `always` are shared values that every case of the row has. `stepped` marks an operator that
    jumps, so its input must not come from arithmetic that may round differently, and `ranks` one
    whose result depends on the order of its values, so they must not tie. `roomy` is the shape for
    dynamic sizes, where `shape` could give a result of size 1, which export would then fix.
    """

    name: str
    call: Callable[..., Any]
    crosses: Sequence[Cross]
    operands: Sequence[Operand] = (X,)
    _: KW_ONLY
    shape: Shape = (2, 4, 3, 5)
    roomy: Shape | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    vary: Mapping[str, Sequence[Any] | Mapping[str, Mapping[str, Any]]] = field(
        default_factory=dict
    )
    always: Sequence[str] = ()
    layer: bool = False
    stepped: bool = False
    ranks: bool = False
    check_values: bool = True
    alone: bool = False

    def arguments(self) -> dict[str, tuple[str, Mapping[str, Any]]]:
        """Give the axis and the keywords of each argument value, by its label."""
        found: dict[str, tuple[str, Mapping[str, Any]]] = {}
        for name, values in self.vary.items():
            if isinstance(values, Mapping):
                found |= {f"{name}:{label}": (name, value) for label, value in values.items()}
            else:
                found |= {f"{name}:{_spell(value)}": (name, {name: value}) for value in values}
        return found


def _spell(value: Any) -> str:
    """Spell a value for a case's name, where `-` separates labels."""
    if isinstance(value, (tuple, list)):
        return ("list" if len(value) < 2 else "") + "x".join(map(_spell, value))
    return str(value).removeprefix("torch.").replace("-", "neg")


def each(
    home: Any,
    names: str,
    crosses: Sequence[Cross],
    operands: Sequence[Operand] = (X,),
    **rest: Any,
) -> list[Row]:
    """Make a row for each of these functions of `home`."""
    return [Row(name, getattr(home, name), crosses, operands, **rest) for name in names.split()]


def named(
    calls: Mapping[str, Callable[..., Any]],
    crosses: Sequence[Cross],
    operands: Sequence[Operand] = (X,),
    **rest: Any,
) -> list[Row]:
    """Make a row for each of these calls."""
    return [Row(name, call, crosses, operands, **rest) for name, call in calls.items()]
