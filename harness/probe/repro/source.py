"""Quote a case from its suite: the statements that it needs, and nothing of the harness.

The text defines `model` and `inputs`, and those of `VARIABLES` that the case gives. It is a best
guess, which counts only once a script made of it has failed as the cell does.
"""

from __future__ import annotations

import ast
import copy
import re
import symtable
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.probe.authoring import cases
from harness.probe.protocol import RunCase, Source

VARIABLES: tuple[str, ...] = (
    "kwargs",
    "dynamic_shapes",
    "more_args",
    "checks",
    "method_shapes",
    *cases.OPTIONS,
)
VARIABLES += ("lower", "expected", "judge")
RENAMED = {"expected": "right_outputs"}
"""The variables that are not called as their fields are, since a script uses that name itself."""
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_STAND_INS = """
from sys import exit as skip
def Example(model, inputs, kwargs=None, **options):
    return model, inputs, {"kwargs": kwargs, **options}
"""


def quote(request: RunCase) -> Source:
    """Extract the standalone source that builds a case's model and inputs, for a script."""
    path, case = Path(request.suite), cases.find_case(request.case)
    assert case is not None
    build = case.build
    statements = list(_flatten(path, [path.parent, Path(request.root)], set()))
    function: Any = build.func  # type: ignore[attr-defined]
    (definition,) = [
        s for s in statements if isinstance(s, ast.FunctionDef) and s.name == function.__name__
    ]
    (decorator,) = [d for d in definition.decorator_list if "case" in _names(d)]
    definition.decorator_list.remove(decorator)
    arguments = _arguments(decorator, case.name, statements)

    setup = _inlined(definition, arguments)
    inlined = setup is not None
    if setup is None:
        given = ", ".join(f"{name}={ast.unparse(value)}" for name, value in arguments.items())
        setup = ast.parse(f"model, inputs, options = {definition.name}({given})").body
    else:
        statements.remove(definition)
    statements = [*ast.parse(_STAND_INS).body, *statements]
    options = _with_dependencies(
        statements, _for_options(setup) if inlined else setup, request.seed
    )
    return Source(*_with_dependencies(statements, setup, request.seed), inlined, *options)


def _for_options(setup: list[ast.stmt]) -> list[ast.stmt]:
    """Keep the statements that the case's lowering options are made by."""
    wanted, kept = set(cases.OPTIONS), []
    for statement in reversed(setup):
        # One that binds nothing, such as `quantizer.set_global(...)`, changes what it names.
        if (_bound(statement) or _names(statement)) & wanted:
            kept.append(statement)
            wanted |= _names(statement) - {"torch"}
    return kept[::-1]


def _with_dependencies(
    statements: list[ast.stmt], setup: list[ast.stmt], seed: int
) -> tuple[list[str], str]:
    """Give the imports and the text of `setup`, with the statements that it needs."""
    needed = _needed(statements, setup)
    imports = [ast.unparse(s) for s in needed if isinstance(s, _IMPORTS)]
    shared = [s for s in needed if not isinstance(s, _IMPORTS)]
    bound = {name for statement in needed for name in _bound(statement)}
    seeds = [f"torch.manual_seed({seed})"]
    seeds += [
        f"{name}({seed})"
        for name in ("random.seed", "np.random.seed", "numpy.random.seed")
        if name.partition(".")[0] in bound
    ]
    seeding = ast.parse("\n".join(seeds)).body
    if any("rand" in ast.unparse(s) for s in shared if not isinstance(s, _DEFINITIONS)):
        shared = [*seeding, *shared]
    return imports, _unparse([*shared, *seeding, *setup])


def _flatten(path: Path, folders: list[Path], seen: set[Path]) -> Iterator[ast.stmt]:
    """Give a file's statements, with those of shared code in the place of its import."""
    seen.add(path)
    for statement in _StripAnnotations().visit(ast.parse(path.read_bytes())).body:
        if not isinstance(statement, ast.ImportFrom):
            yield statement
        elif statement.module not in ("harness", "__future__"):
            file = getattr(sys.modules.get(statement.module or ""), "__file__", None) or ""
            ours = any(Path(file).is_relative_to(folder) for folder in folders)
            if not (ours and str(statement.module).startswith("_")):
                yield statement
                continue
            if Path(file) not in seen:
                yield from _flatten(Path(file), folders, seen)
            for alias in statement.names:
                if alias.asname:
                    yield from ast.parse(f"{alias.asname} = {alias.name}").body


class _StripAnnotations(ast.NodeTransformer):
    """A transformer that drops docstrings, and the annotations of undecorated functions."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.col_offset or node.value is None:  # It may be a dataclass's field.
            return node
        return ast.copy_location(ast.Assign([node.target], node.value), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if all("case" in _names(d) for d in node.decorator_list):  # custom_op reads annotations.
            node.returns = None
            for argument in ast.walk(node.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
        return self.generic_visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(node, (ast.Module, *_DEFINITIONS)):
            node.body = [s for s in node.body if not isinstance(s, ast.Pass)] or node.body
        return node


def _arguments(decorator: ast.expr, name: str, statements: list[ast.stmt]) -> dict[str, ast.expr]:
    """Find the expression for each parameter's value, by the case's place in their product."""
    builds: dict[str, Any] = {other.name: other.build for other in cases.all_cases()}
    build = builds[name]
    place = [other for other in builds if builds[other].func is build.func].index(name)
    tables = {n: s.value for s in statements if isinstance(s, ast.Assign) for n in _bound(s)}
    found = {}
    for keyword in reversed(getattr(decorator, "keywords", [])):
        text = ast.unparse(keyword.value)
        values = eval(text, build.func.__globals__)
        keys = list(values)
        place, index = divmod(place, len(keys))
        literal = tables.get(text, keyword.value)
        items = literal.values if isinstance(literal, ast.Dict) else getattr(literal, "elts", [])
        value = build.keywords[keyword.arg]
        if type(value) in (int, bool, str):
            text = repr(value)
        elif len(items) == len(keys) and not any(isinstance(i, ast.Starred) for i in items):
            text = ast.unparse(items[index])
        elif isinstance(values, Mapping):
            text = f"({text})[{keys[index]!r}]"
        else:
            text = f"list({text})[{index}]"
        found[keyword.arg] = ast.parse(text, mode="eval").body
    return dict(reversed(found.items()))


def _inlined(definition: ast.FunctionDef, arguments: dict[str, ast.expr]) -> list[ast.stmt] | None:
    """Turn a function that ends in `return Example(...)` into plain statements, if it can be."""
    *steps, last = definition.body
    call = last.value if isinstance(last, ast.Return) else None
    if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "Example"):
        return None
    given = dict(zip(("module", "args", "kwargs"), call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if definition.decorator_list or len(definition.args.args) != len(arguments) or "None" in given:
        return None
    variables = {"model": "module", "inputs": "args"} | {RENAMED.get(n, n): n for n in VARIABLES}
    last_values = {name: given[key] for name, key in variables.items() if key in given}
    lines = [f"{name} = {ast.unparse(value)}" for name, value in arguments.items()]
    lines += [ast.unparse(step) for step in steps]
    lines += [
        f"{name} = {ast.unparse(value)}"
        for name, value in last_values.items()
        if name != ast.unparse(value)
    ]
    try:
        compile("\n".join(lines), "", "exec")
    except SyntaxError:  # An early return, or a nonlocal.
        return None
    return ast.parse("\n".join(lines)).body


def _needed(statements: list[ast.stmt], setup: list[ast.stmt]) -> list[ast.stmt]:
    """Select the statements that `setup` reaches by name, and those with side effects."""
    read = set().union(*map(_names, [*statements, *setup]))
    statements = [s for s in statements if not _names(s) & {"case", "needs", "__name__"}]
    kept = [statement for statement in statements if _has_effect(statement)]
    # A package that is imported and never named is there to register its operators.
    imported = set().union(*(_bound(s) for s in statements if isinstance(s, ast.Import)))
    wanted = {"torch"} | (imported - read - sys.stdlib_module_names)
    defined: set[str] = set()
    for statement in setup:
        wanted |= _names(statement) - defined
        defined |= _bound(statement)
    while True:
        wanted = wanted.union(*map(_names, kept))
        more = [s for s in statements if s not in kept and _bound(s) & wanted]
        if not more:
            break
        kept += more
    needed = [copy.copy(statement) for statement in statements if statement in kept]
    for statement in needed:
        if isinstance(statement, _IMPORTS) and statement.names[0].name != "*":
            names = statement.names
            statement.names = [a for a in names if (a.asname or a.name.split(".")[0]) in wanted]
    return needed


def _has_effect(statement: ast.stmt) -> bool:
    if isinstance(statement, _DEFINITIONS):
        registers = re.compile(r"register|library|impl|custom_op")
        return any(registers.search(ast.unparse(d)) for d in statement.decorator_list)
    return not _bound(statement) and not isinstance(statement, ast.Pass)


def _table(node: ast.AST) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(node), "", "exec")


def _bound(statement: ast.stmt) -> set[str]:
    symbols = _table(statement).get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _names(node: ast.AST) -> set[str]:
    """Give the global names that a statement reads."""
    found, tables = set(), [_table(node)]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (table is tables[0] or symbol.is_global()):
                found.add(symbol.get_name())
    return found


def _unparse(statements: list[ast.stmt]) -> str:
    text = "".join(
        f"\n\n{ast.unparse(s)}\n\n\n" if isinstance(s, _DEFINITIONS) else f"{ast.unparse(s)}\n"
        for s in statements
    )
    return re.sub(r"\n{4,}", "\n\n\n", text).replace(":\n\n    def ", ":\n    def ").strip()
