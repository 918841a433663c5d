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
import re
import string
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

MODULE = "<module>"
"""Stands for a function's name where the code is outside every function, class bodies included."""

Span = tuple[int, int]
"""The first and the last line of a statement, less the blocks that it holds."""

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_TABLES, _FEW_LINES = (ast.List, ast.Set, ast.Dict, ast.Tuple), 4
_LAMBDA = "<lambda>"
_WORD = re.compile(r"[\w.]+")
_TYPING = "if TYPE_CHECKING"  # The kind of block that never runs.


@dataclass(frozen=True)
class Edit:
    """How one function differs. All lines are those of the new version.

    `text` is the source of the changed statements, old and new, less a table's unchanged entries.
    `context` is that of the whole function with its class, and `conditions` that of the `if` and
    `for` lines which lead to the new statements. `start` is the line at which Python says that the
    function begins.

    `users` and `passive` are for `MODULE` only. The first are the functions of the file that use
    what changed, each as its name and start. A passive edit only imports, declares or removes.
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

    @property
    def is_for_typing(self) -> bool:
        return _TYPING in self.key[0]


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
        self.documented: dict[str, bool] = {}  # Whether each name has a docstring.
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
        if b"__doc__" in (source or b""):
            self._note_docstring(MODULE, tree)
        self._enter(tree.body, self.module, "", (), None)

    def text(self, spans: Sequence[Span]) -> str:
        return "\n".join(line for first, last in spans for line in self.lines[first - 1 : last])

    def _note_docstring(self, name: str, node: Any) -> None:
        self.documented[name] = self.documented.get(name) or bool(ast.get_docstring(node))

    def _enter(
        self, block: list[Any], unit: _Unit, prefix: str, path: tuple[str, ...], owner: Any
    ) -> None:
        for node in block:
            if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", 0), str):
                continue  # A docstring, or a string that serves as a comment.
            syntax = ast.dump(_header(node)) + self._templates.get(node, "")
            header = _Statement((path, syntax), node, _span(node), owner)
            if isinstance(node, (ast.ClassDef, *_FUNCTIONS)):
                self._note_docstring(prefix + node.name, node)
            if isinstance(node, _FUNCTIONS) and not header.is_for_typing:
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
                kind = _TYPING if part == "body" and _checks_types(node) else part
                self._enter(getattr(node, part, []), unit, prefix, (*path, kind), owner)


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
    gone, come, lambdas = _lambda_edits(old, new, gone, come)
    edits += lambdas
    # Some decorators raise without a docstring, as those of torch's export examples do.
    stripped = any(old.documented.get(name) and not has for name, has in new.documented.items())
    came_or_went = (old_source is None) != (new_source is None)
    if gone or come or stripped or old.error or (came_or_went and not edits):
        edits.insert(0, _module_edit(old, new, gone, come))
    return Comparison(edits)


def _function_edit(old: _File, new: _File, before: _Unit, unit: _Unit) -> Edit:
    assert unit.header is not None
    gone, come, beside = _differences(before.statements, unit.statements)
    lines = sorted({s.span for s in come + beside if _is_run(s)})
    if not before.header or before.header.key != unit.header.key:
        gone, come = [*filter(None, [before.header]), *gone], [unit.header, *come]
    text = _changed_text(old.text(_spans(gone)), new.text(_spans(come)), _tables(old, gone))
    context = new.text([_whole(unit.header.owner or unit.header.node)])
    around = [s for s in unit.statements if any(_leads_to(s, first) for first, _ in lines)]
    return Edit(unit.name, unit.start, lines, text, context, conditions=new.text(_spans(around)))


def _leads_to(statement: _Statement, line: int) -> bool:
    """Say whether a line is in the first block of a statement."""
    block = getattr(statement.node, "body", None)
    return bool(block and block[0].lineno <= line <= block[-1].end_lineno)


def _lambda_edits(
    old: _File, new: _File, gone: list[_Statement], come: list[_Statement]
) -> tuple[list[_Statement], list[_Statement], list[Edit]]:
    """Make an edit of each changed lambda outside functions, since an import does not call it.

    Before those, give the statements that are gone and new, less those that differ only in lambdas.
    """
    known = {ast.dump(each) for statement in gone for each in _lambdas(statement)}
    outlines = [(_outline(statement), statement) for statement in gone if _lambdas(statement)]
    explained, edits = list[_Statement](), []
    for statement in filter(_lambdas, come):
        own, outline = _lambdas(statement), _outline(statement)
        pairs: list[tuple[Any, Any]] = [(None, each) for each in own if ast.dump(each) not in known]
        if twin := next((s for o, s in outlines if o == outline and s not in explained), None):
            both = zip(_lambdas(twin), own, strict=True)
            pairs = [(was, now) for was, now in both if ast.dump(was) != ast.dump(now)]
            explained += [twin, statement] if pairs else []
        holder = sorted(name for name in _bound(statement) if name.isidentifier())[:1]
        for was, now in pairs:
            parts = [f.text([(n.lineno, n.end_lineno)]) for f, n in ((old, was), (new, now)) if n]
            name, context = ".".join([*holder, _LAMBDA]), new.text([statement.span])
            edits.append(Edit(name, now.lineno, [], "\n".join(parts), context))
    return [s for s in gone if s not in explained], [s for s in come if s not in explained], edits


class _LambdaRemover(ast.NodeTransformer):
    """Takes the outermost lambdas out of a tree, and keeps them as `found`."""

    def __init__(self, statement: _Statement) -> None:
        self.found: list[ast.Lambda] = []
        self.rest = self.visit(copy.deepcopy(_header(statement.node)))

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self.found.append(node)
        return ast.Name(_LAMBDA, ast.Load())


def _lambdas(statement: _Statement) -> list[ast.Lambda]:
    skipped = isinstance(statement.node, _FUNCTIONS) or statement.is_for_typing
    return [] if skipped or "Lambda(" not in statement.key[1] else _LambdaRemover(statement).found


def _outline(statement: _Statement) -> object:
    """Give a statement's key without its lambdas."""
    return statement.key[0], ast.dump(_LambdaRemover(statement).rest)


def _module_edit(old: _File, new: _File, gone: list[_Statement], come: list[_Statement]) -> Edit:
    removed = [_whole(s.node) if isinstance(s.node, _FUNCTIONS) else s.span for s in gone]
    was, now = old.text(removed), new.text(_spans(come))
    classes = new.text(sorted({_whole(s.owner) for s in come if s.owner}))
    gone, come = ([s for s in each if not s.is_for_typing] for each in (gone, come))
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
    lines = sorted({s.span for s in come if _is_run(s)})
    passive = all(map(_is_passive, come))
    context = "\n".join(filter(None, [was, now, classes]))
    text = _changed_text(was, now, _tables(old, gone))
    return Edit(MODULE, 1, lines, text, context, users, passive)


def _tables(file: _File, statements: Sequence[_Statement]) -> str:
    """Give the source of those of the statements that hold a long table."""

    def is_long(node: ast.AST) -> bool:
        return isinstance(node, _TABLES) and (node.end_lineno or 0) - node.lineno > _FEW_LINES

    return file.text([s.span for s in statements if any(map(is_long, ast.walk(_header(s.node))))])


def _changed_text(was: str, now: str, tables: str) -> str:
    """Join the old and the new source, less the lines whose words all stay in `tables`."""
    lines = [*was.splitlines(), *now.splitlines()]
    before, after = (Counter(_WORD.findall(text)) for text in (was, now))
    staying = {word for word in _WORD.findall(tables) if before[word] == after[word]}
    telling = [line for line in lines if not (staying and staying.issuperset(_WORD.findall(line)))]
    return "\n".join(telling or lines)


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


def _checks_types(node: Any) -> bool:
    """Say whether a statement is `if TYPE_CHECKING:`."""
    test = getattr(node, "test", None) if isinstance(node, ast.If) else None
    return "TYPE_CHECKING" in (getattr(test, "id", None), getattr(test, "attr", None))


def _is_run(statement: _Statement) -> bool:
    """Say whether a statement compiles to code that can be seen to run."""
    node = statement.node
    declares = isinstance(node, ast.AnnAssign) and node.value is None
    return not (declares or statement.is_for_typing or isinstance(node, (ast.Global, ast.Nonlocal)))


def _is_passive(statement: _Statement) -> bool:
    node = statement.node
    declares = isinstance(node, (ast.Import, ast.ImportFrom, ast.ClassDef, ast.Pass, *_FUNCTIONS))
    mentioned = {name.lstrip(".") for name in _mentioned(node)}
    return declares or bool(mentioned & {"__all__", "TYPE_CHECKING"})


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
    """Give the names whose values a statement outside functions sets or alters, and its class's.

    Those in a class are given as attributes too, with a leading dot.
    """
    node, names = statement.node, {statement.owner.name} if statement.owner else set()
    if isinstance(node, (ast.ClassDef, *_FUNCTIONS)):
        names.add(node.name)
    targets = [*getattr(node, "targets", []), getattr(node, "target", None)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # As `TABLE.update(...)`.
        targets.append(getattr(node.value.func, "value", None))
    for target in filter(None, targets):
        while isinstance(target, (ast.Subscript, ast.Attribute)):
            target = target.value
        names |= {name for name in _mentioned(target) if name.isidentifier()}
    return names | {f".{name}" for name in names if statement.owner}


def _mentioned(node: Any, whole: bool = False) -> set[str]:
    """Give the names and `.attributes` that a statement uses, with `whole` in its blocks too."""
    parts: Iterator[Any] = ast.walk(node if whole else _header(node))
    named = (part for part in parts if type(part) in (ast.Name, ast.Attribute))
    return {getattr(part, "id", None) or f".{part.attr}" for part in named}


if __name__ == "__main__":
    sys.setrecursionlimit(10_000)  # A long chain of `elif` or of `+` is a deep tree.
    pairs = [[t if t is None else base64.b64decode(t) for t in p] for p in json.load(sys.stdin)]
    json.dump([asdict(compare(*pair)) for pair in pairs], sys.stdout)
