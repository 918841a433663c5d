"""The small faults that can be made in a Python file."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

_REMOVABLE = (ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Continue, ast.Break, ast.Delete)
# Without one of these calls, whatever worked before still gives the same program.
_ONLY_REPORTS = re.compile(r"(logg\w+\.\w+|warnings\.warn|print|why)\(")
_SMALLEST_TABLE = 3


@dataclass(frozen=True)
class Mutation:
    """A fault of one `kind`, in which `text` takes the place of `node`. It needs `line` to run."""

    kind: str
    line: int
    node: ast.expr | ast.stmt
    text: str
    in_function: bool

    def applied_to(self, source: str) -> str:
        lines, node = source.encode().splitlines(keepends=True), self.node
        assert node.end_lineno is not None
        before = [*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]]
        after = [lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]]
        return b"".join([*before, self.text.encode(), *after]).decode()


def mutations(node: ast.AST, in_function: bool = False) -> Iterator[Mutation]:
    """Give the faults under a node. Outside functions, they are only those of tables."""
    match node:
        case ast.Assign([ast.Name("__all__" | "__slots__")]) | ast.Assert() | ast.Raise():
            return
        case ast.Expr(value) if not isinstance(value, ast.Call):
            return
        case ast.Expr() if _ONLY_REPORTS.match(ast.unparse(node)):
            return
        case ast.If(test) | ast.IfExp(test) | ast.While(test) if in_function:
            yield Mutation(
                "condition negated", test.lineno, test, f"not ({ast.unparse(test)})", True
            )
        case ast.BoolOp(operator, values) if in_function:
            for value in values:
                rest = ast.unparse(ast.BoolOp(operator, [v for v in values if v is not value]))
                yield Mutation(f"`{_short(value)}` dropped", value.lineno, node, f"({rest})", True)
        case ast.List(entries, ast.Load()) | ast.Set(entries) if len(entries) >= _SMALLEST_TABLE:
            for entry in entries:
                less = type(node)([each for each in entries if each is not entry])
                yield _without(entry, node, less, in_function)
        case ast.Dict(keys, values) if len(keys) >= _SMALLEST_TABLE:
            for n, key in enumerate(keys):
                fewer = ast.Dict([*keys[:n], *keys[n + 1 :]], [*values[:n], *values[n + 1 :]])
                yield _without(key or values[n], node, fewer, in_function)
    if in_function and isinstance(node, _REMOVABLE):
        yield Mutation("statement removed", node.lineno, node, "pass", True)
    for name, value in ast.iter_fields(node):
        inside = in_function or (isinstance(node, ast.FunctionDef) and name == "body")
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and name not in ("annotation", "returns"):
                yield from mutations(child, inside)


def _without(entry: ast.expr, table: ast.expr, less: ast.expr, in_function: bool) -> Mutation:
    kind = f"entry `{_short(entry)}` taken out"
    return Mutation(kind, entry.lineno, table, ast.unparse(less), in_function)


def _short(node: ast.expr) -> str:
    return ast.unparse(node)[:60]
