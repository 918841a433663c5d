"""Run a written script, and say how it ends in the terms of a cell."""

from __future__ import annotations

import ast
import re
import sys
from pathlib import Path
from types import ModuleType

from harness.probe.channel import Channel
from harness.probe.failure import Mismatch
from harness.probe.flows.built_in.own import stage_of
from harness.probe.protocol import Began, RunScript

# What torch.testing.assert_close says, for each kind of mismatch.
_KINDS = {
    "values": r"are not (close|equal)",
    "dtype": r"attribute 'dtype'",
    "shape": r"attribute 'shape'",
    "output count": r"length of the sequences|values to unpack",
    "type": r"No comparison pair",
    "quantization": r"signal-to-noise ratio",  # From the script's own `assert_snr`.
}


def run_script(request: RunScript, channel: Channel) -> None:
    path, stages, current = request.script, request.stages, [""]

    def enter(name: str) -> None:
        current[0] = name
        channel.send(Began(name.partition(" ")[0]))

    tree = ast.parse(Path(path).read_bytes(), path)
    tree.body = _announced(tree.body, stages)
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=path, __stage__=enter)
    sys.argv = [path]
    for name in [name for name in sys.modules if name.partition(".")[0] == "harness"]:
        del sys.modules[name]  # A script that needs the harness must fail here too.
    try:
        exec(compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True), vars(main))
    except Exception as error:
        stage, _, subject = current[0].partition(" ")
        if stage == "lower" and "lower" in vars(main):
            enter(stage_of(error))
        for kind, words in _KINDS.items():
            if stage == "compare" and re.search(words, str(error)):
                raise Mismatch(f"{subject} {kind}".strip(), str(error)) from None
        raise


def _announced(body: list[ast.stmt], stages: dict[int, str]) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for statement in body:
        if name := stages.get(statement.lineno):
            call = ast.Call(ast.Name("__stage__", ast.Load()), [ast.Constant(name)], [])
            found.append(ast.copy_location(ast.Expr(call), statement))
        if isinstance(statement, ast.For):
            statement.body = _announced(statement.body, stages)
        found.append(statement)
    return found
