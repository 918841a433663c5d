"""Build the environment of a resolution."""

from collections.abc import Collection
from pathlib import Path

from packaging.utils import canonicalize_name

from harness import files
from harness.envs import integrity, uv
from harness.envs.cache import Cache
from harness.envs.resolve import Resolution, Wanted
from harness.envs.venv import create_venv, python_of
from harness.pins.model import PACKAGES
from harness.progress import Progress


def install(
    wanted: Wanted, resolution: Resolution, cache: Cache, progress: Progress, label: str
) -> Path:
    """Give the folder of a virtual environment that holds exactly these packages."""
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

    origins = [*wanted.origins(), *resolution.from_index, *sorted(resolution.hashes.items())]
    key = files.key(resolution.python, resolution.packages, origins)
    return cache.entry("environments", key, build, intact)


def _contents(resolution: Resolution) -> str:
    tracked = ", ".join(f"{name} {resolution.packages[name]}" for name in PACKAGES)
    others = len(resolution.packages) - len(PACKAGES)
    return f"{tracked} and {others} other package{'' if others == 1 else 's'}"


def _install(
    folder: Path, names: Collection[str], wanted: Wanted, resolution: Resolution, *options: str
) -> None:
    """Install these packages. A pin's own index gets a separate call, so it supplies no others."""
    by_indexes: dict[tuple[str, ...], list[str]] = {}
    for name in names:
        line, indexes = wanted.exact(name, resolution)
        hashes = [f"--hash={each}" for each in resolution.hashes.get(name, ())]
        by_indexes.setdefault(indexes, []).append(" ".join([line, *hashes]))
    listing = folder / "requirements.txt"
    options = (*options, *uv.refreshing(resolution.hashes))
    options = (*options, "--no-deps", "--python", str(python_of(folder)), "-r", str(listing))
    try:
        for indexes, lines in by_indexes.items():
            listing.write_text("\n".join(lines) + "\n", "utf-8")
            uv.run("pip", "install", *options, folder=folder, indexes=indexes)
    finally:
        listing.unlink(missing_ok=True)  # A wheel's URL may hold a password.
