"""Operators that only move elements: views, copies and joins."""

from __future__ import annotations

from harness.probe.programs.draft import Draft, fixed, operator, require
from harness.probe.programs.model import Dynamic, Shape, Size, Value


def resized(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def subscript(axis: int, index: object) -> str:
    return f"[{':, ' * axis}{index}]"


def view_or_copy(d: Draft, expression: str, x: Value, shape: Shape, contiguous: bool) -> None:
    """Add a step whose result may be a view of `x` or a copy of it.

    Torch does not promise which of the two this gives, so nothing may write to either now.
    """
    d.view(expression, x, shape, contiguous=contiguous)
    d.update(x.storage, writable=False)


def _total(sizes: list[Size]) -> Size:
    dynamic = [size for size in sizes if isinstance(size, Dynamic)]
    rest = sum(size for size in sizes if isinstance(size, int))
    if not dynamic:
        return rest
    name = "+".join([*(size.name for size in dynamic), str(rest)])
    by_call = zip(*(size.sizes for size in dynamic), strict=False)
    return Dynamic(name, tuple(sum(column) + rest for column in by_call))


@operator("view")
def permute(d: Draft) -> None:
    x = d.take(lambda v: v.rank > 1)
    order = d.rng.sample(range(x.rank), x.rank)
    if x.rank == 4 and d.chance(0.5):
        order = d.one_of([0, 2, 3, 1], [0, 3, 1, 2])
    dims = ", ".join(str(d.spell(axis, x.rank)) for axis in order)
    d.view(f"{x}.permute({dims})", x, tuple(x.shape[axis] for axis in order))


@operator("view")
def transpose(d: Draft) -> None:
    x = d.take(lambda v: v.rank > 1)
    a, b = d.rng.sample(range(x.rank), 2)
    shape = resized(resized(x.shape, a, x.shape[b]), b, x.shape[a])
    d.view(f"{x}.transpose({d.spell(a, x.rank)}, {d.spell(b, x.rank)})", x, shape)


@operator("view")
def reshape(d: Draft) -> None:
    x, axis, size = d.take_along(lambda v: v.rank)
    if axis + 1 < x.rank and d.chance(0.6):
        shape = (*x.shape[:axis], size * fixed(x.shape[axis + 1]), *x.shape[axis + 2 :])
    else:
        factor = d.rng.choice([n for n in range(1, size + 1) if size % n == 0])
        shape = resized(x.shape, axis, factor, size // factor)
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    require(sizes.count(-1) < 2)
    if -1 not in sizes and d.chance(0.4):
        sizes[d.rng.randrange(len(sizes))] = -1
    if x.contiguous:
        d.view(f"{x}.view({', '.join(map(str, sizes))})", x, shape, contiguous=True)
    else:
        view_or_copy(d, f"{x}.reshape({', '.join(map(str, sizes))})", x, shape, False)


@operator("view")
def unsqueeze(d: Draft) -> None:
    x = d.take(lambda v: v.rank < (5 if d.wide else 4))
    axis = d.rng.randint(0, x.rank)
    shape = (*x.shape[:axis], 1, *x.shape[axis:])
    d.view(f"{x}.unsqueeze({d.spell(axis, x.rank + 1)})", x, shape, contiguous=x.contiguous)


@operator("view")
def squeeze(d: Draft) -> None:
    x = d.take(lambda v: 1 in v.shape)
    axis = d.rng.choice([axis for axis, size in enumerate(x.shape) if size == 1])
    expression = f"{x}.squeeze({d.spell(axis, x.rank)})"
    d.view(expression, x, resized(x.shape, axis), contiguous=x.contiguous)


@operator("view")
def select(d: Draft) -> None:
    x = d.take(lambda v: v.rank > (0 if d.wide else 1))
    axis = d.axis(x)
    size = x.shape[axis]
    index = d.rng.randrange(-size, size) if isinstance(size, int) else d.one_of(0, -1)
    d.view(f"{x}{subscript(axis, index)}", x, resized(x.shape, axis))


@operator("view")
def slice_(d: Draft) -> None:
    x, axis, size = d.take_along(lambda v: v.rank)
    start, stop = d.one_of(None, 1, 2, -2), d.one_of(None, -1, size - 1, size + 3)
    step = d.one_of(1, 1, 1, 2)
    length = len(range(size)[start:stop:step])
    require(length)
    index = f"{start or ''}:{stop or ''}{':2' * (step == 2)}"
    d.view(f"{x}{subscript(axis, index)}", x, resized(x.shape, axis, length))


@operator("view")
def expand(d: Draft) -> None:
    x = d.take(lambda v: 1 in v.shape)
    axis, size = x.shape.index(1), d.one_of(1, 2, 3)
    sizes = ", ".join(str(size if n == axis else -1) for n in range(x.rank))
    d.view(f"{x}.expand({sizes})", x, resized(x.shape, axis, size), writable=False)


@operator("view")
def split(d: Draft) -> None:
    x, axis, size = d.take_along(lambda v: v.rank)
    dim = d.spell(axis, x.rank)
    require(size > 1)
    first = d.rng.randint(1, size - 1)
    forms: list[tuple[str, list[Shape]]] = [
        (f"split([{first}, {size - first}], {dim})", [(first,), (size - first,)]),
        (f"chunk(2, {dim})", [(size - size // 2,), (size // 2,)]),
        (f"unbind({dim})", [()] * size),
    ]
    call, pieces = d.rng.choice(forms if size < 4 else forms[:2])
    facts = {"storage": x.storage, "exact": x.exact, "contiguous": False}
    results = [d.result(x, shape=resized(x.shape, axis, *piece), **facts) for piece in pieces]
    d.emit(f"{x}.{call}", *results)
    d.update(x.storage, writable=False)  # Autograd refuses writes to such views.


@operator("copy")
def clone(d: Draft) -> None:
    x = d.take(any_size=True)
    d.move(f"{x}.clone()", x, x.shape)


@operator("copy")
def no_op(d: Draft) -> None:
    x = d.take_float()
    forms = ["{}.contiguous()", "{}.detach()", "F.dropout({}, 0.5, training=False)"]
    form = d.rng.choice([*forms, f"{{}}.to(torch.{x.dtype})"])
    view_or_copy(d, form.format(x), x, x.shape, x.contiguous or form == forms[0])


@operator("layout")
def channels_last(d: Draft) -> None:
    x = d.take(lambda v: v.rank == 4)
    layout = "channels_last" if x.contiguous or d.chance(0.3) else "contiguous_format"
    call = f"{x}.{d.one_of('contiguous', 'to', 'clone')}(memory_format=torch.{layout})"
    view_or_copy(d, call, x, x.shape, layout != "channels_last" and ".to(" not in call)


@operator("copy")
def flip(d: Draft) -> None:
    x = d.take(lambda v: v.rank)
    dim = d.spell(d.axis(x), x.rank)
    d.move(d.one_of(f"{x}.flip({dim})", f"{x}.roll(1, {dim})"), x, x.shape)


@operator("copy")
def repeat(d: Draft) -> None:
    x, axis, size = d.take_along(lambda v: v.rank)
    counts = ", ".join("2" if n == axis else "1" for n in range(x.rank))
    d.move(f"{x}.repeat({counts})", x, resized(x.shape, axis, size * 2))


@operator("copy")
def index(d: Draft) -> None:
    x = d.take(lambda v: v.rank)
    axis, count = d.axis(x), d.rng.randint(1, 4)
    ranges = ((0, fixed(x.shape[axis]) - 1),)
    shape, form = resized(x.shape, axis, count), d.one_of("index_select", "gather", "")
    positions = d.leaf(shape if form == "gather" else (count,), "int64", ranges=ranges)
    call = f".{form}({d.spell(axis, x.rank)}, {positions})" if form else subscript(axis, positions)
    d.move(f"{x}{call}", x, shape, contiguous=False)


@operator("pad")
def pad(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.rank)
    count, mode = d.rng.randint(1, min(x.rank, 3)), ""
    if x.rank - count in (1, 2) and d.chance(0.25):
        mode = d.one_of("reflect", "replicate")
    amounts, shape = list[int](), x.shape
    for axis in range(x.rank - 1, x.rank - 1 - count, -1):
        size = fixed(shape[axis])
        least = -1 if d.wide and not mode and size > 2 else 0
        pair = [d.rng.randint(least, min(2, size - 1) if mode else 2) for _ in range(2)]
        amounts, shape = amounts + pair, resized(shape, axis, size + sum(pair))
    option = f', mode="{mode}"' if mode else d.one_of("", "", ", value=1.5")
    d.move(f"F.pad({x}, {tuple(amounts)}{option})", x, shape, positive=False)


def _joined(d: Draft, expression: str, pieces: list[Value], shape: Shape) -> None:
    magnitude, exact = max(x.magnitude for x in pieces), all(x.exact for x in pieces)
    d.compute(expression, *pieces, shape=shape, magnitude=magnitude, exact=exact)


@operator("join")
def cat(d: Draft) -> None:
    x = d.take(lambda v: v.rank, any_size=True)
    unknown = [n for n, size in enumerate(x.shape) if isinstance(size, Dynamic) and not size.sizes]
    axis = unknown[0] if unknown else 1 if x.rank == 4 and d.chance(0.5) else d.axis(x)
    pieces = [x]
    for _ in range(d.one_of(1, 1, 1, 1, 2, 2, 3, 4, 5, 6) - (d.wide and d.chance(0.1))):
        size = x.shape[axis] if d.chance(0.6) else d.one_of(1, 2, 3, 1, 2, 3, 0)
        pieces.append(d.partner(resized(x.shape, axis, size), x.dtype))
    d.rng.shuffle(pieces)
    shape = resized(x.shape, axis, _total([piece.shape[axis] for piece in pieces]))
    names = ", ".join(map(str, pieces))
    _joined(d, f"torch.cat([{names}], {d.spell(axis, x.rank)})", pieces, shape)


@operator("join")
def stack(d: Draft) -> None:
    x = d.take(lambda v: v.rank < (5 if d.wide else 4))
    pieces, axis = [x, d.partner(x.shape, x.dtype)], d.rng.randint(0, x.rank)
    expression = f"torch.stack([{x}, {pieces[1]}], {d.spell(axis, x.rank + 1)})"
    _joined(d, expression, pieces, (*x.shape[:axis], 2, *x.shape[axis:]))
