"""Read a package's source from TOML, and write it back."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from harness.credentials import redact_urls
from harness.pins.model import (
    Binaries,
    Build,
    Commit,
    PinnedBy,
    Release,
    Source,
    Wheel,
    WorkTree,
    other,
)
from harness.tables import Value

# The key that picks each form, and the other keys that the form takes.
_FORMS = {
    "version": ["index"],
    "wheel": [],
    "git": ["binaries", "build", "patches"],
    "path": ["binaries"],
    "pinned_by": ["binaries"],
}
_KEYS = {*_FORMS, *(key for keys in _FORMS.values() for key in keys)}
_URL = re.compile(r"(https?|file)://\S+")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_REVISION = re.compile(r"\w[\w./+@{}^~-]*")


def parse_source(package: str, value: Value) -> Source:
    if not isinstance(value.raw, dict):
        return Release(_version(value))
    table = value.table(sorted(_KEYS))
    forms = [form for form in _FORMS if form in table]
    if len(forms) != 1:
        value.fail(f"needs exactly one of {', '.join(_FORMS)}")
    form = forms[0]
    for key in table.keys() - {form, *_FORMS[form]}:
        table[key].fail(f"does not go with {form}")

    if form == "version":
        return Release(_version(table[form]), _url(table["index"]) if "index" in table else None)
    if form == "wheel":
        return _wheel(package, table[form])
    binaries = _binaries(package, table["binaries"]) if "binaries" in table else None
    if form == "pinned_by":
        if table[form].text() != other(package):
            table[form].fail(f'must be "{other(package)}"')
        return PinnedBy(binaries)
    build = _build(table["build"]) if "build" in table else None
    if build and binaries:
        table["binaries"].fail("does not go with build, which compiles its own")
    if not (build or binaries):
        instead = ", or else build = true" if form == "git" else ""
        value.fail(f'needs binaries = "VERSION": the wheel whose native code it runs on{instead}')
    if form == "path" and binaries:
        return WorkTree(table[form].path(), binaries)
    patches = table["patches"].items() if "patches" in table else []
    if not is_revision(table[form].text()):
        table[form].fail(
            f"is {table[form].shown}; it must be a commit, tag or branch. "
            "The repository goes under [repos]"
        )
    return Commit(
        table[form].text(), binaries or build or Build(), tuple(p.path() for p in patches)
    )


def as_version(text: str) -> str | None:
    """Normalise a version written as `2.10.0`, `v2.10.0` or `==2.10.0`, or else give None."""
    try:
        return str(Version(text.strip().removeprefix("==")))
    except InvalidVersion:
        return None


def is_revision(text: str) -> bool:
    """Say whether text can name one git commit, and cannot be taken for an option or a range."""
    return bool(_REVISION.fullmatch(text)) and ".." not in text


def source_to_toml(package: str, source: Source, folder: Path) -> Any:
    """Give a package's source as pins.toml holds it, with paths relative to `folder`."""
    table: dict[str, Any]
    match source:
        case Release(version, index):
            return {"version": version, "index": index} if index else version
        case Wheel(Path() as file):
            return {"wheel": os.path.relpath(file, folder)}
        case Wheel(url):
            return {"wheel": url}
        case Commit(revision, _, patches):
            table = {"git": revision}
            if patches:
                table["patches"] = [os.path.relpath(patch, folder) for patch in patches]
        case WorkTree(path):
            table = {"path": os.path.relpath(path, folder)}
        case PinnedBy():
            table = {"pinned_by": other(package)}
    if isinstance(source.binaries, Build):
        table["build"] = _build_to_toml(source.binaries)
    elif source.binaries:
        table["binaries"] = source_to_toml(package, source.binaries, folder)
    return table


def without_credentials(toml: Any) -> Any:
    """Give a copy of TOML data with the passwords in its URLs hidden."""
    if isinstance(toml, dict):
        return {key: without_credentials(value) for key, value in toml.items()}
    if isinstance(toml, list):
        return [without_credentials(value) for value in toml]
    return redact_urls(toml) if isinstance(toml, str) else toml


def _build(value: Value) -> Build | None:
    if isinstance(value.raw, bool):
        return Build() if value.raw else None
    if not isinstance(value.raw, dict):
        value.fail(f"is {value.shown}; it must be true or false, or a table of settings")
    table = value.table(["env", "submodules", "command"])
    variables = table["env"].table() if "env" in table else {}
    env = tuple(sorted((name, _variable(name, setting)) for name, setting in variables.items()))
    chosen = tuple(map(_submodule, table["submodules"].items())) if "submodules" in table else None
    return Build(env, chosen, _command(table["command"]) if "command" in table else None)


def _variable(name: str, value: Value) -> str:
    if not _VARIABLE.fullmatch(name):
        value.fail("is not the name of a variable")
    if name in ("HARNESS_WHEEL_DIR", "VIRTUAL_ENV", "UV"):
        value.fail("is set by the harness; remove it")
    if type(value.raw) is int or value.raw == "":
        return str(value.raw)
    value.text()
    return str(value.raw)  # With its spaces.


def _submodule(value: Value) -> str:
    path = posixpath.normpath(value.text())
    if path.partition("/")[0] in ("", ".", ".."):
        value.fail(f'is {value.shown}; write a path in the repository, e.g. "third-party/json"')
    return path


def _command(value: Value) -> str | tuple[str, ...]:
    if not isinstance(value.raw, list):
        return value.text()
    return value.texts() or value.fail("is empty")


def _build_to_toml(build: Build) -> Any:
    """Give a build's settings as TOML, or `true` for none, which is what locks were hashed with."""
    table = {
        "env": dict(build.env) or None,
        "submodules": build.submodules,
        "command": build.command,
    }
    stated = {key: value for key, value in table.items() if value is not None}
    return {key: list(v) if isinstance(v, tuple) else v for key, v in stated.items()} or True


def _version(value: Value) -> str:
    if type(value.raw) in (int, float):
        value.fail(f'is {value.shown}; write a version as a string, e.g. "2.10.0"')
    return as_version(value.text()) or value.fail(
        f'is {value.shown}; write one exact version, e.g. "2.10.0", '
        'or a commit as { git = "...", binaries = "VERSION" }'
    )


def _url(value: Value) -> str:
    if not _URL.fullmatch(value.text()):
        value.fail(f"is {value.shown}; it must be a URL")
    return value.text()


def _wheel(package: str, value: Value) -> Wheel:
    location: str | Path = _url(value) if "://" in value.text() else value.path()
    try:
        path = unquote(urlsplit(location).path) if isinstance(location, str) else location
        name, version, _, _ = parse_wheel_filename(Path(path).name)
    except (InvalidWheelFilename, ValueError):
        value.fail(f"is {value.shown}, which is not the name of a wheel (.whl)")
    if name != package:
        value.fail(f"is a wheel of {name}, not of {package}")
    return Wheel(location, str(version))


def _binaries(package: str, value: Value) -> Binaries:
    source = parse_source(package, value)
    if not isinstance(source, Release | Wheel):
        value.fail("must be a version or a wheel")
    return source
