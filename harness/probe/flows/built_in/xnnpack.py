"""`xnnpack`: a `.pte` file in which XNNPACK takes whatever it can. Its twins quantise first."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from harness.probe import compat
from harness.probe.authoring.cases import OPTIONS
from harness.probe.flows import pte, pte_lines
from harness.probe.flows.definition import Definition, Line, Recipe
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits

# The argument of `to_edge_transform_and_lower` that takes each of the case's options.
_ARGUMENTS = {
    "partitioners": "partitioner",
    "passes": "transform_passes",
    "compile_config": "compile_config",
}
_PARTITIONER = (
    "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner"
)
_PASSES = "from executorch.backends.xnnpack.utils.configs import get_transform_passes"


def _to_edge(programs: Any, trial: Trial) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    options = trial.example.options
    given = {name: options[option] for option, name in _ARGUMENTS.items() if option in options}
    if "partitioner" not in given:
        given["partitioner"] = [XnnpackPartitioner()]
        # These go with the flow's partitioner. A case that brings its own has its own recipe.
        if "transform_passes" not in given and (passes := compat.xnnpack_transform_passes()):
            given["transform_passes"] = passes
            trial.note(transform_passes=True)
    return to_edge_transform_and_lower(programs, **given)


def _lines(traits: Traits, int8: Mapping[str, bool] | None) -> list[Line]:
    given = "".join(pte_lines.keyword(traits, *pair) for pair in _ARGUMENTS.items())
    imports = ["from executorch.exir import to_edge_transform_and_lower"]
    if traits.transform_passes:
        given, imports = f", transform_passes=get_transform_passes(){given}", [_PASSES, *imports]
    if "partitioners" not in traits.options:
        given, imports = f", partitioner=[XnnpackPartitioner()]{given}", [_PARTITIONER, *imports]
    edge = f"to_edge_transform_and_lower({pte_lines.programs(traits)}{given})"
    return pte_lines.lines(traits, edge, tuple(imports), int8)


def _flow(name: str, int8: Mapping[str, bool] | None = None) -> Definition:
    """`int8` has the arguments of `get_symmetric_quantization_config`."""
    steps = ("flow:aten", "flow:portable", "flow:xnnpack")
    return Definition(
        name=name,
        lower=partial(pte.lower, to_edge=_to_edge, int8=int8),
        store=pte.store,
        run=pte.run,
        recipe=Recipe(partial(_lines, int8=int8), reference="converted" if int8 else "model"),
        warm_up=(*steps, "flow:xnnpack-int8") if int8 else steps,
        honours=OPTIONS,
    )


FLOWS = [
    _flow("xnnpack"),
    _flow("xnnpack-int8", {"is_per_channel": True}),
    _flow("xnnpack-dynamic-int8", {"is_per_channel": True, "is_dynamic": True}),
]
