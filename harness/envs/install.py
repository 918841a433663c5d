"""Install a resolution's packages into a cached virtual environment."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from packaging.utils import canonicalize_name

from harness import files
from harness.envs import integrity, pylock, uv
from harness.envs.bytecode import share_bytecode
from harness.envs.cache import COMPLETE, Cache
from harness.envs.resolve import Resolution, Wanted, by_indexes
from harness.envs.venv import create_venv, python_of, site_packages
from harness.pins.model import PACKAGES
from harness.progress import Progress
from harness.results.wording import plural

_RELATIVES = 3  # How many other environments may lend their bytecode.


def install(
    wanted: Wanted, resolution: Resolution, cache: Cache, progress: Progress, label: str
) -> Path:
    """Give the folder of a virtual environment with exactly the packages of `resolution`."""
    originals = integrity.Stamps()

    def intact(folder: Path) -> bool:
        if integrity.intact(folder):
            return True
        originals.update(integrity.edited(folder))
        return False

    def build(folder: Path) -> None:
        with progress.task(f"{label}: installing {_contents(resolution)}"):
            create_venv(folder, resolution.python)
            _install(folder, resolution.packages, wanted, resolution)
            stamps = integrity.stamp_files(folder, integrity.shared_stamps(folder))
            # uv hard-links files from its cache, so damage to one environment is in there too.
            if damaged := integrity.damaged_packages(folder, stamps, originals):
                names = list(map(canonicalize_name, damaged))
                _install(folder, names, wanted, resolution, "--no-cache", "--reinstall")
                stamps = integrity.stamp_files(folder, stamps)
                # What still differs is wrong in the wheel's own RECORD.
                if repaired := {*damaged} - {*integrity.damaged_packages(folder, stamps, {})}:
                    # uv stores equal files once, so cleaning one package leaves them there.
                    progress.say(
                        f"{label}: uv's cached copy of {', '.join(sorted(repaired))} is damaged, "
                        "so it was fetched again; `uv cache clean` repairs that cache"
                    )
            integrity.write_manifest(folder, stamps)
            # Each update of a lock is a new environment, with nearly the files of the last one.
            for other in _with_the_same_torch(folder)[:_RELATIVES] if wanted.declared else ():
                with contextlib.suppress(OSError, StopIteration):  # It may be pruned meanwhile.
                    share_bytecode(other, folder)

    origins = [*wanted.origins(), *resolution.from_index, *sorted(resolution.hashes.items())]
    if wanted.declared:
        origins = [pylock.identity(resolution.entries, wanted.declared.copy.root)]
    key = files.key(resolution.python, resolution.packages, origins)
    return cache.entry("environments", key, build, intact)


def _with_the_same_torch(folder: Path) -> list[Path]:
    """List the other environments that have this one's torch, the last used first."""
    torch, found = site_packages(folder).relative_to(folder) / "torch/__init__.py", {}
    for mark in folder.parent.glob(f"*/{COMPLETE}"):
        with contextlib.suppress(OSError):
            if (mark.parent / torch).samefile(folder / torch):
                found[mark.parent] = mark.stat().st_mtime
    return sorted(found, key=lambda other: -found[other])


def _contents(resolution: Resolution) -> str:
    tracked = ", ".join(f"{name} {resolution.packages[name]}" for name in PACKAGES)
    return f"{tracked} and {plural(len(resolution.packages) - len(PACKAGES), 'other package')}"


def _install(
    folder: Path, names: Collection[str], wanted: Wanted, resolution: Resolution, *more: str
) -> None:
    """Install these packages of a resolution into the environment in `folder`."""
    options = [
        *more,
        *uv.refreshing(resolution.hashes),
        "--no-deps",
        f"--python={python_of(folder)}",
    ]
    if declared := wanted.declared:
        entries = {name: resolution.entries[name] for name in names}
        # Only a requirements file knows the passwords of its indexes.
        own = declared.indexes[0] if declared.inputs else []
        pylock.install(
            entries, declared.copy.root, declared.folder, options, (*wanted.indexes, *own)
        )
        return
    hashes = {n: "".join(f" --hash={h}" for h in each) for n, each in resolution.hashes.items()}
    for indexes, lines in by_indexes({n: wanted.exact(n, resolution) for n in names}).items():
        uv.install([line + hashes.get(name, "") for name, line in lines.items()], options, indexes)
