"""Convolutions, norms, pools and resizing, over one, two or three spatial dimensions."""

from __future__ import annotations

from harness.probe.programs.draft import Draft, fixed, operator, require
from harness.probe.programs.model import Size, Value
from harness.probe.programs.operators.dense import EPSILON, apply_layer
from harness.probe.programs.operators.reductions import reduced


def _image(d: Draft) -> tuple[Value, int]:
    """Pick a batch of images as an operand, and give it with its number of channels."""
    x = d.take_float(3, 4, 5) if d.wide else d.take_float(3, 4)
    return x, fixed(x.shape[1])


def _options(**given: tuple[object, object]) -> str:
    """Write the keyword arguments that differ from their defaults, given as (value, default)."""
    return "".join(f", {name}={pair[0]!r}" for name, pair in given.items() if pair[0] != pair[1])


def _window_positions(
    size: Size, reach: int, stride: int, padding: int, ceil: bool = False
) -> Size:
    """Count the positions of a window that covers `reach` elements."""
    if stride == 1 and reach == 2 * padding + 1:
        return size
    room = fixed(size) + 2 * padding - reach
    require(room >= 0)
    count = (room + (stride - 1) * ceil) // stride + 1
    return count - 1 if ceil and (count - 1) * stride >= fixed(size) + padding else count


@operator("conv")
def conv(d: Draft) -> None:
    x, channels = _image(d)
    groups = d.one_of(1, 1, 1, channels, 2 - channels % 2)
    out = d.one_of(channels, channels, groups * 2, groups * 3)
    kernel, stride = d.one_of(1, 2, 3, 3, 3), d.one_of(1, 1, 1, 2)
    padding, dilation = d.one_of(0, kernel // 2, kernel // 2), d.one_of(1, 1, 1, 1, 2)
    reach, transposed = dilation * (kernel - 1) + 1, d.chance(0.15)
    options = _options(
        stride=(stride, 1),
        padding=(padding, 0),
        dilation=(dilation, 1),
        groups=(groups, 1),
        bias=(d.chance(0.7), True),
    )
    if transposed:
        d.operator, extra = "conv_transpose", d.rng.randrange(stride)
        options += _options(output_padding=(extra, 0))
        grown = [(fixed(n) - 1) * stride - 2 * padding + reach + extra for n in x.shape[2:]]
        require(min(grown) > 0)
        sizes: list[Size] = list(grown)
    else:
        sizes = [_window_positions(size, reach, stride, padding) for size in x.shape[2:]]
        if d.wide and padding and d.chance(0.2):
            require(all(fixed(size) > padding for size in x.shape[2:]))
            options += f', padding_mode="{d.one_of("reflect", "replicate", "circular")}"'
    code = f"nn.Conv{'Transpose' * transposed}{x.rank - 2}d({channels}, {out}, {kernel}{options})"
    apply_layer(d, code, x, (x.shape[0], out, *sizes), x.rank == 4 and d.chance(d.channels_last))


@operator("batch_norm")
def batch_norm(d: Draft) -> None:
    x = d.take_float(2, 3, 4)
    options = _options(affine=(d.chance(0.85), True), eps=(d.one_of(1e-5, 0.1), 1e-5))
    apply_layer(d, f"nn.BatchNorm{max(1, x.rank - 2)}d({fixed(x.shape[1])}{options})", x)


@operator("image")
def group_norm(d: Draft) -> None:
    x, channels = _image(d)
    require(fixed(x.shape[-1]) > 2)
    groups = d.one_of(1, channels, 2 - channels % 2)
    instance = f"nn.InstanceNorm{x.rank - 2}d({channels}, {EPSILON}, affine={d.chance(0.5)})"
    apply_layer(d, d.one_of(f"nn.GroupNorm({groups}, {channels}, {EPSILON})", instance), x)


@operator("image")
def prelu(d: Draft) -> None:
    x = d.take_float(2, 3, 4)
    apply_layer(d, f"nn.PReLU({d.one_of(1, fixed(x.shape[1]))})", x)


@operator("image", "max_pool", "avg_pool")
def pool(d: Draft) -> None:
    x = d.take_float(3, 4) if d.wide else d.take_float(4)
    dimensions = 2 if x.rank == 4 else d.one_of(1, 2)
    kernel = d.one_of(2, 2, 3)
    stride, padding, ceil = d.one_of(kernel, 1, 2), d.one_of(0, 0, 1), d.chance(0.15)
    options = _options(stride=(stride, kernel), padding=(padding, 0), ceil_mode=(ceil, False))
    if d.operator == "avg_pool":
        options += _options(count_include_pad=(d.chance(0.5), True))
    sizes = [
        _window_positions(size, kernel, stride, padding, ceil) for size in x.shape[-dimensions:]
    ]
    shape = (*x.shape[:-dimensions], *sizes)
    d.compute(f"F.{d.operator}{dimensions}d({x}, {kernel}{options})", x, shape=shape)


@operator("image")
def global_pool(d: Draft) -> None:
    x, keep = d.take_float(4), d.chance(0.75)
    dims = tuple(d.spell(axis, 4) for axis in d.rng.sample([2, 3], 2))
    expression = f"{x}.mean({dims}{', keepdim=True' * keep})"
    if keep and d.chance(0.4):
        expression = f"F.adaptive_avg_pool2d({x}, 1)"
    d.compute(expression, x, shape=reduced(x.shape, [2, 3], keep))


@operator("image")
def interpolate(d: Draft) -> None:
    x = d.take_float(4)
    height, width = fixed(x.shape[2]), fixed(x.shape[3])
    mode = d.one_of('"nearest"', '"bilinear"', '"bilinear", align_corners=True')
    sizes, target = (height * 2, width * 2), "scale_factor=2"
    # At other ratios, rounding decides which element is the nearest.
    if "bilinear" in mode and d.chance(0.5):
        sizes = (height + 1, d.rng.randint(2, 7))
        target = f"size={sizes}"
    d.compute(f"F.interpolate({x}, {target}, mode={mode})", x, shape=(*x.shape[:2], *sizes))


@operator("image")
def pixel_shuffle(d: Draft) -> None:
    x = d.take_float(4)
    channels, height, width = map(fixed, x.shape[1:])
    if channels % 4 == 0:
        d.move(f"F.pixel_shuffle({x}, 2)", x, (x.shape[0], channels // 4, height * 2, width * 2))
    else:
        require(height % 2 == width % 2 == 0)
        shape = (x.shape[0], channels * 4, height // 2, width // 2)
        d.move(f"F.pixel_unshuffle({x}, 2)", x, shape)
