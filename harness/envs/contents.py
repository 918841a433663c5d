"""Hash the sources whose name does not settle their content. No hash depends on the machine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from harness import files
from harness.envs import venv
from harness.pins.model import Commit, Source, Wheel, binaries_of

if TYPE_CHECKING:  # GitPython is slow to import.
    from harness.envs.trees import File

_CODE = (".py", ".so", ".dylib", ".fbs", ".yaml")


def wheel_hashes(sources: Mapping[str, Source], environment: Path) -> dict[str, str]:
    """Hash each wheel that is given as a file or a URL, since a rebuild keeps its version."""
    return {
        package: _wheel_hash(package, wheel, environment)
        for package, source in sources.items()
        if isinstance(wheel := binaries_of(source), Wheel)
    }


def patches_hash(source: Commit) -> str | None:
    """Hash the text of a commit's patches, if it has any."""
    return files.key(*map(files.read_text, source.patches)) if source.patches else None


def tree_hash(supplied: Mapping[str, "File"]) -> str:
    """Hash the files that a tree supplies to an overlay."""
    return files.key({path: file.id for path, file in supplied.items()})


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


def _wheel_hash(package: str, wheel: Wheel, environment: Path) -> str:
    if isinstance(wheel.location, Path):
        return files.key(files.file_key(wheel.location))
    # The download is not kept, but RECORD has the hash of each file that it held.
    record = next(venv.site_packages(environment).glob(f"{package}-*.dist-info/RECORD"))
    lines = record.read_text("utf-8").splitlines()
    return files.key(sorted(line for line in lines if line.startswith(f"{package}/")))
