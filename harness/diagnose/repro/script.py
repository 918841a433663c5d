"""Write a cell as a script: code that makes the model, then the flow up to the failure."""

import re
import sys
import textwrap
from dataclasses import dataclass

from harness.credentials import redact
from harness.engine.ending import Ending, to_result
from harness.engine.jobs import Job
from harness.probe.authoring.cases import QUANTIZED_SNR_DB
from harness.probe.protocol import Source, Traits
from harness.probe.repro.source import RENAMED
from harness.probe.stages import AFTER_LOWERING, BUILDING
from harness.results.record import Outcome, Result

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
_ASSERT_JUDGED = """
def assert_judged(actual, expected):
    for got, want in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert want is None or judge(got, want), f"{got} and {want} are not close enough"

"""
# The harness's statements use these names freely, and a script imports those that occur.
_IMPORTS = {
    r"\bcopy\.(deep)?copy\(": "import copy",
    r"\bpartial\(": "from functools import partial",
    r"\bPath\(": "from pathlib import Path",
    r"\btree_leaves\(": "from torch.utils._pytree import tree_leaves",
}
_HELPERS = {"assert_snr": _ASSERT_SNR, "assert_judged": _ASSERT_JUDGED}
_COMPARING = (None, "compare")  # The stages of a result whose answers were compared.
_ONE_IMPORT = re.compile(r"(import|from) [\w.].*")

Line = tuple[str, str]
"""A stage, and a statement of a script that belongs to it."""


class Unscriptable(Exception):
    """The error that says why one way of writing a script does not work for a cell."""


@dataclass(frozen=True)
class WatchedAttempt:
    """The result of a watched attempt, with the traits and the source that a script needs."""

    result: Result
    traits: Traits
    source: Source | None = None

    @staticmethod
    def of(job: Job, ending: Ending) -> "WatchedAttempt":
        return WatchedAttempt(
            to_result(job, ending), ending.last(Traits) or Traits(), ending.last(Source)
        )


@dataclass(frozen=True)
class ModelCode:
    """The code that defines a script's `model` and `inputs`, and an attempt made with those."""

    imports: list[str]
    code: str
    attempt: WatchedAttempt


def from_source(attempt: WatchedAttempt) -> ModelCode:
    """Take the code of a script's model from the case's own source."""
    if attempt.source is None:
        raise Unscriptable("the case is not a plain function of its suite's file")
    code = attempt.source.body + _taken(
        attempt.source, [*attempt.traits.given, *attempt.traits.options]
    )
    return ModelCode(attempt.source.imports, code, attempt)


def own_options(attempt: WatchedAttempt) -> tuple[list[str], str]:
    """Give the imports and code that make the case's options, for a model made from its graph."""
    if "lower" in attempt.traits.given:
        raise Unscriptable("the case's own lower takes the whole module")
    if {"expected", "judge"} & {*attempt.traits.given} and attempt.result.stage in _COMPARING:
        raise Unscriptable("the case's expected or judge is about the whole module's outputs")
    if not attempt.traits.options:
        return [], ""
    if "calls" in attempt.traits.options:
        raise Unscriptable("a graph holds only one of the case's methods")
    if attempt.source is None:
        raise Unscriptable("the case has options, and is not a plain function of its suite's file")
    code = attempt.source.option_body + _taken(attempt.source, attempt.traits.options)
    return attempt.source.option_imports, f"{code}\n\n\n"


def _taken(source: Source, names: list[str]) -> str:
    lines = (f'\n{RENAMED.get(name, name)} = options["{name}"]' for name in names)
    return "" if source.inlined else "".join(lines)


def write_script(header: str, versions: str, model: ModelCode) -> tuple[str, dict[int, str]]:
    """Give the text of a script, and the stage of each of its statements by line number."""
    result, traits = model.attempt.result, model.attempt.traits
    order = [*BUILDING, *(stage for stage, _ in traits.lines), "run", "compare"]
    # A case's own lowering is one statement, at whichever stage it fails.
    last = "lower" if "lower" in traits.given and result.stage not in order else result.stage
    reached = order[: order.index(last) + 1] if result.stage and last in order else order
    if result.outcome is Outcome.LOWERED:
        reached = [stage for stage in order if stage not in ("eager", *AFTER_LOWERING)]
    # An import belongs to the stage that first needs it: a runtime may fail to load.
    imports, steps = dict.fromkeys(["import torch", *model.imports], "build"), []
    running = [*_running(traits, result), *_calls(traits, result), *_constants(traits, result)]
    used = " ".join(code for _, code in running)
    helpers = [("compare", text) for name, text in _HELPERS.items() if f"{name}(" in used]
    for stage, code in (*traits.lines, *helpers, *running):
        if stage.partition(" ")[0] not in reached:
            continue
        if _ONE_IMPORT.fullmatch(code):
            imports.setdefault(code, stage)
            continue
        steps.append((stage, code))
        for use, text in _IMPORTS.items():
            if re.search(use, code):
                imports.setdefault(text, stage)

    blank = ("", "")
    lines = [("", header), blank, ("", _caption(versions, result)), blank]
    for group in _grouped(imports):
        lines += [*((imports[text], text) for text in group), blank]
    lines += [("build", 'torch.set_default_device("meta")\n')] if traits.on_meta else []
    lines += [blank] if re.match(r"class |def |@", model.code) else []
    text, stages = "", {}
    for stage, code in (*lines, ("build", model.code), blank, *steps):
        if stage:
            stages[text.count("\n") + 1] = stage
        text += f"{code}\n"
    return text.rstrip() + "\n", stages


def _reference(traits: Traits, result: Result) -> str:
    """Name the module whose outputs a script expects."""
    against_eager = result.stage == "eager" or result.exception in _AGAINST_EAGER
    return "model" if against_eager or "judge" in traits.given else traits.reference


def _running(traits: Traits, result: Result) -> list[Line]:
    """Write the statements that call `forward`, in eager and in the program, and compare."""
    if not traits.forward:
        return []
    args = "args" if "more_args" in traits.given else "inputs"
    keywords = ", **kwargs" if "kwargs" in traits.given else ""
    comparing, eager = result.stage in _COMPARING, _reference(traits, result)
    copies = comparing and (traits.mutates_inputs or str(result.exception).startswith("input "))

    setup = []
    if comparing and traits.mutates_state and not traits.flat:
        setup.append(("run", f"eager = copy.deepcopy({eager})  # A program shares its buffers."))
        eager = "eager"
    lines = [("eager", f"eager_inputs = copy.deepcopy({args})")] if copies else []
    if comparing or result.stage == "eager":
        eager_args = "eager_inputs" if copies else args
        lines.append(("eager", f"expected = {eager}(*{eager_args}{keywords})"))
    leaves = f"tree_leaves(({args}, kwargs))" if keywords else f"tree_leaves({args})"
    given = (args if traits.flat_inputs else leaves) if traits.flat else f"*{args}{keywords}"
    lines.append(("run", f"actual = {traits.call}({given})"))

    def close(stage: str, actual: str, expected: str) -> Line:
        return stage, _assertion(actual, expected, traits, result, outputs=stage == "compare")

    shapes = {"one": "[expected]", "flat": "expected", "tree": "tree_leaves(expected)"}
    count = len(traits.returned_inputs) if traits.flat else 0
    actual = f"actual[{count}:]" if count else "actual"
    wanted = shapes[traits.outputs] if traits.flat else "expected"
    if "expected" in traits.given and result.exception != "quantization":
        later = " if args is inputs else expected" * (args == "args")
        lines.append(("compare", f"expected = {RENAMED['expected']}{later}"))
        actual, wanted = actual if traits.flat else "tree_leaves(actual)", shapes["tree"]
    lines.append(close("compare", actual, wanted))
    if copies and count:  # The runtime returns the inputs that it changed, ahead of the outputs.
        flat = "eager_inputs" if traits.flat_inputs else "tree_leaves(eager_inputs)"
        changed = ", ".join(f"{flat}[{position}]" for position in traits.returned_inputs)
        lines.append(close("compare input", f"actual[:{count}]", f"[{changed}]"))
    elif copies:
        lines.append(close("compare input", args, "eager_inputs"))
    return setup + (lines if args == "inputs" else _loop("args in [inputs, *more_args]", lines))


def _calls(traits: Traits, result: Result) -> list[Line]:
    """Write the loop that makes the case's `calls`, in eager and in the program, and compares."""
    if "calls" not in traits.options:
        return []
    eager = "getattr(model, name)"
    if _reference(traits, result) == "converted":
        eager = "graphs.get(name, converted)" if traits.forward else "graphs[name]"
    flat, plain = f"{traits.method}(tree_leaves(args))", f"tree_leaves({traits.method}(*args))"
    lines = [
        ("eager", f"expected = tree_leaves({eager}(*copy.deepcopy(args)))"),
        ("run", f"actual = {flat if traits.flat else plain}"),
        # The runtime returns the inputs that it changed, ahead of the outputs.
        ("compare", _assertion("actual[-len(expected) :]", "expected", traits, result)),
    ]
    needs_eager = result.stage in (*_COMPARING, "eager")
    return _loop("name, args in calls", lines if needs_eager else lines[1:])


def _constants(traits: Traits, result: Result) -> list[Line]:
    """Write the loop that reads the constant methods, and compares them if one was wrong."""
    if "constant_methods" not in traits.options:
        return []
    lines = [("run", f"actual = list({traits.method}({'[]' * traits.flat}))")]
    if result.exception == "constant values":
        same = "repr(actual) == repr(tree_leaves(value))"
        lines.append(("compare constant", f'assert {same}, f"{{actual}}, {{value}} are not equal"'))
    return _loop("name, value in constant_methods.items()", lines)


def _loop(clause: str, body: list[Line]) -> list[Line]:
    return [(body[0][0], f"for {clause}:"), *((stage, f"    {code}") for stage, code in body)]


def _assertion(
    actual: str, expected: str, traits: Traits, result: Result, outputs: bool = True
) -> str:
    """Write the comparison that the cell failed, or passed. A judge sees only `outputs`."""
    if outputs and "judge" in traits.given and result.exception in (None, "values"):
        return f"assert_judged({actual}, {expected})"
    by_floor = "lower" in traits.given and traits.min_snr_db and result.exception is None
    if by_floor or result.exception == "quantization":
        return f"assert_snr({actual}, {expected}, floor={traits.min_snr_db or QUANTIZED_SNR_DB:g})"
    return f"torch.testing.assert_close({actual}, {expected}{_limits(traits, result)})"


def _limits(traits: Traits, result: Result) -> str:
    atol, rtol = (result.error.atol, result.error.rtol) if result.error else (0.0, 0.0)
    text = f", atol={atol:g}, rtol={rtol:g}" if atol or rtol or traits.atol is not None else ""
    if not traits.check_values or _reference(traits, result) != traits.reference:
        text = ', atol=float("inf"), rtol=0'
    return text + (", equal_nan=True" if traits.nan else "")


def _grouped(imports: dict[str, str]) -> list[list[str]]:
    """Group imports: the standard library first, then the rest in the order of their first use."""
    standard = [t for t in imports if re.split(r"[ .]", t)[1] in sys.stdlib_module_names]
    standard.sort(key=lambda text: (text.startswith("from"), text))
    return [group for group in (standard, [t for t in imports if t not in standard]) if group]


def _caption(versions: str, result: Result) -> str:
    said = next(iter(redact(result.message or "").strip().splitlines()), "")[:300]
    kind = f"{result.exception}: " if result.traceback else ""
    text = f"With {versions}: {kind}{said}" if result.stage else f"This passes with {versions}."
    if result.outcome is Outcome.LOWERED:
        text = f"With {versions}: this writes a program, and does not run it."
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return textwrap.fill(text.replace("///", "/"), 100, initial_indent="# ", subsequent_indent="# ")
