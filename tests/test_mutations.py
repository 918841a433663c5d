"""The faults that benchmarks/mutants.py makes."""

import ast
import runpy

from support import ROOT

mutations = runpy.run_path(str(ROOT / "benchmarks" / "mutations.py"))["mutations"]

SOURCE = """
__all__ = ["a", "b", "c"]
TABLE = {"é": 1, "b": 2, "c": 3}

def f(x, y):
    "A docstring."
    logger.debug(x)
    assert x and y
    if x and (
        y
    ):
        x.append("é"); return y
"""


def test_each_kind_of_fault_is_made_and_nothing_that_only_reports_is_removed():
    original = ast.unparse(ast.parse(SOURCE)).splitlines()
    changed = [
        line.strip()
        for mutation in mutations(ast.parse(SOURCE))
        for line in ast.unparse(ast.parse(mutation.applied_to(SOURCE))).splitlines()
        if line not in original
    ]
    assert changed == [
        "TABLE = {'b': 2, 'c': 3}",
        "TABLE = {'é': 1, 'c': 3}",
        "TABLE = {'é': 1, 'b': 2}",
        "if not (x and y):",
        "if y:",
        "if x:",
        "pass",
        "pass",
    ]
