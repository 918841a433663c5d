"""Create a virtual environment, find its parts, and identify the code installed in it."""

import os
import re
import sys
from pathlib import Path

from harness import files
from harness.envs import uv
from harness.pins.model import Wheel

_CODE = (".py", ".so", ".dylib", ".fbs", ".yaml")


def create_venv(folder: Path, python: str | Path) -> None:
    # Asked for a version, uv may download a Python to a folder that a CI cache does not keep.
    chosen = sys.executable if python == uv.OWN_PYTHON else python
    uv.run("venv", "--no-project", f"--python={chosen}", folder, folder=folder)


def python_of(folder: Path) -> Path:
    return folder / "bin" / "python"


def site_packages(folder: Path) -> Path:
    return next((folder / "lib").glob("python3*/site-packages"))


def recorded_commit(package: str, site: Path) -> str | None:
    """Give the commit that an installed wheel records in its version.py."""
    path = site / package / "version.py"
    found = path.exists() and re.search(r"git_version\b.*([0-9a-f]{40})", path.read_text("utf-8"))
    return found[1] if found else None


def wheel_hash(package: str, wheel: Wheel, environment: Path) -> str:
    """Hash an installed wheel that was given as a file or a URL. A rebuild keeps its version."""
    if isinstance(wheel.location, Path):
        return files.key(files.file_key(wheel.location))
    # The download is not kept, but RECORD has the hash of each file that it held.
    record = next(site_packages(environment).glob(f"{package}-*.dist-info/RECORD"))
    lines = record.read_text("utf-8").splitlines()
    return files.key(sorted(line for line in lines if line.startswith(f"{package}/")))


def installed_hash(package: Path) -> str:
    """Hash the code in an installed package's folder. For torch this takes seconds."""
    code = (
        Path(parent, name)
        for top in (package, *(child for child in package.iterdir() if child.is_symlink()))
        for parent, _, names in os.walk(top)  # An editable executorch links to its folders.
        for name in names
        if name.endswith(_CODE)
    )
    return files.key({str(p.relative_to(package)): files.file_key(p) for p in code if p.is_file()})
