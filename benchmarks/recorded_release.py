"""A project in which a release of executorch is a git repository, and its lines are recorded."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import line_recorder
import tomlkit

from harness.envs import uv

Line = tuple[str, int]
"""A file of the repository, and a number in it."""

FOLDER = Path(".harness", "reach")
_RECORDER = {
    "project": {"name": "line-recorder", "version": "1"},
    "tool": {"setuptools": {"py-modules": ["sitecustomize"]}},
}


@dataclass
class Reach:
    """The lines that ran. `cells` has, by line, each passing attempt's flows and cases.

    `by_servers` are the lines of imports and warm-ups, on which any cell may depend.
    """

    lines: set[Line] = field(default_factory=set)
    by_servers: set[Line] = field(default_factory=set)
    cells: dict[Line, list[list[tuple[str, str]]]] = field(
        default_factory=lambda: defaultdict(list)
    )


class RecordedRelease:
    """A folder with the pins file, the repository, and the lines of the last recorded bump."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.repository, self._latest = self.folder / "executorch", self.folder / "lines"

    def create(self, torch: str, executorch: str) -> None:
        """Write the pins file, and commit the wheel's Python files to a new repository."""
        recorder = self.folder / "recorder"
        recorder.mkdir(parents=True, exist_ok=True)
        (recorder / "pyproject.toml").write_text(tomlkit.dumps(_RECORDER))
        shutil.copy(line_recorder.__file__, recorder / "sitecustomize.py")
        pin = {"torch": torch, "executorch": executorch, "python": "3.12", "with": ["./recorder"]}
        (self.folder / "pins.toml").write_text(tomlkit.dumps({"pins": {"release": pin}}))
        shutil.rmtree(self.repository, ignore_errors=True)
        with tempfile.TemporaryDirectory() as site:
            wheel = f"executorch=={executorch}"
            options = ["--no-deps", f"--python={sys.executable}", f"--target={site}"]
            uv.run("pip", "install", *options, wheel, folder=self.folder)
            for path in Path(site, "executorch").rglob("*.py"):
                copy = self.repository / path.relative_to(Path(site, "executorch"))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
        self.git("init", "--quiet")
        self.git("add", "--force", ".")
        self.git("commit", "--quiet", "--message", wheel)

    def git(self, *arguments: str) -> None:
        # A fixed author and date give the same commit each time, and so the same environment.
        author = {"NAME": "harness", "EMAIL": "harness@invalid", "DATE": "2020-01-01T00:00:00Z"}
        env = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in author.items()}
        subprocess.run(["git", *arguments], cwd=self.repository, env=os.environ | env, check=True)

    def record(self, *arguments: str) -> dict[str, Any]:
        """Run a bump's cells on the release while recording, and give the bump's record.

        The variable that names the new folder is part of each result's key, so none is cached.
        The candidate only has a module more, which nothing imports, so it reuses the results.
        """
        shutil.rmtree(self._latest.resolve(), ignore_errors=True)
        self._latest.unlink(missing_ok=True)
        self._latest.symlink_to(tempfile.mkdtemp(prefix="lines-", dir=self.folder))
        unused = {"backends/qualcomm/utils/unused.py": "def unused():\n    return 1\n"}
        found = self.bump("release", unused, *arguments)
        if found["not_run"] or not found["results"]:
            sys.exit(f"the bump did not run all its cells: {found['headline']}")
        (self._latest / line_recorder.COMPLETE).touch()
        return found

    def bump(self, name: str, edits: dict[str, str], *arguments: str) -> dict[str, Any]:
        """Judge the release with these files' texts, and keep the record and log under `name`."""
        record = self.folder / f"{name}.json"
        record.unlink(missing_ok=True)
        env = os.environ | {line_recorder.VARIABLE: str(self._latest.resolve())}
        with tempfile.TemporaryDirectory() as tree, record.with_suffix(".log").open("w") as log:
            self.git("clone", "--quiet", "--shared", ".", tree)
            for file, text in edits.items():
                Path(tree, file).write_text(text, "utf-8")
            command = [sys.executable, "-m", "harness", "bump", f"executorch={tree}"]
            command += ["--against", "HEAD", "--json", str(record), *arguments]
            subprocess.run(command, cwd=self.folder, env=env, stdout=log, stderr=log)
        if not record.exists():
            sys.exit(f"the bump gave no record; see {record.with_suffix('.log')}")
        found: dict[str, Any] = json.loads(record.read_bytes())
        return found

    def reach(self) -> Reach:
        """Read what the last recorded bump ran."""
        if not (self._latest / line_recorder.COMPLETE).exists():
            sys.exit(f"{self.folder} has no recorded bump; run benchmarks/reach.py first")
        found = Reach()
        for path in self._latest.iterdir():
            rows = [row.split(" ", 3) for row in path.read_text("utf-8").splitlines()]
            lines = {(row[1], int(row[2])) for row in rows if row[0] == "line"}
            cells = [(row[1], f"{row[2]}::{row[3]}") for row in rows if row[0] == "cell"]
            found.lines |= lines
            found.by_servers |= set() if cells else lines
            for line in lines if ["passed"] in rows else ():
                found.cells[line].append(cells)
        return found

    def sources(self, folder: str) -> list[str]:
        """List the Python files in a folder of the repository, tests aside."""
        paths = (p.relative_to(self.repository) for p in (self.repository / folder).rglob("*.py"))
        return sorted(str(path) for path in paths if {"test", "tests"}.isdisjoint(path.parts))
