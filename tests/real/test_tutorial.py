"""The tutorial's commands, as they stand in the page, on real torch and executorch."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual_pages import blocks, not_printed, typed
from support import ROOT, Repository

pytestmark = pytest.mark.real

PASS = "exir/passes/remove_graph_asserts_pass.py"
GUARD = "torch.ops.aten._assert_tensor_metadata.default"
EXIT_CODES = {"bump": 1, "repro": 1}


def stand_in_for_executorch(project, folder):
    """Make two commits of the pin's own wheel, without the fix and with it.

    Each further commit would cost an import of torch, and other tests cover longer searches.
    """
    (record,) = (project / ".harness" / "runs").glob("*.json")
    paths = json.loads(record.read_text())["pins"]["stable"]["paths"]
    installed = Path(paths["executorch"]).expanduser()
    repository = Repository(folder)
    repository.git("config", "uploadpack.allowFilter", "true")
    for path in installed.rglob("*.py"):
        target = folder / path.relative_to(installed)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    fixed = (installed / PASS).read_text()
    repository.commit({PASS: fixed.replace(GUARD, "None")})
    repository.git("tag", "v0.4.0")
    subject = "Add RemoveAssert pass to remove `_assert_tensor_metadata` nodes"
    fix = repository.commit({PASS: fixed}, subject)
    repository.git("tag", "v0.5.0")
    return fix


def test_the_tutorial_leads_to_a_refused_bump_its_commit_and_a_reproducer(real_project, tmp_path):
    folder, upstream, outputs = real_project.folder, tmp_path / "upstream", {}
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        # The clone's address leads to our repository, and git may reach nothing else.
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{upstream.as_uri()}.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/pytorch/executorch.git",
        "GIT_ALLOW_PROTOCOL": "file",
    }
    for language, text in blocks(ROOT / "docs" / "tutorial.md"):
        if language == "toml":
            (folder / "pins.toml").write_text(text)
        elif language == "python":
            assert text in real_project.read("suites/example.py")
        for command, shown in typed(text):
            name = shlex.split(command)[1]
            if name == "clone":
                fix = stand_in_for_executorch(folder, upstream)
            done = subprocess.run(
                ["bash", "-c", f"{command} 2>&1"],
                cwd=folder,
                env=variables,
                stdout=subprocess.PIPE,
                text=True,
            )
            outputs[name] = done.stdout
            print(f"$ {command}\n{done.stdout}")
            assert done.returncode == EXIT_CODES.get(name, 0), command
            # The wheel's verifier words its refusal otherwise than the real v0.4.0 does.
            shown = [line.replace("is not Aten Canonical.", "...") for line in shown]
            assert not_printed(shown, done.stdout) is None, command
    assert list(outputs) == ["init", "run", "clone", "bump", "bisect", "repro", "bug.py"]
    assert f"Fixed by executorch {fix}" in outputs["bisect"]
