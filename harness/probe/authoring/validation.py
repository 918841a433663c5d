"""Refuse an `Example` whose fields are of the wrong kind, or do not go together."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from harness.probe.authoring.shipped import OWN
from harness.probe.stages import LOWERING

METHODS = ("calls", "constant_methods")
"""The options that say which methods a program has. The others say how it is lowered."""


def validate(example: Any) -> None:
    """Raise `TypeError` or `ValueError`, with the remedy, unless an example can be run as given."""
    for args in (() if example.args is None else example.args, *example.more_args):
        if not isinstance(args, tuple):
            raise TypeError(f"arguments must be a tuple, such as (x,), not {type(args).__name__}")
    if example.kwargs is not None and not isinstance(example.kwargs, Mapping):
        raise TypeError(
            f'kwargs must be a dict, such as {{"mask": x}}, not {type(example.kwargs).__name__}; '
            "all positional arguments go into one tuple"
        )
    # A check on a misspelt stage would never run, and so never fail.
    for stage in example.checks:
        if stage not in LOWERING:
            raise ValueError(f"checks: no stage {stage!r}; use {', '.join(LOWERING)}")
    _check_limits(example)
    _check_options(example)
    _check_methods(example)
    _check_standard(example)
    _check_lower(example)


def _check_limits(example: Any) -> None:
    for name, limit in (("atol", example.atol), ("rtol", example.rtol)):
        if limit is not None and not _number(name, limit, "1e-3") >= 0:
            raise ValueError(f"{name} is {limit!r}; give 0 or more, such as 1e-3")
    if example.min_snr_db is None:
        return
    if not 0 < _number("min_snr_db", example.min_snr_db, "20") < math.inf:
        raise ValueError(
            f"min_snr_db is {example.min_snr_db!r}; give a finite number above 0, such as 20 "
            "(an output of zeros has 0 dB)"
        )
    if not example.check_values:
        raise ValueError("min_snr_db needs the values that check_values=False leaves out")


def _check_options(example: Any) -> None:
    if not isinstance(example.partitioners, (list, tuple, Mapping, type(None))):
        raise TypeError("partitioners must be a list, such as [XnnpackPartitioner()]")
    if not (isinstance(example.calls, (list, tuple)) and all(map(_is_call, example.calls))):
        raise TypeError('calls must be a list of names and tuples, such as [("put", (x,))]')
    for name, _ in example.calls if callable(example.module) else ():  # A replay has no module.
        if not callable(getattr(example.module, name, None)):
            raise ValueError(f"calls: {type(example.module).__name__} has no method {name!r}")
    check_flows(example.flows)


def _check_methods(example: Any) -> None:
    for field_name in ("method_shapes", "constant_methods"):
        by_name = getattr(example, field_name)
        named = isinstance(by_name, Mapping) and all(isinstance(key, str) for key in by_name)
        if not (named or by_name is None):
            raise TypeError(f"{field_name} must be a dict whose keys are names of methods")
    for name in example.method_shapes or ():
        if name not in example.methods:
            fix = "use dynamic_shapes" if name == "forward" else "add a call of it to calls"
            raise ValueError(f"method_shapes: {name!r} is not a further method; {fix}")
    for name in example.constant_methods or ():
        if name in example.method_names:
            raise ValueError(f"constant_methods: {name!r} is a method that the case calls")
    if example.args is not None:
        forward = getattr(getattr(example.module, "forward", None), "__name__", "")
        if example.calls and forward == "_forward_unimplemented":
            raise ValueError(f"{type(example.module).__name__} has no forward; pass args=None")
        return
    if not example.calls or any(name == "forward" for name, _ in example.calls):
        raise ValueError(
            "args=None is for a module with no forward, whose methods are in calls; "
            "for forward give a tuple, such as (x,) or ()"
        )
    for name in ("kwargs", "more_args", "dynamic_shapes", "outputs"):
        if getattr(example, name):
            raise ValueError(f"{name} is about forward, which args=None leaves out")


def _check_standard(example: Any) -> None:
    """Refuse an `expected` or a `judge` that would be ignored, or would let any answer pass."""
    expected, judge = example.expected, example.judge
    if judge is not None and not callable(judge):
        raise TypeError(f"judge is {judge!r}; give a function of (got, want) that returns a bool")
    if judge is not None and (example.atol, example.rtol) != (None, None):
        raise ValueError("judge takes the place of atol and rtol; leave those out")
    for name, value in (("expected", expected), ("judge", judge)):
        if value is not None and not example.check_values:
            raise ValueError(f"{name} needs the values that check_values=False leaves out")
    if expected is not None and example.args is None:
        raise ValueError("expected has the outputs for args, which is None here")
    if isinstance(expected, (tuple, list, dict)) and not expected:
        raise ValueError("expected holds no output; give a tensor, or several in order")
    if callable(expected) or isinstance(expected, os.PathLike):
        kind = type(expected).__name__
        raise TypeError(f"expected is a {kind}; give the outputs themselves, such as a tensor")


def _check_lower(example: Any) -> None:
    """Refuse what only the harness's lowering would apply, where the case has its own."""
    if example.lower is None:
        if OWN in (example.flows or ()):
            raise ValueError(f"flows: {OWN} is the flow of a case that has lower")
        return
    if not callable(example.lower):
        kind = type(example.lower).__name__
        raise TypeError(f"lower is a {kind}; give a function of (module, args)")
    settings = ("dynamic_shapes", "method_shapes", "strict")
    given = [*(n for n in settings if getattr(example, n) is not None), *example.options]
    if ignored := [name for name in given if name not in METHODS]:
        raise ValueError(f"with lower, {' and '.join(ignored)} would be ignored; set that in lower")
    if set(example.flows or [OWN]) != {OWN}:
        raise ValueError(f"a case with lower has only the flow {OWN}; leave out flows")
    if unseen := [stage for stage in example.checks if stage != "program"]:
        raise ValueError(f"checks: with lower, only program is seen; check {unseen[0]} in lower")


def _number(name: str, value: Any, example: str) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"{name} is {value!r}; give a number, such as {example}")
    return float(value)


def check_flows(flows: object) -> None:
    names = isinstance(flows, (list, tuple)) and flows and all(isinstance(f, str) for f in flows)
    if not (flows is None or names):
        raise TypeError(f'flows is {flows!r}; give a list of names, such as ["xnnpack"]')


def _is_call(call: object) -> bool:
    return (
        isinstance(call, (tuple, list))
        and len(call) == 2
        and isinstance(call[0], str)
        and isinstance(call[1], tuple)
    )
