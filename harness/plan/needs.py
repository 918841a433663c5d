"""Read `needs(...)` and a flow's settings from source, since no pin exists yet to run the file."""

import ast
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from harness import files
from harness.errors import InputError, unknown
from harness.pins.file import parse_requirements
from harness.probe.flows.registry import PLANNED, built_in_flows, planned_settings
from harness.tables import Value

_FLAGS = ("generated", "packed")


def read_needs(path: Path) -> dict[str, Any]:
    """Give the checked arguments of a file's `needs(...)`, as fields of a `Suite`."""
    call = _needs_call(path, _parse(path))
    keywords = {str(keyword.arg): keyword.value for keyword in call.keywords} if call else {}
    needs = _literals(path, "needs", keywords, ["packages", "data", "preload", *_FLAGS])
    data = needs["data"].items() if "data" in needs else []
    for item in data:
        if not item.path().exists():
            item.fail(f"is {item.shown}, but there is no {item.path()}")
    return {
        "packages": parse_requirements(needs["packages"]) if "packages" in needs else (),
        "data": tuple(item.path() for item in data),
        "preload": needs["preload"].texts() if "preload" in needs else (),
        **{flag: needs[flag].flag() for flag in _FLAGS if flag in needs},
    }


def read_flow_settings(path: Path) -> dict[str, Any]:
    """Give the checked arguments of a file's `FLOW = Flow(...)` that a plan depends on."""
    given = _literals(path, "Flow", planned_settings(_parse(path)), PLANNED)
    flags = [name for name in ("packs", "script", "compiles") if name in given]
    settings: dict[str, Any] = {name: given[name].flag() for name in flags}
    if runtime := given.get("runtime"):
        settings["runtime"] = canonicalize_name(runtime.text())
    if timeout := given.get("timeout"):
        if type(timeout.raw) not in (int, float) or not 0 < timeout.raw < 1e6:
            timeout.fail(f"is {timeout.shown}; give the seconds for one attempt, such as 600")
        settings["timeout"] = timeout.raw
    if warm_up := given.get("warm_up"):
        settings["warm_up"], known = warm_up.texts(), [*built_in_flows(), path.stem]
        for name in (name for name in settings["warm_up"] if name not in known):
            warm_up.fail(f": {unknown('flow', name, known)}")
    return settings


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(files.read_bytes(path))
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")  # The pin's own Python will say what is wrong with it.


def _literals(
    path: Path, function: str, arguments: Mapping[str, ast.expr], allowed: Collection[str]
) -> dict[str, Value]:
    """Evaluate keyword arguments of a call to `function`, which must be literals."""
    found = {}
    for name, node in arguments.items():
        try:
            value = ast.literal_eval(node)
        except (ValueError, TypeError):
            raise InputError(
                f"{path}:{node.lineno}: {function}() takes only literals for {name}, which is read "
                "before the file runs; write the value out"
            ) from None
        found[name] = list(value) if isinstance(value, tuple) else value
    return Value(found, path, function).table(allowed)


def _needs_call(path: Path, tree: ast.Module) -> ast.Call | None:
    """Find a file's one plain call of `needs`. Any other use would go unread, so it is refused."""
    nodes, spellings = list(ast.walk(tree)), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules = [alias for alias in node.names if alias.name == "harness"]
            spellings |= {f"{alias.asname or alias.name}.needs" for alias in modules}
        elif isinstance(node, ast.ImportFrom) and node.module == "harness":
            spellings |= {a.asname or "needs" for a in node.names if a.name in ("needs", "*")}
    last_parts = {spelling.rpartition(".")[2] for spelling in spellings}

    def is_needs(node: ast.AST | None) -> bool:
        last = getattr(node, "id", None) or getattr(node, "attr", None)
        return node is not None and last in last_parts and ast.unparse(node) in spellings

    calls = [node for node in nodes if isinstance(node, ast.Call) and is_needs(node.func)]
    plain = [statement.value for statement in tree.body if isinstance(statement, ast.Expr)]
    renamed = [node for node in tree.body if isinstance(node, ast.Assign) and is_needs(node.value)]
    uses: list[ast.Assign | ast.Call] = [*renamed, *calls]
    for use in uses:
        if use not in plain:
            raise InputError(
                f"{path}:{use.lineno}: needs() is read before the file runs; "
                "call it by that name, on a line of its own at the top level"
            )
    if len(calls) > 1:
        raise InputError(f"{path}:{calls[1].lineno}: call needs() once, with all that it needs")
    return calls[0] if calls else None
