"""Every operator in the pin's own OpInfo database, which torch's tests are generated from.

HARNESS_SUITE_SAMPLES=N takes N samples of each entry. An entry's samples are made only when one of
its cases is built.
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from _common import Function

# These imports change torch's global state, so the suite needs a fork server of its own.
from torch.testing._internal.common_device_type import onlyCUDA
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from harness import Example, cases_from, needs, skip

needs(
    packages=["expecttest"],
    preload=["torch.testing._internal.common_methods_invocations"],
    generated=True,
)

DTYPES = (torch.float32, torch.int64, torch.complex64)
# By name, since only recent releases mark them.
UNINITIALISED = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}


def wanted_samples() -> int:
    text = os.environ.get("HARNESS_SUITE_SAMPLES", "").strip() or "1"
    if not (text.isdecimal() and 1 <= int(text) <= 100):
        raise ValueError(f"HARNESS_SUITE_SAMPLES is {text!r}; give a whole number from 1 to 100")
    return int(text)


def label(entry: Any, number: int) -> str:
    """The first sample has no number, so that asking for more renames no case."""
    name = ".".join(filter(None, [entry.name, entry.variant_test_name]))
    return f"{name}-{number + 1}" if number else name


@functools.cache
def samples() -> dict[str, tuple[Any, int]]:
    """Give each case's entry and the number of its sample, by the name of the case."""
    numbers = range(wanted_samples())
    return {f"op[{label(entry, n)}]": (entry, n) for entry in op_db for n in numbers}


def build(name: str) -> Example:
    entry, number = samples()[name]
    supported = entry.supported_dtypes("cpu")
    if not supported or onlyCUDA in entry.decorators:
        skip("torch does not run this entry on a CPU")
    if entry.variant_test_name == "partial_views":
        skip("its samples read memory outside their input, which no program is given")
    dtype = next((d for d in DTYPES if d in supported), min(supported, key=str))
    return next(itertools.islice(examples(entry, dtype), number, None))


def examples(entry: Any, dtype: torch.dtype) -> Iterator[Example]:
    """Yield the telling samples first, and start again with new values when all are used.

    A third of the entries begin with a scalar or an empty tensor, which hardly tests a kernel.
    """
    while True:
        count, later = 0, []
        # `sample_inputs` would replace the run's seed with its own.
        for sample in entry.sample_inputs_func(entry, "cpu", dtype, False):
            if any(tensor.layout is not torch.strided for tensor in tensors(sample)):
                continue
            count += 1
            example, outputs = to_example(entry, sample)
            sizes = [tensor.numel() for tensor in example.args or ()] or outputs
            empty = not outputs or 0 in sizes + outputs
            if not empty and min(sizes) > 1:
                yield example
            else:
                later.append(((empty, max(sizes, default=0) <= 1), example))
        if not count:
            skip("it has no sample without sparse tensors, which a program cannot take")
        yield from (example for _, example in sorted(later, key=lambda pair: pair[0]))


def to_example(entry: Any, sample: Any) -> tuple[Example, list[int]]:
    """Call the entry once, to see if it is random and how many elements each output has.

    That is asked of each sample, since dropout is random in training and exact outside it.
    """
    module = Function(bind(unseeded(entry.op), sample))
    state, outputs = torch.get_rng_state(), [1]
    with contextlib.suppress(Exception):  # The `eager` stage will meet it again, and report it.
        leaves = module(*inputs(sample))
        outputs = [leaf.numel() if isinstance(leaf, torch.Tensor) else 1 for leaf in leaves]
    undefined = (
        not torch.equal(state, torch.get_rng_state())
        or entry.name in UNINITIALISED
        or getattr(entry, "has_nondeterministic_output", False)
    )
    args = inputs(sample)
    # Not strict on any pin: the subject is the operator, not dynamo's view of torch's test code.
    # A program with no tensor input has faults of its own, which a pack would hide.
    return Example(module, args, strict=False, check_values=not undefined, alone=not args), outputs


def tensors(sample: Any) -> list[torch.Tensor]:
    leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def inputs(sample: Any) -> tuple[torch.Tensor, ...]:
    """The runtime takes no arbitrary strides, so each input is a packed copy."""
    return tuple(t.detach().clone(memory_format=torch.contiguous_format) for t in tensors(sample))


def bind(function: Callable[..., Any], sample: Any) -> Callable[..., Any]:
    """Give a function of the sample's tensors, wherever they are in it. The rest is constant."""
    leaves, structure = tree_flatten((sample.input, sample.args, dict(sample.kwargs)))

    def call(*given: torch.Tensor) -> Any:
        rest = iter(given)
        filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, args, kwargs = tree_unflatten(filled, structure)
        # Flat, since older releases cannot save a program that returns a `torch.return_types`.
        return tuple(tree_leaves(function(first, *args, **kwargs)))

    return call


def unseeded(function: Any) -> Any:
    """Copy an entry's lambda without the wrapper that reseeds torch around each call.

    The wrapper belongs to torch's tests. It would be traced too, and would hide what is random.
    """
    if not isinstance(function, FunctionType):
        return function
    if "wrapper_set_seed" not in function.__code__.co_names:
        return function
    names = {**function.__globals__, "wrapper_set_seed": lambda f, /, *a, **k: f(*a, **k)}
    copy = FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


cases_from(samples, build)
