"""Find the modules of the installed executorch, and read what each imports, without running any.

A case is a module's dotted name. A file that `import` cannot name has its path instead.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

PACKAGE = "executorch"
# A plain `.so` is a library for ctypes or torch to load.
_SUFFIXES = (*(s for s in importlib.machinery.EXTENSION_SUFFIXES if s != ".so"), ".py")
_FIRST_DEFINITION = re.compile(rb"^(?:def |class |@)", re.MULTILINE)
_DYNAMIC = re.compile(rb"import \*|def __getattr__\(\w+[:)]|(globals|locals|vars)\(\)|sys\.modules")
_REGISTERS = re.compile(rb"sys\.modules|__path__")
# The cost of importing another package, and a part of one, where a module of ours costs 1.
_PACKAGE_COST, _PART_COST = 100, 15


@functools.cache
def _roots() -> list[str]:
    spec = importlib.util.find_spec(PACKAGE)
    return list(dict.fromkeys(spec and spec.submodule_search_locations or ()))  # noqa: RUF021


def all_cases() -> list[str]:
    """Name a case for every Python file and extension module of the package."""
    found = {_case_of(root, file) for root in _roots() for file in _files(Path(root), ())}
    return sorted(found)


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the modules' files below a folder. An editable install is made of links."""
    if (real := folder.resolve()) not in above:
        for path in folder.iterdir():
            if path.name.endswith(_SUFFIXES) and path.is_file():
                yield path
            elif path.name != "__pycache__" and path.is_dir():
                yield from _files(path, (*above, real))


def _case_of(root: str, file: Path) -> str:
    *folders, name = PACKAGE, *file.relative_to(root).parts
    stem = next(name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix))
    parts = folders if stem == "__init__" else [*folders, stem]
    # To import a `__main__` is to run a program.
    named = all(map(str.isidentifier, parts)) and stem != "__main__"
    module = ".".join(parts)
    return module if named and file_of(module) == str(file) else "/".join([*folders, name])


def is_module(case: str) -> bool:
    return "/" not in case


@functools.cache
def file_of(case: str) -> str | None:
    """Give the file of a case, or None for a namespace package or a module that is not there."""
    if not is_module(case):
        paths = (os.path.join(root, case.partition("/")[2]) for root in _roots())
        return next(filter(os.path.isfile, paths), None)
    parent = case.rpartition(".")[0]
    if parent and not _is_package(parent):
        return None
    stems = [os.path.join(root, *case.split(".")[1:]) for root in _roots()]
    endings = [os.sep + "__init__.py", *_SUFFIXES]
    return next(filter(os.path.isfile, (stem + end for stem in stems for end in endings)), None)


def _is_package(name: str) -> bool:
    return (file_of(name) or "__init__.py").endswith("__init__.py")


def is_ours(name: str) -> bool:
    return name.partition(".")[0] == PACKAGE


def is_missing(name: str) -> bool:
    """Say whether a module belongs to a package that is not installed at all."""
    top = name.partition(".")[0]
    return top not in sys.modules and not _is_installed(top)


@functools.cache
def _is_installed(top: str) -> bool:
    return importlib.util.find_spec(top) is not None


def lineage(name: str) -> list[str]:
    """List what `import a.b.c` imports in turn: `a`, `a.b` and `a.b.c`."""
    return list(itertools.accumulate(name.split("."), "{}.{}".format))


@functools.cache
def first_imports(module: str) -> tuple[str, ...]:
    """List, in order, what a module is sure to import before it uses anything that it imported.

    Each name comes after its packages. The standard library is left out.
    """
    found: list[str] = []
    bound: set[str] = set()
    for statement in _opening(module):
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            found += _imported_by(statement, module)
        nodes = list(ast.walk(statement))
        if any(isinstance(n, ast.Name) and n.id in bound for n in nodes if not _is_hint(statement)):
            break
        for node in nodes:
            if isinstance(node, (ast.Import, ast.ImportFrom)) and _imported_by(node, module):
                bound |= {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    return tuple(dict.fromkeys(step for name in found for step in lineage(name)))


def _is_hint(statement: ast.stmt) -> bool:
    """Say whether a statement is there only for type checkers, and so never runs."""
    return (
        isinstance(statement, ast.If)
        and ast.unparse(statement.test).endswith("TYPE_CHECKING")
        and not statement.orelse
    )


def _source(module: str) -> bytes | None:
    path = file_of(module) if is_ours(module) else None
    return Path(path).read_bytes() if path and path.endswith(".py") else None


@functools.cache
def _opening(module: str) -> list[ast.stmt]:
    """Parse a module up to its first definition, or the whole if that lies in a string."""
    source = _source(module) or b""
    for part in (_FIRST_DEFINITION.split(source, maxsplit=1)[0], source):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.parse(part).body
    return []


def _imported_by(statement: ast.Import | ast.ImportFrom, module: str) -> list[str]:
    names = [alias.name for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        base = _base(statement, module)
        inside = [f"{base}.{name}" for name in names] if is_ours(base) else []
        names = [base, *filter(file_of, inside)]
    return [name for name in names if name and lineage(name)[0] not in sys.stdlib_module_names]


def _base(statement: ast.ImportFrom, module: str) -> str:
    """Give the full name of what follows `from` in one of a module's statements."""
    packages = lineage(module)[::-1][not _is_package(module) :]
    above = packages[statement.level - 1 :][:1] if statement.level else []
    return ".".join([*above, *filter(None, [statement.module])])


def modules_taken(module: str) -> list[str]:
    """List the modules that the plain imports at the opening of a module name."""
    statements = (s for s in _opening(module) if isinstance(s, (ast.Import, ast.ImportFrom)))
    return [name for statement in statements for name in _imported_by(statement, module)]


def is_absent(module: str) -> bool:
    """Say whether the package has no file or folder for a module, and nothing may register it."""
    stems = (os.path.join(root, *module.split(".")[1:]) for root in _roots())
    if any(os.path.exists(stem + end) for stem in stems for end in ("", ".so", *_SUFFIXES)):
        return False
    above = lineage(module)[:-1]
    return all(_is_package(name) and not _REGISTERS.search(_source(name) or b"") for name in above)


def names_taken(module: str) -> list[tuple[str, str]]:
    """List the module and the name of each plain `from ... import ...` that opens a module."""
    return [
        (_base(statement, module), alias.name)
        for statement in _opening(module)
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
        if alias.name != "*"
    ]


def surely_lacks(module: str, name: str) -> bool:
    """Say whether the source of one of the package's modules shows that it has no such name."""
    if is_ours(module) and not file_of(module):  # A namespace package has only its modules.
        return is_absent(f"{module}.{name}") and not name.startswith("__")
    bound = _names_at_the_top(module)
    submodule = _is_package(module) and not is_absent(f"{module}.{name}")
    return not (bound is None or name in bound or name.startswith("__") or submodule)


@functools.cache
def _names_at_the_top(module: str) -> tuple[str, ...] | None:
    """Give the names that a module's top level uses, or None if it may define others."""
    if (source := _source(module)) is None or _DYNAMIC.search(source):
        return None
    code = importlib.machinery.SourceFileLoader(module, str(file_of(module))).get_code(module)
    return code.co_names if code else None


def possible_imports(module: str) -> list[str]:
    """List all that the opening of a module may import, as in a `try` or after other work."""
    nodes = (node for each in _opening(module) if not _is_hint(each) for node in ast.walk(each))
    statements = (node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom)))
    return [step for s in statements for name in _imported_by(s, module) for step in lineage(name)]


def importers_of(
    targets: set[str], modules: Iterable[str], imports: Callable[[str], Sequence[str]]
) -> set[str]:
    """Name the modules that lead to `targets` by their own `imports`, or by their packages'."""
    direct: dict[str, list[str]] = {}
    for module in modules:
        for name in (*lineage(module)[:-1], *imports(module)):
            direct.setdefault(name, []).append(module)
    found, pending = set(targets), list(targets)
    while pending:
        new = set(direct.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def steps_before(module: str) -> dict[str, int] | None:
    """Give the imports that a lone import of a module has yet to finish on its way, with costs.

    Any of them can be made ahead of the module. One that leads back into a module which is still
    being imported cannot, since a cycle depends on where it is entered. Give None if a package
    is missing on the way.
    """
    steps: dict[str, int] = {}
    unfinished: dict[str, int] = {}  # The order of entry of each module whose cycle is still open.
    done, nowhere = set(sys.modules), sys.maxsize

    def enter(name: str) -> int:
        """Follow an import, and give the earliest unfinished module that it leads back to."""
        if name in unfinished:
            return unfinished[name]
        if not is_ours(name) and is_missing(name):
            raise ModuleNotFoundError(name)
        own = unfinished[name] = len(unfinished)
        earliest = unfinished.get(name.rpartition(".")[0], nowhere)
        for each in first_imports(name):
            if each not in done:
                earliest = min(earliest, enter(each))
        if earliest < own:
            return earliest
        others = _PART_COST if "." in name else _PACKAGE_COST
        steps[name] = len(unfinished) - own if is_ours(name) else others
        while len(unfinished) > own:
            done.add(unfinished.popitem()[0])
        return nowhere

    try:
        for name in lineage(module):
            if name not in done:
                enter(name)
    except ModuleNotFoundError:
        return None
    steps.pop(module, None)
    return steps
