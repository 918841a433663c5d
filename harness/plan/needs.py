"""Read a suite's `needs(...)` from its source, since no pin exists yet that could run it."""

import ast
from pathlib import Path
from typing import Any

from harness import files
from harness.errors import InputError
from harness.pins.file import parse_requirements
from harness.tables import Value

_FLAGS = ("generated", "packed")


def read_needs(path: Path) -> dict[str, Any]:
    """Give the call's arguments, checked, as fields of a `Suite`."""
    try:
        call = _the_call(path, ast.parse(files.read_bytes(path)))
    except (SyntaxError, ValueError, RecursionError):
        return {}  # The pin's own Python will say what is wrong with it.
    declared = {}
    for keyword in call.keywords if call else []:
        try:
            value = ast.literal_eval(keyword.value)
        except (ValueError, TypeError):
            raise InputError(f"{path}:{keyword.lineno}: needs() takes only literals") from None
        declared[str(keyword.arg)] = list(value) if isinstance(value, tuple) else value
    needs = Value(declared, path, "needs").table(["packages", "data", "preload", *_FLAGS])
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


def _the_call(path: Path, tree: ast.Module) -> ast.Call | None:
    """Any other use of the function than one plain call would go unread, so it is refused."""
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
