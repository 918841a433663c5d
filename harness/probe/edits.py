"""Compare two versions of a Python file by their syntax trees, function by function.

Comments, docstrings and formatting do not count. Only a pin's own Python can say what compiles
there, so this file also runs as a script, which answers a list of pairs of files in JSON.
"""

from __future__ import annotations

import ast
import base64
import copy
import difflib
import importlib.util
import json
import string
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

MODULE = "<module>"
"""Stands for a function's name where the code is outside every function, class bodies included."""

Span = tuple[int, int]
"""The first and the last line of a statement, less the blocks that it holds."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")


@dataclass(frozen=True)
class Edit:
    """How one function differs. All lines are those of the new version.

    `text` is the source of the changed statements, old and new, and `context` that of the whole
    function with its class. `conditions` is that of the `if` and `for` lines which lead to the new
    statements. `start` is the line at which Python says that the function begins.

    `users` and `passive` are for `MODULE` only. The first are the functions of the file that use
    what changed, each as its name and start. A passive edit only imports, declares or removes names.
    """

    function: str
    start: int
    lines: list[Span]
    text: str
    context: str
    users: list[tuple[str, int]] = field(default_factory=list)
    passive: bool = False
    conditions: str = ""


@dataclass(frozen=True)
class Comparison:
    """The edits to a file, and Python's `error` if it compiled before and no longer does."""

    edits: list[Edit]
    error: str | None = None


@dataclass(frozen=True)
class _Statement:
    """A statement less its blocks. `key` is its syntax, with the kinds of block that it is in."""

    key: tuple[tuple[str, ...], str]
    node: Any
    span: Span
    owner: ast.ClassDef | None


@dataclass
class _Unit:
    """A function or the module, with its statements. Those of a nested function are not its own."""

    name: str
    header: _Statement | None = None
    statements: list[_Statement] = field(default_factory=list)

    @property
    def start(self) -> int:
        return self.header.span[0] if self.header else 1

    @property
    def syntax(self) -> list[object]:
        return [s.key for s in (self.header, *self.statements) if s]


class _File:
    """A version of a file, parsed into units. One that is absent or does not compile has none."""

    def __init__(self, source: bytes | None) -> None:
        self.module, self.error = _Unit(MODULE), None
        self.functions: list[_Unit] = []
        self.lines = (source or b"").decode(errors="replace").split("\n")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                # Compiling finds more than parsing does, such as a `return` outside a function.
                compile(source or b"", "", "exec", dont_inherit=True)
                tree = ast.parse(source or b"")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            line = getattr(error, "lineno", None)
            self.error = f"line {line}: " * bool(line) + str(getattr(error, "msg", error))
            return
        self.lines = importlib.util.decode_source(source or b"").split("\n")
        self._templates = _templates(tree) if b"__doc__" in (source or b"") else {}
        self._enter(tree.body, self.module, "", (), None)

    def text(self, spans: Sequence[Span]) -> str:
        return "\n".join(line for first, last in spans for line in self.lines[first - 1 : last])

    def _enter(
        self, block: list[Any], unit: _Unit, prefix: str, path: tuple[str, ...], owner: Any
    ) -> None:
        for node in block:
            if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", 0), str):
                continue  # A docstring, or a string that serves as a comment.
            syntax = ast.dump(_header(node)) + self._templates.get(node, "")
            header = _Statement((path, syntax), node, _span(node), owner)
            if isinstance(node, _FUNCTIONS):
                name = prefix + node.name
                unit.statements.append(_Statement((path, name), node, header.span, owner))
                self.functions.append(inner := _Unit(name, header))
                self._enter(node.body, inner, f"{name}.<locals>.", (), owner)
                continue
            unit.statements.append(header)
            if isinstance(node, ast.ClassDef):
                self._enter(node.body, unit, f"{prefix}{node.name}.", (*path, node.name), node)
                continue
            for part in _BLOCKS:
                self._enter(getattr(node, part, []), unit, prefix, (*path, part), owner)


def compare(old_source: bytes | None, new_source: bytes | None) -> Comparison:
    """Find the edits between two versions of a file. None is a version in which it is absent."""
    old, new = _File(old_source), _File(new_source)
    if new.error:
        whole = "\n".join(new.lines)
        return Comparison([Edit(MODULE, 1, [], whole, whole)], None if old.error else new.error)

    # Several functions can have one name, as a property and its setter do. Their order counts.
    unmatched, changed, passed = list(old.functions), [], dict[str, int]()
    for unit in new.functions:
        later = (u for u in unmatched if u.name == unit.name and u.start > passed.get(u.name, 0))
        if twin := next((u for u in later if u.syntax == unit.syntax), None):
            unmatched.remove(twin)
            passed[twin.name] = twin.start
        else:
            changed.append(unit)
    edits, added = [], set()
    for unit in changed:
        before = next((u for u in unmatched if u.name == unit.name), None)
        unmatched.remove(before) if before else added.add(unit.header and unit.header.node)
        edits.append(_function_edit(old, new, before or _Unit(unit.name), unit))

    # A new `def` is told by its function's edit. One that is moved or removed changes the module.
    statements = [s for s in new.module.statements if s.node not in added]
    gone, come, _ = _differences(old.module.statements, statements)
    if gone or come or old.error or (not edits and (old_source is None) != (new_source is None)):
        edits.insert(0, _module_edit(old, new, gone, come))
    return Comparison(edits)


def _function_edit(old: _File, new: _File, before: _Unit, unit: _Unit) -> Edit:
    assert unit.header is not None
    gone, come, beside = _differences(before.statements, unit.statements)
    lines = sorted({s.span for s in come + beside if _is_run(s.node)})
    if not before.header or before.header.key != unit.header.key:
        gone, come = [*filter(None, [before.header]), *gone], [unit.header, *come]
    text = "\n".join(filter(None, [old.text(_spans(gone)), new.text(_spans(come))]))
    context = new.text([_whole(unit.header.owner or unit.header.node)])
    around = [s for s in unit.statements if any(_leads_to(s, first) for first, _ in lines)]
    return Edit(unit.name, unit.start, lines, text, context, conditions=new.text(_spans(around)))


def _leads_to(statement: _Statement, line: int) -> bool:
    """Say whether a line is in the first block of a statement."""
    block = getattr(statement.node, "body", None)
    return bool(block and block[0].lineno <= line <= block[-1].end_lineno)


def _module_edit(old: _File, new: _File, gone: list[_Statement], come: list[_Statement]) -> Edit:
    removed = [_whole(s.node) if isinstance(s.node, _FUNCTIONS) else s.span for s in gone]
    text = "\n".join(filter(None, [old.text(removed), new.text(_spans(come))]))
    classes = new.text(sorted({_whole(s.owner) for s in come if s.owner}))
    names = {name for statement in gone + come for name in _bound(statement)}
    names |= {name for name, _ in _imports(gone) ^ _imports(come)}
    for statement in new.module.statements:  # Such as a table that is made from a changed one.
        if not isinstance(statement.node, _FUNCTIONS) and names & _mentioned(statement.node):
            names |= _bound(statement)
    users = [
        (unit.name, unit.start)
        for unit in new.functions
        if unit.header
        and names & ({*unit.name.split(".")[:-1]} | _mentioned(unit.header.node, whole=True))
    ]
    lines = sorted({s.span for s in come if _is_run(s.node)})
    passive = all(_is_passive(statement) for statement in gone + come)
    return Edit(MODULE, 1, lines, text, "\n".join(filter(None, [text, classes])), users, passive)


def _differences(
    old: list[_Statement], new: list[_Statement]
) -> tuple[list[_Statement], list[_Statement], list[_Statement]]:
    """Give the statements that are gone, those that are new, and those beside a removal.

    A removal has no line of its own, so a statement of the same block stands for it.
    """
    gone, come, beside = list[_Statement](), list[_Statement](), list[_Statement]()
    keys = [s.key for s in old], [s.key for s in new]
    for kind, a, b, c, d in difflib.SequenceMatcher(None, *keys, autojunk=False).get_opcodes():
        if kind != "equal":
            gone, come = gone + old[a:b], come + new[c:d]
        if kind == "delete":
            near = new[max(c - 1, 0) : c + 1]
            beside += [s for s in near if s.key[0] == old[a].key[0] != ()][:1]
    return gone, come, beside


def _templates(tree: ast.AST) -> dict[ast.AST, str]:
    """Give each statement like `f.__doc__ = f.__doc__.format(...)` the fields of that docstring.

    A stray brace there makes the module fail on import, so those are code.
    """
    nodes = list(ast.walk(tree))
    named = (node for node in nodes if isinstance(node, (ast.ClassDef, *_FUNCTIONS)))
    docstrings = {node.name: text for node in named if (text := ast.get_docstring(node))}
    found: dict[ast.AST, str] = {}
    for node in (node for node in nodes if isinstance(node, ast.Assign)):
        name, formats, _ = ast.unparse(node.value).partition(".__doc__.format(")
        if formats and name in docstrings:
            try:
                fields = {part[1] for part in string.Formatter().parse(docstrings[name])}
                found[node] = repr(sorted(field for field in fields if field is not None))
            except ValueError as error:
                found[node] = str(error)
    return found


def _header(node: Any) -> Any:
    """Give a statement without its blocks."""
    bare = copy.copy(node)
    for part in _BLOCKS:
        if hasattr(bare, part):
            setattr(bare, part, [])
    return bare


def _span(node: Any) -> Span:
    parts: list[Any] = [p for p in ast.walk(_header(node)) if hasattr(p, "lineno")]
    ends = (p.lineno if hasattr(p, "body") or hasattr(p, "cases") else p.end_lineno for p in parts)
    return min(part.lineno for part in parts), max(ends)


def _spans(statements: Sequence[_Statement]) -> list[Span]:
    return sorted({statement.span for statement in statements})


def _whole(node: Any) -> Span:
    return _span(node)[0], node.end_lineno


def _is_run(node: Any) -> bool:
    """Say whether a statement compiles to any code, and so can be seen to run."""
    declares = isinstance(node, ast.AnnAssign) and node.value is None
    return not (declares or isinstance(node, (ast.Global, ast.Nonlocal)))


def _is_passive(statement: _Statement) -> bool:
    node = statement.node
    declares = isinstance(node, (ast.Import, ast.ImportFrom, ast.ClassDef, ast.Pass, *_FUNCTIONS))
    return declares or "__all__" in _mentioned(node) or "TYPE_CHECKING" in _mentioned(node)


def _imports(statements: Sequence[_Statement]) -> set[tuple[str, object]]:
    """Give each name that these statements import, with where it comes from."""
    return {
        (alias.asname or alias.name.partition(".")[0], (s.key[0], source, alias.name))
        for s in statements
        if isinstance(s.node, (ast.Import, ast.ImportFrom))
        for source in [(getattr(s.node, "level", 0), getattr(s.node, "module", None))]
        for alias in s.node.names
    }


def _bound(statement: _Statement) -> set[str]:
    """Give the names whose values a statement outside functions sets or alters, and its class's."""
    node, names = statement.node, {statement.owner.name} if statement.owner else set()
    if isinstance(node, (ast.ClassDef, *_FUNCTIONS)):
        return names | {node.name}
    targets = [*getattr(node, "targets", []), getattr(node, "target", None)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # As `TABLE.update(...)`.
        targets.append(getattr(node.value.func, "value", None))
    for target in filter(None, targets):
        while isinstance(target, (ast.Subscript, ast.Attribute)):
            target = target.value
        names |= _mentioned(target)
    return names


def _mentioned(node: Any, whole: bool = False) -> set[str]:
    """Give the names that a statement uses, and with `whole` those in its blocks too."""
    parts: Iterator[Any] = ast.walk(node if whole else _header(node))
    return {getattr(p, "id", None) or p.attr for p in parts if type(p) in (ast.Name, ast.Attribute)}


if __name__ == "__main__":
    sys.setrecursionlimit(10_000)  # A long chain of `elif` or of `+` is a deep tree.
    pairs = [[t if t is None else base64.b64decode(t) for t in p] for p in json.load(sys.stdin)]
    json.dump([asdict(compare(*pair)) for pair in pairs], sys.stdout)
