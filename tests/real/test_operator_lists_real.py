"""Each operator that the pin itself lists has a case in the sweep, or a reason to have none."""

import json
import re
import shutil

import pytest
from support import ROOT, Project

pytestmark = pytest.mark.real

SURVEY = """
import json, pathlib

from _sweep.build import build
from _sweep.tables import ROWS

from harness.probe import operators


def listed():
    from executorch.exir.tracer import _default_decomposition_table
    from executorch.exir.verification.verifier import EXIRATenDialectVerifier
    from executorch.runtime import Runtime
    from torch._export.utils import _collect_all_valid_cia_ops

    # torch's C++ expands its composite operators before any table of Python's is asked.
    composite = _collect_all_valid_cia_ops()
    kernels = Runtime.get().operator_registry.operator_names
    names = [name.replace("::", ".") for name in kernels]
    names += [str(op) for op in _default_decomposition_table() if op not in composite]
    names += map(str, EXIRATenDialectVerifier()._get_core_aten_ops_exception_list())
    return {name.split(".")[1] for name in names if name.startswith("aten.")}


def reached():
    watcher = operators._watcher(dict(torch._decomp.core_aten_decompositions().items()))
    watcher.seen = set()
    for row in ROWS.values():
        for name in [row.name, *(f"{row.name}[{label}]" for label in row.arguments())]:
            example = build(name)
            with torch.inference_mode(), watcher:
                example.module(*example.args)
    return {name.split(".")[1] for op in watcher.seen for name in operators._names(op)}


@case
def survey():
    pathlib.Path(FOLDER, "left.json").write_text(json.dumps(sorted(listed() - reached())))
    return build("add")
"""

# The patterns of the operators that need no case, by the reason.
REASONS = {
    "export makes it functional before a table is asked": r"\w+[^_]_|zero|resize_as",
    "only a GPU has it": r"(cudnn|miopen)_\w+",
    "only training needs it": r"\w+_backward(_data)?",
    "it belongs to eager's old quantisation, which export refuses": "(de)?quantize(_per_tensor)?",
    "export adds it, and eager never calls it": r"sym_\w+|_assert_\w+|mkldnn_rnn_layer",
    "only Inductor makes it": "_unsafe_masked_index",
}


def test_each_kernel_decomposition_and_exception_of_the_verifier_has_a_case_or_a_reason(tmp_path):
    project = Project(tmp_path)
    project.pins('suites = ["suites"]\nflows = ["aten"]', new=("2.15.0", "1.6.0"))
    project.suite(f"FOLDER = {str(project.folder)!r}\n{SURVEY}")
    shutil.copy(ROOT / "suites" / "_common.py", project.folder / "suites")
    shutil.copytree(ROOT / "suites" / "_sweep", project.folder / "suites" / "_sweep")
    project.harness("run", "--retries", "0", code=0)

    left = json.loads(project.read("left.json"))
    reasons = {name: [r for r in REASONS if re.fullmatch(REASONS[r], name)] for name in left}
    assert [name for name in left if not reasons[name]] == []
    assert {reason for found in reasons.values() for reason in found} == set(REASONS)
