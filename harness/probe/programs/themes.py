"""The themes, or kinds, of generated program.

Each adds one feature to plain operators, so that most programs pass: a program that already fails
cannot show a regression.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Theme:
    """How to draw one kind of program. `builtin:programs` holds `count` of them.

    `groups` weighs the groups of operators, and an operator of each entry of `features` occurs.
    `dynamic` lists the axes of the first input, one of which changes size between calls. `kinds`
    are those of the leaves that operators add. `ending` names an oddity of the whole program.
    """

    count: int
    groups: Mapping[str, float]
    features: tuple[str, ...] = ()
    ranks: tuple[int, ...] = (2, 2, 3)
    most_operators: int = 8
    calls: int = 2
    dynamic: tuple[int, ...] = ()
    channels_last: float = 0.0
    kinds: tuple[str, ...] = ("input", "input", "parameter", "buffer")
    ending: str = ""


_PLAIN = {"activation": 2, "unary": 1, "binary": 4, "linear": 1, "reduction": 1, "join": 0.5}
_MOVES = {"view": 5, "copy": 2, "join": 2, "pad": 1, "binary": 2, "activation": 1}
_DENSE = {"linear": 3, "dense": 4, "activation": 3, "binary": 2, "view": 2, "batch_norm": 0.7}
_IMAGE = {
    "conv": 5,
    "batch_norm": 2,
    "image": 4,
    "activation": 3,
    "binary": 2.5,
    "pad": 1.2,
    "join": 1,
    "view": 1.5,
    "reduction": 1,
    "linear": 0.5,
    "copy": 0.4,
}
# Most other kernels refuse channels_last, and a program that always fails shows nothing.
_IN_ANY_LAYOUT = {"conv": 4, "unary": 2, "reduction": 2, "layout": 2, "activation": 1}
_OF_ANY_SIZE = {"activation": 2, "binary": 1, "join": 2, "after_data": 2}

_images = Theme(30, _IMAGE, ("conv",), (4,), most_operators=10)
_control = Theme(0, _PLAIN, most_operators=10, calls=4)
# executorch cannot yet lower every buffer that is updated from a parameter.
_stateful = Theme(6, {**_PLAIN, "linear": 0}, calls=4, kinds=("input", "buffer"))
_whole = Theme(3, _PLAIN, most_operators=4)

THEMES = {
    "shared_values": Theme(12, _PLAIN, ("binary", "binary"), (1, 2, 3, 4), most_operators=10),
    "twins": Theme(4, {**_PLAIN, "write": 2}, ("activation linear binary", "twin", "write binary")),
    "masks": Theme(8, {**_PLAIN, "logic": 6}, ("logic", "logic")),
    "views": Theme(18, _MOVES, ("view", "view"), (2, 3, 3, 4)),
    "dense": Theme(16, _DENSE, ("dense",), (2, 2, 3, 4)),
    "images": _images,
    "conv_blocks": replace(_images, count=10, features=("conv", "batch_norm", "activation")),
    "between_convs": replace(
        _images, count=14, features=("conv", "image pad join view copy reduction binary", "conv")
    ),
    "sequences": replace(_images, count=8, ranks=(3,), most_operators=7),
    "channels_last": Theme(10, _IN_ANY_LAYOUT, (), (4,), most_operators=4, channels_last=0.9),
    "layout_changes": replace(_images, count=8, features=("layout", "layout"), most_operators=6),
    "reused_layers": Theme(6, _DENSE, ("linear", "reuse")),
    "reused_blocks": replace(_images, count=8, features=("conv", "batch_norm", "reuse")),
    "writes": Theme(10, _PLAIN, ("write", "write")),
    "writes_to_views": Theme(10, {**_PLAIN, "view": 2}, ("view", "write")),
    "indexed_writes": Theme(12, {"put": 3, "view": 3, "binary": 3}, ("binary", "put")),
    "buffers": Theme(9, {**_PLAIN, "write": 1, "view": 1}, ("state",), calls=4),
    "several_buffers": replace(_stateful, features=("state", "state counter shift")),
    "constants": Theme(
        12, {**_PLAIN, "dense": 1}, ("constant",), kinds=("parameter", "buffer", "attribute")
    ),
    "cond": replace(_control, count=8, features=("cond",), ranks=(1, 2, 2, 4)),
    "map": replace(_control, count=5, features=("map",), calls=2),
    "scan": replace(_control, count=5, features=("scan",), calls=2),
    "nested": replace(
        _control,
        count=4,
        groups={**_PLAIN, "cond": 0, "map": 0, "scan": 0},
        features=("cond map scan",),
        ranks=(3,),
    ),
    "dynamic_control": replace(_control, count=5, features=("cond map scan",), dynamic=(0,)),
    "while_loop": replace(_control, count=1, features=("while_loop",)),
    "dynamic": Theme(14, {**_DENSE, **_PLAIN, "size": 3, "write": 0.5}, calls=4, dynamic=(0, 1)),
    "dynamic_images": replace(_images, count=7, most_operators=6, calls=4, dynamic=(0, 0, 2, 3)),
    "data_dependent": Theme(10, _OF_ANY_SIZE, ("data",), most_operators=5, calls=4),
    "nonzero": Theme(2, _OF_ANY_SIZE, ("nonzero",), most_operators=4, calls=4),
    "input_as_output": replace(_whole, ending="input"),
    "duplicate_output": replace(_whole, ending="duplicate"),
    "constant_output": replace(_whole, ending="constant"),
    "non_tensor_output": replace(_whole, ending="non_tensor"),
    "size_as_output": replace(_whole, count=1, ending="size", calls=4, dynamic=(0,)),
    "nested_output": replace(_whole, count=1, ending="nested"),
    "non_tensor_input": replace(_whole, ending="number"),
    "unused_input": replace(_whole, count=2, ending="unused"),
    "unused_weight": replace(_whole, count=2, features=("linear",), ending="unused_weight"),
    "written_as_output": replace(_stateful, count=3, features=("write state",), ending="written"),
    "no_input": replace(_whole, count=2, kinds=("parameter", "buffer")),
}
