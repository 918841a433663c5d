"""A baseline whose runtime was compiled for another torch."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.real

BINDINGS = "executorch/extension/pybindings"


def mismatched_python(folder, new, old):
    """Make an interpreter with the packages in `new`, but the compiled runtime of those in `old`.

    It is made of links, where a pin of two releases that do not fit would be another installation.
    """
    environment = new.parents[2]
    subprocess.run([environment / "bin/python", "-m", "venv", "--without-pip", folder], check=True)
    packages = folder / new.relative_to(environment)
    (packages / "new.pth").write_text(f"{new}\n")
    shutil.copytree(new / "executorch", packages / "executorch", copy_function=os.symlink)
    (runtime,) = (packages / BINDINGS).glob("_C.*.so")
    (older,) = (old / BINDINGS).glob("_portable_lib.*.so")
    runtime.unlink()
    runtime.symlink_to(older)
    return folder / "bin/python"


def test_a_baseline_whose_runtime_does_not_load_gives_no_verdict(real_project, tmp_path):
    project = real_project
    project.suite("@case\ndef relu():\n    return Example(torch.nn.ReLU(), (torch.ones(2),))")
    project.pins('suites = ["suites"]', old=("2.7.0", "0.6.0"), new=("2.15.0", "1.6.0"))
    pins = project.harness("run", "--flow=aten", "--retries=0", "-n1", code=0).record["pins"]
    new, old = (Path(pins[n]["paths"]["executorch"]).expanduser().parent for n in ("new", "old"))
    python = mismatched_python(tmp_path / "mismatched", new, old)

    project.write("pins.toml", f'suites = ["suites"]\n[pins.mismatched]\ninterpreter = "{python}"')
    done = project.harness("run", "--flow=portable", "--retries=0", "-n1", code=3)
    assert "runtime does not load on the baseline 'mismatched'" in done.err
    assert "undefined symbol" in done.err
    assert done.record is None
