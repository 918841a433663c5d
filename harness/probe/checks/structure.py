"""Compare the nesting of a program's outputs, and the keys of its dicts, with eager's."""

from __future__ import annotations

import re
from typing import Any

from harness.probe.authoring.calls import Call, structure_of
from harness.probe.failure import Mismatch

_FLAT = re.compile(r"\*|[(\[][*, ]*[)\]]")


def check_call(expected: Call, actual: Call, which: str, name: str) -> None:
    """Compare what a runner returned. Most runtimes give a flat list, which shows no nesting."""
    want, got = expected.structure, actual.structure
    if want and got and want != got and not (_FLAT.fullmatch(want) or _FLAT.fullmatch(got)):
        raise Mismatch("structure", f"the outputs{which} are {got}, where {name} has {want}")


def check_program(program: Any, eager: Call) -> None:
    """Compare the nesting that an `ExportedProgram` gives to its flat outputs."""
    want, got = eager.structure, _declared(program)
    if not (want and got) or want == got:
        return
    # A flow may export a wrapper that gives a flat tuple, for a backend that takes nothing else.
    if not (got.startswith("(") and _FLAT.fullmatch(got)):
        raise Mismatch("structure", f"the graph's outputs are {got}, where eager has {want}")


def _declared(program: Any) -> str | None:
    try:
        spec = program.call_spec.out_spec
        return structure_of(spec.unflatten([0] * spec.num_leaves))
    except Exception:  # A registered class of the user's may refuse anything but tensors.
        return None
