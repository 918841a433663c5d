"""Make an empty virtual environment, and find its parts."""

import sys
from pathlib import Path

from harness.envs import uv

OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def create_venv(folder: Path, python: str | Path) -> None:
    # Asked for a version, uv may download a Python to a folder that a CI cache does not keep.
    chosen = sys.executable if python == OWN_PYTHON else python
    uv.run("venv", "--no-project", f"--python={chosen}", folder, folder=folder)


def python_of(folder: Path) -> Path:
    return folder / "bin" / "python"


def site_packages(folder: Path) -> Path:
    return next((folder / "lib").glob("python3*/site-packages"))
