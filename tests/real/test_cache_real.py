"""On real torch, the cache answers while all that an attempt read is unchanged, and no longer."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness.probe import reads

pytestmark = pytest.mark.real


def test_a_natively_read_file_and_a_variable_read_under_strict_export_are_in_the_key(real_project):
    project = real_project
    project.pins('suites = ["suites"]\nflows = ["portable"]', stable=("2.15.0", "1.6.0"))
    project.write(
        "suites/cases.py",
        """
        import os, torch
        from harness import Example, case

        class Scaled(torch.nn.Module):
            def forward(self, x):
                return x * float(os.environ.get("MY_SCALE", "2"))

        @case
        def variable():
            return Example(Scaled(), (torch.ones(2),), strict=True)

        @case
        def native():
            path = os.path.dirname(__file__) + "/../model/weights"
            return Example(torch.nn.ReLU(), (torch.from_file(path, size=1).clone(),))
        """,
    )

    def cached():
        done = project.harness("run", "-n1", code=0)
        return [done.cell(name)["cached"] for name in ("variable", "native")]

    project.write("model/weights", "0000")
    assert [cached(), cached()] == [[False, False], [True, True]]
    project.write("model/weights", "1111")
    project.variables["MY_SCALE"] = "3"
    assert cached() == [False, False]


def test_weights_that_safetensors_opens_count_as_read_wherever_they_lie(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    weights = str(tmp_path / "weights")
    code = f"""
import runpy
reads = runpy.run_path({reads.__file__!r})
reads["watch"]({str(scratch)!r})
import numpy, safetensors.numpy
safetensors.numpy.save_file(dict(a=numpy.ones(2)), {weights!r})
reads["sets"]()
assert safetensors.numpy.load_file({weights!r})["a"].sum() == 2
print(reads["sets"]()[-1])
"""
    uv = [Path(sys.executable).with_name("uv"), "run", "--no-project", "--python", sys.executable]
    command = [*uv, "--with=safetensors", "--with=numpy", "python", "-c", code]
    name = subprocess.check_output(command, text=True, cwd=tmp_path).strip()
    assert weights in (scratch / name).read_text()
