"""Exact packages in the form in which uv writes and installs them: the entries of a pylock.toml.

An entry names a package's very files, whether an index, a URL or git supplies them. A path in one
is relative to the root of a project's copy, so that entries outlast an edit of the project's code.
"""

import os
import re
import tempfile
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness import files
from harness.envs import uv

Entries = dict[str, dict[str, Any]]
"""The entry of each package, by its name."""

_PLACES = ("wheels", "sdist", "archive", "directory", "vcs")


def read(file: Path, root: Path, python: str | None = None) -> Entries:
    """Give the entries of a file that uv has written or accepted, for this machine and `python`."""
    document = tomllib.loads(file.read_text("utf-8-sig"))
    machine: dict[str, Any] = {"dependency_groups": frozenset(document.get("default-groups", ()))}
    if python:
        machine |= {"python_full_version": python, "python_version": python.rpartition(".")[0]}

    def portable(place: dict[str, Any]) -> dict[str, Any]:
        place = {key: str(v) if key == "upload-time" else v for key, v in place.items()}
        if place.get("url", "").startswith("file:") and "commit-id" not in place:
            place["path"] = _path_of(place.pop("url"))
        if "path" in place:
            place["path"] = _within(root, file.parent / place["path"])
        return place

    found = {}
    for entry in document.get("packages", []):
        if (
            python
            and "marker" in entry
            and not Marker(entry["marker"]).evaluate(machine, "lock_file")
        ):
            continue
        kept = {key: entry[key] for key in ("name", "version", "index") if key in entry}
        if kept.get("index", "").startswith("file:"):
            kept["index"] = _within(root, Path(_path_of(kept["index"])))
        for key in entry.keys() & _PLACES:
            kept[key] = list(map(portable, entry[key])) if key == "wheels" else portable(entry[key])
        found[str(canonicalize_name(entry["name"]))] = kept
    return found


def versions(entries: Entries) -> dict[str, str]:
    """Give the version of each package. One from git may have none until it is built."""
    return {name: entry.get("version", "0") for name, entry in entries.items()}


def day(entry: Mapping[str, Any]) -> date | None:
    """Give the day on which a package was published, if its index says."""
    times = [wheel.get("upload-time") for wheel in entry.get("wheels", [])]
    return date.fromisoformat(min(times)[:10]) if times and all(times) else None


def index_of(entry: Mapping[str, Any], root: Path) -> str | None:
    index = entry.get("index")
    return index if not index or "://" in index else (root / index).as_uri()


def requirement(entry: Mapping[str, Any], root: Path, exact: bool = True) -> str:
    """Give the line that asks for an entry's package from its own source, at its version or any."""
    name, place = entry["name"], entry.get("vcs") or entry.get("archive")
    if not place:
        return f"{name}=={entry['version']}" if exact else name
    url = place.get("url") or (root / place["path"]).as_uri()
    url = f"git+{url}@{place['commit-id']}" if "vcs" in entry else url
    inside = f"#subdirectory={place['subdirectory']}" if place.get("subdirectory") else ""
    return f"{name} @ {url}{inside}"


def identity(entries: Entries, root: Path) -> str:
    """Hash what these entries would install. A file that has no hash goes by its content."""
    places = [place for entry in entries.values() for place in _places(entry)]
    local = [root / p["path"] for p in places if "path" in p and not p.get("hashes")]
    return files.key(entries, [files.file_key(path) for path in local if path.is_file()])


def compile(
    root: Path,
    folder: Path,
    arguments: Sequence[str],
    lines: Collection[str] = (),
    prefer: Mapping[str, str] | None = None,
    extra: uv.Indexes = (),
    origins: Mapping[str, str] | None = None,
    **listings: Collection[str],
) -> Entries:
    """Run `uv pip compile` with the settings of the project in `folder`, and give its entries.

    `lines` are further requirements, of which those in `origins` come from that index alone.
    """
    import tomlkit  # Slow to import, and only needed here.

    names = {canonicalize_name(Requirement(line).name) for line in lines if " @ " not in line}
    origins = {name: url for name, url in (origins or {}).items() if name in names}
    numbers = {url: f"own-{n}" for n, url in enumerate(dict.fromkeys(origins.values()))}
    settings = {
        "sources": {name: {"index": numbers[url]} for name, url in origins.items()},
        "index": [{"name": name, "url": url, "explicit": True} for url, name in numbers.items()],
    }
    project = {"name": "harness-pin", "version": "0", "dependencies": list(lines)}
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        ours, output = scratch / "pyproject.toml", uv.preferring(scratch, prefer)
        ours.write_text(tomlkit.dumps({"project": project, "tool": {"uv": settings}}), "utf-8")
        options = [
            *([str(ours)] if lines else []),
            *uv.listed(scratch, **listings),
            "-o",
            str(output),
        ]
        uv.run("pip", "compile", *arguments, *options, folder=folder, indexes=extra, here=True)
        return read(output, root)


def indexes(folder: Path, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Give the indexes that uv searches for these inputs, and that of each package they name.

    The former have their passwords, which a requirements file may hold.
    """
    options = ["--no-deps", "--no-header", "--emit-index-url", "--emit-index-annotation"]
    with tempfile.TemporaryDirectory() as scratch:
        empty, output = Path(scratch, "empty.in"), Path(scratch, "output.txt")
        empty.touch()
        uv.run(
            "pip", "compile", *arguments, empty, *options, "-o", output, folder=folder, here=True
        )
        text = output.read_text("utf-8")
    usual = re.findall(r"^--(?:extra-)?index-url (\S+)", text, re.MULTILINE)
    origins = re.findall(r"^([\w.-]+)==.*\n(?: .*\n)*? +# from (\S+)", text, re.MULTILINE)
    return list(map(os.path.expandvars, usual)), dict(origins)


def beyond(usual: Iterable[str], wanted: Iterable[str | None]) -> uv.Indexes:
    """Give those of the `wanted` indexes that are not among the `usual` ones."""
    known = set(map(_address, usual))
    return tuple(dict.fromkeys(url for url in wanted if url and _address(url) not in known))


def install(
    entries: Entries, root: Path, folder: Path, options: Sequence[str], extra: uv.Indexes
) -> None:
    """Install these entries. The project in `folder` and the `extra` indexes give the passwords."""
    import tomlkit  # Slow to import, and only needed here.

    def absolute(place: dict[str, Any]) -> dict[str, Any]:
        place = {key: value for key, value in place.items() if key != "upload-time"}
        return place | ({"path": str(root / place["path"])} if "path" in place else {})

    packages = []
    for entry in entries.values():
        package: dict[str, Any] = {key: entry[key] for key in ("name", "version") if key in entry}
        package |= {"index": url} if (url := index_of(entry, root)) else {}
        for key in entry.keys() & _PLACES:
            package[key] = (
                list(map(absolute, entry[key])) if key == "wheels" else absolute(entry[key])
            )
        packages.append(package)
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "pylock.toml")
        document = {"lock-version": "1.0", "created-by": "harness", "packages": packages}
        file.write_text(tomlkit.dumps(document), "utf-8")
        uv.run("pip", "install", *options, "-r", file, folder=folder, indexes=extra)


def _places(entry: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [*entry.get("wheels", []), *(entry[key] for key in _PLACES[1:] if key in entry)]


def _path_of(url: str) -> str:
    return url2pathname(urlsplit(url).path)


def _within(root: Path, path: Path) -> str:
    """Give a path relative to `root` if it lies there, and else in full."""
    path = Path(os.path.normpath(path))
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _address(url: str) -> tuple[str, str]:
    """Give what tells one index from another: its host and path, without a password."""
    parts = urlsplit(url)
    return parts.netloc.rpartition("@")[2], url2pathname(parts.path).rstrip("/")
