"""`portable`: a `.pte` file with no delegate."""

from __future__ import annotations

from functools import partial
from typing import Any

from harness.probe.authoring.cases import OPTIONS
from harness.probe.flows import pte, pte_lines
from harness.probe.flows.definition import Definition, Line, Recipe
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits


def _to_edge(programs: Any, trial: Trial) -> Any:
    from executorch import exir

    options = trial.example.options
    given = {name: options[name] for name in ["compile_config"] if name in options}
    edge = exir.to_edge(programs, **given)
    return edge.transform(options["passes"]) if "passes" in options else edge


def _lines(traits: Traits) -> list[Line]:
    edge = f"to_edge({pte_lines.programs(traits)}{pte_lines.keyword(traits, 'compile_config')})"
    edge += ".transform(passes)" if "passes" in traits.options else ""
    return pte_lines.lines(traits, edge, ("from executorch.exir import to_edge",))


FLOWS = [
    Definition(
        name="portable",
        lower=partial(pte.lower, to_edge=_to_edge),
        store=pte.store,
        run=pte.run,
        recipe=Recipe(_lines),
        warm_up=("flow:aten", "flow:portable"),
        honours=tuple(option for option in OPTIONS if option != "partitioners"),
    )
]
