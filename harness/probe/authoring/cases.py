"""The names that a suite is written with, and the registry of its cases."""

from __future__ import annotations

import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from functools import partial
from typing import Any, NoReturn, TypeVar, overload

from harness.probe.authoring.shipped import Shipped
from harness.probe.authoring.validation import METHODS, check_flows, validate

MOST_CASES = 500_000
QUANTIZED_SNR_DB = 12.0
"""The lowest signal-to-noise ratio at which a quantised cell passes, unless its case sets one."""
OPTIONS = ("compile_config", "backend_config", "passes", "partitioners", "quantizer", *METHODS)
"""The fields of an `Example` that ask something of a flow, which either honours them or skips."""
_LAYOUTS = ("torch.contiguous_format", "torch.channels_last", "torch.channels_last_3d")


@dataclass(frozen=True)
class Output:
    """What one output tensor must be. None, there or as a size in `shape`, allows anything.

    `layout` is a memory format, such as `torch.channels_last`.
    """

    dtype: Any = None
    shape: Sequence[int | None] | None = None
    _: KW_ONLY
    rank: int | None = None
    layout: Any = None

    def __post_init__(self) -> None:
        if self.dtype is not None and type(self.dtype).__name__ != "dtype":
            raise TypeError(f"Output: dtype is {self.dtype!r}; give one such as torch.float32")
        if self.layout is not None and str(self.layout) not in _LAYOUTS:
            raise TypeError(f"Output: layout is {self.layout!r}; use {', '.join(_LAYOUTS)}")
        if self.rank is not None and not _is_count(self.rank):
            raise TypeError(f"Output: rank is {self.rank!r}; give a number of dimensions")
        if self.shape is None:
            return
        if not isinstance(self.shape, (tuple, list)) or not all(
            size is None or _is_count(size) for size in self.shape
        ):
            raise TypeError(f"Output: shape is {self.shape!r}; give sizes, such as (None, 3)")
        if self.rank not in (None, len(self.shape)):
            raise ValueError(f"Output: shape {self.shape!r} does not have rank {self.rank}")


@dataclass(frozen=True)
class Example:
    """A module with example inputs.

    `more_args` are further argument tuples, run in order on the same loaded program and the same
    eager module. `strict=None` takes the pin's own default. `checks` maps a stage to a function
    that receives that stage's `ExportedProgram` and raises if it is wrong. `check_values=False`
    compares only count, dtype and shape, for random or uninitialised outputs. `outputs`
    declares the flattened outputs: an `Output` for each, or None for one that may be anything.
    `alone=True` keeps a case that is about the whole program out of its suite's packs.

    `atol` and `rtol` replace the default tolerances, but are narrowed where zeros would pass them.
    `min_snr_db` is the lowest signal-to-noise ratio, against float eager, that an output may have
    in any flow. It applies as well as the tolerances, and replaces a quantised cell's 12 dB.

    `compile_config`, `backend_config`, `passes`, `partitioners` and `quantizer` are the pin's own
    objects, and are passed on as they are. With `flows`, the case has cells in those flows only.

    `calls` are further methods with their arguments, run in order after the calls of `forward`.
    `method_shapes` has their dynamic shapes, by name. `constant_methods` are values that the
    program holds as methods without arguments. A module with no `forward` has `args=None`.

    `lower(module, args)` is the user's own lowering, which gives the `.pte` file as bytes, a path
    or a program manager. The case then has only the flow `own`, where `min_snr_db` replaces the
    default tolerances. `expected` has the right outputs for `args`, in place of eager's.
    `judge(got, want)` says of each output whether it is right, in place of the tolerances.
    """

    module: Any
    args: tuple[Any, ...] | None
    kwargs: Mapping[str, Any] | None = None  # Third, as in torch.export.export.
    _: KW_ONLY
    dynamic_shapes: Any = None
    more_args: Sequence[tuple[Any, ...]] = ()
    strict: bool | None = None
    atol: float | None = None
    rtol: float | None = None
    min_snr_db: float | None = None
    checks: Mapping[str, Callable[[Any], None]] = field(default_factory=dict)
    check_values: bool = True
    outputs: Sequence[Output | None] | None = None
    alone: bool = False
    compile_config: Any = None
    backend_config: Any = None
    passes: Any = None
    partitioners: Any = None
    quantizer: Any = None
    calls: Sequence[tuple[str, tuple[Any, ...]]] = ()
    method_shapes: Mapping[str, Any] | None = None
    constant_methods: Mapping[str, Any] | None = None
    flows: Sequence[str] | None = None
    lower: Callable[[Any, Any], Any] | None = None
    expected: Any = None
    judge: Callable[[Any, Any], Any] | None = None

    @property
    def options(self) -> dict[str, Any]:
        """The lowering options that the case sets, by name."""
        given = {name: getattr(self, name) for name in OPTIONS}
        return {n: v for n, v in given.items() if (v if n in METHODS else v is not None)}

    @property
    def inputs(self) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
        """The `args` and `kwargs` of the first call of `forward`, and of each of `more_args`."""
        every = (self.args, *self.more_args)
        return [(args, dict(self.kwargs or {})) for args in every if args is not None]

    @property
    def all_calls(self) -> list[tuple[str, tuple[Any, ...], dict[str, Any]]]:
        """The method, `args` and `kwargs` of every call, in the order in which they are made."""
        further = [(n, a, dict(self.kwargs or {}) if n == "forward" else {}) for n, a in self.calls]
        return [*(("forward", *given) for given in self.inputs), *further]

    @property
    def methods(self) -> dict[str, tuple[Any, ...]]:
        """The methods besides `forward`, each with the arguments of its first call."""
        first = dict(reversed(self.calls))
        return {name: first[name] for name, _ in self.calls if name != "forward"}

    @property
    def method_names(self) -> list[str]:
        """The methods that the case calls, in the order of their first calls."""
        return list(dict.fromkeys(method for method, _, _ in self.all_calls))

    def __post_init__(self) -> None:
        if self.outputs is not None and not (
            isinstance(self.outputs, (tuple, list))
            and all(output is None or isinstance(output, Output) for output in self.outputs)
        ):
            raise TypeError("outputs must be a list, such as [Output(torch.float32, (2, 3))]")
        validate(self)


@dataclass(frozen=True)
class Case:
    """One registered case. `name` is its id without the suite."""

    name: str
    build: Callable[[], Example]


class Skip(BaseException):
    """The signal that `skip` raises. It is not an `Exception`, so no library can swallow it."""

    flows: Sequence[str] | None = None

    def __init__(self, reason: str, expected_to_fail: bool = False) -> None:
        super().__init__(reason)
        self.expected_to_fail = expected_to_fail


class Unsuited(Skip):
    """A skip on every pin, because the case's options or its own `flows` rule this flow out."""


@dataclass(frozen=True)
class _Product:
    """The cases of one `@case`. An attempt makes only the one that it runs."""

    name: str
    function: Callable[..., Any]
    axes: dict[str, list[tuple[str, Any]]]

    def cases(self) -> Iterator[Case]:
        return map(self._case, itertools.product(*self.axes.values()))

    def find(self, name: str) -> Case | None:
        if name.partition("[")[0] != self.name:
            return None
        axes = [[pair for pair in axis if pair[0] in name] for axis in self.axes.values()]
        return next((c for c in map(self._case, itertools.product(*axes)) if c.name == name), None)

    def _case(self, combination: Sequence[tuple[str, Any]]) -> Case:
        labels = f"[{'-'.join(label for label, _ in combination)}]" if combination else ""
        values = dict(zip(self.axes, (value for _, value in combination), strict=True))
        return Case(self.name + labels, partial(self.function, **values))


@dataclass(frozen=True)
class _Named:
    """The cases of one `cases_from`."""

    names: Callable[[], Iterable[str]]
    build: Callable[[str], Any]

    def cases(self) -> Iterator[Case]:
        return (Case(name, partial(self.build, name)) for name in self.names())


registered: list[_Product | _Named] = []


def all_cases() -> list[Case]:
    """Give the cases of the suite that was loaded last, in order."""
    found = itertools.chain.from_iterable(source.cases() for source in registered)
    cases = list(itertools.islice(found, MOST_CASES + 1))
    if len(cases) > MOST_CASES:
        raise ValueError(f"the suite has more cases than the limit of {MOST_CASES:,}")
    return cases


def find_case(name: str) -> Case | None:
    """Find a case of the loaded suite. If it has one `cases_from`, that builds any unknown name."""
    products = (source.find(name) for source in registered if isinstance(source, _Product))
    if found := next(filter(None, products), None):
        return found
    named = [source for source in registered if isinstance(source, _Named)]
    if len(named) == 1:
        return Case(name, partial(named[0].build, name))
    return next((case for source in named for case in source.cases() if case.name == name), None)


Builder = TypeVar("Builder", bound=Callable[..., Example | Shipped])


@overload
def case(builder: Builder, /) -> Builder: ...
@overload
def case(**parameters: Iterable[Any]) -> Callable[[Builder], Builder]: ...
def case(builder: Any = None, /, **parameters: Iterable[Any]) -> Any:
    """Register a function that returns an `Example`, once for each combination of parameters.

    A parameter is a list of values, or a dict from the label in the case's id to the value.
    """
    axes = {name: _labelled(name, values) for name, values in parameters.items()}
    if (count := math.prod(map(len, axes.values()))) > MOST_CASES:
        raise ValueError(f"@case would make {count:,} cases, and the limit is {MOST_CASES:,}")

    def register(function: Builder) -> Builder:
        registered.append(_Product(function.__name__, function, axes))
        return function

    return register if builder is None else register(builder)


def cases_from(
    names: Callable[[], Iterable[str]], build: Callable[[str], Example | Shipped]
) -> None:
    """Register cases by the thousand: `names` lists them, and `build` makes one from its name.

    Only a listing calls `names`, so an attempt costs no more than its own case.
    """
    registered.append(_Named(names, build))


def skip(reason: str, *, flows: Sequence[str] | None = None) -> NoReturn:
    """End this cell as `skipped`. A skip where the baseline passes is a regression.

    `flows` is for a case that skips before it has made the `Example` that would name them.
    """
    check_flows(flows)
    skipping = Skip(reason)
    skipping.flows = flows
    raise skipping


def needs(
    *,
    packages: Sequence[str] = (),
    data: Sequence[str] = (),
    preload: Sequence[str] = (),
    generated: bool = False,
    packed: bool = False,
) -> None:
    """Declare what a suite or a flow needs. Call it at the top of the file, with literals only.

    The controller reads the call from the source, before any pin exists; running it does nothing.
    `packages` are installed into each pin. `data` are files or folders outside the suite's folder
    that results depend on. `preload` are costly modules to import once, not once per attempt.
    `generated` says that the cases come from the pin itself, so that one may come and go.
    `packed` says that the cases are small and independent, so that many can share one program.
    """
    caller = sys._getframe(1)
    if (file := os.path.basename(caller.f_code.co_filename)).startswith("_"):
        raise RuntimeError(f"{file}:{caller.f_lineno}: needs() is read only from the suite's file")


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _labelled(name: str, values: Iterable[Any]) -> list[tuple[str, Any]]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"@case({name}=...) takes a list of values; write {name}=[{values!r}]")
    listed = list(itertools.islice(values, MOST_CASES + 1))
    if len(listed) > MOST_CASES:
        raise ValueError(f"@case({name}=...) has more values than the limit of {MOST_CASES:,}")
    if isinstance(values, Mapping):
        pairs = [(str(label), values[label]) for label in listed]
    else:
        pairs = [(_label(name, value), value) for value in listed]
    if not pairs:
        raise ValueError(f"@case({name}=...) has no values, so the case would never run")
    return pairs


def _label(name: str, value: Any) -> str:
    """Spell a value in the same way on every pin and in every process."""
    if type(value) in (int, str):  # The usual values of a long list.
        return str(value)
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, (str, int, float)):
        return str(value)
    if isinstance(value, (tuple, list)):
        return "x".join(_label(name, item) for item in value) or "empty"
    if type(value).__name__ in ("dtype", "memory_format", "layout", "device"):
        return str(value).removeprefix("torch.")
    label = getattr(value, "__name__", "")
    if isinstance(label, str) and label.isidentifier():
        return label
    raise TypeError(
        f"@case({name}=...): a {type(value).__name__} has no stable name for the case's id; "
        f'pass a dict, such as {name}={{"label": value}}'
    )
