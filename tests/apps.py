"""App teams' repositories on the stand-in packages, with the files that uv writes for them."""

import json
import os
import shutil
import subprocess

import uv
from support import Project, Repository

BUILD = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
PAIR = ("torch", "executorch==20.0.0")
ADDS = 'def ops():\n    return ["add"]\n'
USES_APP = """
import app

@case
def model():
    return Example(Ops(*app.ops()), (1.0,))
"""


def pyproject(*requirements, name="app", more=BUILD):
    return (
        f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\n'
        f"dependencies = {json.dumps(requirements)}\n{more}"
    )


class App(Project):
    """A git repository with a package, a suite that uses it, a pin, and an index of its own."""

    def __init__(self, project, index):
        self.repository = Repository(project.folder.with_name("an app é"))
        self.index = shutil.copytree(index, project.folder.with_name("index"))
        variables = {**project.variables, "UV_DEFAULT_INDEX": self.index.as_uri()}
        del variables["UV_NO_CONFIG"]  # It would hide the project's own settings.
        variables |= {"XDG_CONFIG_HOME": self.index, "XDG_CONFIG_DIRS": self.index}
        super().__init__(self.repository.folder, **variables)
        self.write("pyproject.toml", pyproject(*PAIR))
        self.write("src/app/__init__.py", ADDS)
        self.suite(USES_APP)
        self.pin()

    def pin(self, table='project = "."', top=""):
        return self.write(
            "pins.toml", f'suites = ["suites"]\nflows = ["portable"]\n{top}\n[pins.app]\n{table}\n'
        )

    def uv(self, *arguments):
        command, environment = [uv.find_uv_bin(), *arguments], {**os.environ, **self.variables}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit(self):
        return self.repository.commit({})

    def contents(self):
        """Give every file and folder but the harness's own, with the time of its last change."""
        paths = (path for path in self.folder.rglob("*") if ".harness" not in path.parts)
        return {path: path.is_file() and path.stat().st_mtime_ns for path in paths}

    def environments(self):
        return set(self.folder.parent.glob("the cache/environments/*/"))


def versions(done, pin="app"):
    return done.record["pins"][pin]["packages"]
