"""Write a cell as a script: an opening that makes the model, then the flow up to the failure."""

import re
import sys
import textwrap
from dataclasses import dataclass, replace

from harness.credentials import redact
from harness.engine.ending import Ending, to_result
from harness.engine.jobs import Job
from harness.probe.authoring.cases import QUANTIZED_SNR_DB
from harness.probe.flows.definition import Line, Recipe, export_line
from harness.probe.flows.registry import definitions
from harness.probe.protocol import Source, Traits
from harness.probe.stages import BUILDING
from harness.results.record import Result

# These mismatches are against eager, even where values are compared with a converted graph.
_AGAINST_EAGER = ("quantization", "dtype", "shape", "type", "output count")
_ASSERT_SNR = """
def assert_snr(actual, expected, floor):
    for got, want in zip(tree_leaves(actual), tree_leaves(expected)):
        got, want = torch.as_tensor(got), torch.as_tensor(want)
        if want.is_floating_point() and want.any():
            got, want = got[want.isfinite()].double(), want[want.isfinite()].double()
            snr = 20 * torch.log10(want.norm() / (got - want).norm())
            assert snr >= floor, f"the signal-to-noise ratio is {snr:.2f} dB, under {floor}"

"""


class Unscriptable(Exception):
    """One way to write a script led nowhere, for the reason given."""


@dataclass(frozen=True)
class Seen:
    result: Result
    traits: Traits
    source: Source | None = None

    @staticmethod
    def of(job: Job, ending: Ending) -> "Seen":
        return Seen(to_result(job, ending), ending.last(Traits) or Traits(), ending.last(Source))


@dataclass(frozen=True)
class Opening:
    """`code` defines `model` and `inputs`, and `seen` is how they fared in the flow."""

    imports: list[str]
    code: str
    seen: Seen


@dataclass(frozen=True)
class Script:
    """`stages` gives the stage of each statement, by its line."""

    text: str
    stages: dict[int, str]


def from_source(seen: Seen) -> Opening:
    if seen.source is None:
        raise Unscriptable("the case is not a plain function of its suite's file")
    given = [
        n for n in ("kwargs", "dynamic_shapes", "more_args", "checks") if getattr(seen.traits, n)
    ]
    code = seen.source.body + _taken(seen.source, [*given, *seen.traits.options])
    return Opening(seen.source.imports, code, seen)


def own_options(seen: Seen) -> tuple[list[str], str]:
    """Give the imports and code that make the case's options, for an opening from its graph."""
    if not seen.traits.options:
        return [], ""
    if "calls" in seen.traits.options:
        raise Unscriptable("a graph holds only one of the case's methods")
    if seen.source is None:
        raise Unscriptable("the case has options, and is not a plain function of its suite's file")
    code = seen.source.option_body + _taken(seen.source, seen.traits.options)
    return seen.source.option_imports, f"{code}\n\n\n"


def _taken(source: Source, names: list[str]) -> str:
    return "" if source.inlined else "".join(f'\n{name} = options["{name}"]' for name in names)


def write_script(header: str, versions: str, opening: Opening) -> Script:
    result, traits = opening.seen.result, opening.seen.traits
    recipe = definitions()[result.flow].recipe
    if "quantizer" in traits.options:
        recipe = replace(recipe, reference="converted")
    if result.exception in _AGAINST_EAGER:
        recipe = replace(recipe, reference="model")
    if traits.data_file and not traits.runtime_loads_data:
        recipe = replace(recipe, call="program.forward")
    lowering = _lowering(recipe, traits, result)
    order = [*BUILDING, *dict.fromkeys(line.stage for line in lowering), "run", "compare"]
    reached = order[: order.index(result.stage) + 1] if result.stage in order else order
    steps = [
        line
        for line in (*lowering, *_running(recipe, traits, result), *_calls(recipe, traits, result))
        if line.stage.partition(" ")[0] in reached
    ]
    # An import belongs to the stage that first needs it: a runtime may fail to load.
    imports = dict.fromkeys(["import torch", *opening.imports], "build")
    for line in steps:
        imports |= {text: line.stage for text in line.imports if text not in imports}

    lines = [Line("", header), Line("", ""), Line("", _caption(versions, result)), Line("", "")]
    for group in _grouped(imports):
        lines += [*(Line(imports[text], text) for text in group), Line("", "")]
    lines += [Line("build", f"{recipe.first}\n")] if recipe.first else []
    lines += [Line("", "")] if re.match(r"class |def |@", opening.code) else []
    lines += [Line("build", opening.code), Line("", ""), *steps]
    text, stages = "", {}
    for line in lines:
        if line.stage:
            stages[text.count("\n") + 1] = line.stage
        text += f"{line.code}\n"
    return Script(text.rstrip() + "\n", stages)


def _lowering(recipe: Recipe, traits: Traits, result: Result) -> list[Line]:
    lines = []
    for line in (export_line(traits), *recipe.lines(traits)):
        lines.append(line)
        if line.program and line.stage in traits.checks:
            lines.append(Line(line.stage, f'checks["{line.stage}"]({line.program})'))
    if result.exception == "quantization":
        leaves = ("from torch.utils._pytree import tree_leaves",)
        lines.append(Line(lines[-1].stage, _ASSERT_SNR, leaves))
    if _copies_reference(recipe, traits, result):
        code = f"eager = copy.deepcopy({recipe.reference})  # A program shares its buffers."
        lines.append(Line(lines[-1].stage, code, ("import copy",)))
    return lines


def _copies_reference(recipe: Recipe, traits: Traits, result: Result) -> bool:
    return traits.mutates_state and not recipe.flat and result.stage in (None, "compare")


def _running(recipe: Recipe, traits: Traits, result: Result) -> list[Line]:
    args = "args" if traits.more_args else "inputs"
    keywords = ", **kwargs" if traits.kwargs else ""
    leaves = ("from torch.utils._pytree import tree_leaves",)
    comparing = result.stage in (None, "compare")
    copies = comparing and (traits.mutates_inputs or str(result.exception).startswith("input "))
    eager_args = "eager_inputs" if copies else args

    lines = [Line("eager", f"eager_inputs = copy.deepcopy({args})", ("import copy",))] * copies
    if comparing or result.stage == "eager":
        eager = recipe.reference if comparing else "model"
        eager = "eager" if _copies_reference(recipe, traits, result) else eager
        lines.append(Line("eager", f"expected = {eager}(*{eager_args}{keywords})"))
    if not recipe.flat:
        lines.append(Line("run", f"actual = {recipe.call}(*{args}{keywords})"))
    elif traits.flat_inputs:
        lines.append(Line("run", f"actual = {recipe.call}({args})"))
    else:
        both = f"({args}, kwargs)" if traits.kwargs else args
        lines.append(Line("run", f"actual = {recipe.call}(tree_leaves({both}))", leaves))

    def close(stage: str, actual: str, expected: str) -> Line:
        code = _assertion(actual, expected, traits, result)
        return Line(stage, code, leaves if "tree_leaves" in code else ())

    shapes = {"one": "[expected]", "flat": "expected", "tree": "tree_leaves(expected)"}
    count = len(traits.returned_inputs)
    actual = f"actual[{count}:]" if count else "actual"
    lines.append(close("compare", actual, shapes[traits.outputs] if recipe.flat else "expected"))
    if copies and count:  # The runtime returns the inputs that it changed, ahead of the outputs.
        flat = "eager_inputs" if traits.flat_inputs else "tree_leaves(eager_inputs)"
        changed = ", ".join(f"{flat}[{position}]" for position in traits.returned_inputs)
        lines.append(close("compare input", f"actual[:{count}]", f"[{changed}]"))
    elif copies:
        lines.append(close("compare input", args, "eager_inputs"))
    if not traits.more_args:
        return lines
    loop = Line(lines[0].stage, "for args in [inputs, *more_args]:")
    return [loop, *(line._replace(code=f"    {line.code}") for line in lines)]


def _calls(recipe: Recipe, traits: Traits, result: Result) -> list[Line]:
    """Call the case's further methods, which only a flow that ends in a `.pte` file has."""
    if "calls" not in traits.options:
        return []
    leaves = ("from torch.utils._pytree import tree_leaves",)
    eager = "getattr(model, name)"
    if recipe.reference == "converted" and result.stage in (None, "compare"):
        eager = "graphs.get(name, converted)"
    call = "methods[name].execute(" if traits.runtime_loads_data else "program.run_method(name, "
    # The runtime returns the inputs that it changed, ahead of the outputs.
    close = _assertion("actual[-len(expected) :]", "expected", traits, result)
    lines = [
        Line(
            "eager",
            f"expected = tree_leaves({eager}(*copy.deepcopy(args)))",
            ("import copy", *leaves),
        ),
        Line("run", f"actual = {call}tree_leaves(args))", leaves),
        Line("compare", close),
    ]
    lines = lines if result.stage in (None, "compare", "eager") else lines[1:]
    loop = Line(lines[0].stage, "for name, args in calls:")
    return [loop, *(line._replace(code=f"    {line.code}") for line in lines)]


def _assertion(actual: str, expected: str, traits: Traits, result: Result) -> str:
    if result.exception == "quantization":
        return f"assert_snr({actual}, {expected}, floor={traits.min_snr_db or QUANTIZED_SNR_DB:g})"
    return f"torch.testing.assert_close({actual}, {expected}{_limits(traits, result)})"


def _limits(traits: Traits, result: Result) -> str:
    atol, rtol = (result.error.atol, result.error.rtol) if result.error else (0.0, 0.0)
    text = f", atol={atol:g}, rtol={rtol:g}" if atol or rtol or traits.atol is not None else ""
    if not traits.check_values or (traits.pt2e and result.exception in _AGAINST_EAGER):
        text = ', atol=float("inf"), rtol=0'
    return text + (", equal_nan=True" if traits.nan else "")


def _grouped(imports: dict[str, str]) -> list[list[str]]:
    """The standard library first, and the rest in the order in which the cell met them."""
    standard = [t for t in imports if re.split(r"[ .]", t)[1] in sys.stdlib_module_names]
    standard.sort(key=lambda text: (text.startswith("from"), text))
    return [group for group in (standard, [t for t in imports if t not in standard]) if group]


def _caption(versions: str, result: Result) -> str:
    said = next(iter(redact(result.message or "").strip().splitlines()), "")[:300]
    kind = f"{result.exception}: " if result.traceback else ""
    text = f"With {versions}: {kind}{said}" if result.stage else f"This passes with {versions}."
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(text.replace("///", "/"), 100, initial_indent="# ", subsequent_indent="# ")
