"""What one wheel says of itself, read without installing a whole pin."""

import re
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

import msgspec

from harness import files
from harness.envs import uv
from harness.envs.cache import Cache
from harness.envs.resolve import Wanted, current_hashes, python_for
from harness.pins.lock import Frozen
from harness.pins.model import Binaries
from harness.progress import Progress


class WheelFacts(msgspec.Struct, frozen=True):
    commit: str | None
    requires: list[str]


def recorded_commit(package: str, site: Path) -> str | None:
    """Give the commit that an installed wheel records in its version.py."""
    path = site / package / "version.py"
    found = path.exists() and re.search(r"git_version\b.*([0-9a-f]{40})", path.read_text("utf-8"))
    return found[1] if found else None


def wheel_facts(
    package: str,
    binaries: Binaries,
    python: str | None,
    cache: Cache,
    progress: Progress,
    frozen: Frozen | None = None,
) -> WheelFacts:
    """Read a wheel's commit and requirements. It stays in uv's cache for a later install."""
    wanted, python = Wanted({package: binaries}, frozen=frozen), python_for(python)
    hashes = current_hashes(wanted, python, cache)

    def read() -> WheelFacts:
        doing = f"reading the wheel of {package} {binaries.version}"
        with progress.task(doing), tempfile.TemporaryDirectory() as scratch:
            site = Path(scratch, "site")
            listed = uv.listing(Path(scratch, "wanted.txt"), [wanted.line(package)])
            options = ["--no-deps", f"--target={site}", f"--python-version={python}", "-r", listed]
            options += [f"--python={sys.executable}", *uv.refreshing(hashes)]
            uv.run("pip", "install", *options, folder=Path(scratch), indexes=wanted.indexes)
            (wheel,) = distributions(path=[str(site)])
            return WheelFacts(recorded_commit(package, site), wheel.requires or [])

    key = files.key(package, binaries.version, wanted.origins(), python, *hashes.values())
    return cache.value("wheel-facts", key, WheelFacts, read)
