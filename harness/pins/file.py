"""Read pins.toml, and move a pin in it."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness import files
from harness.errors import InputError, unknown
from harness.pins.budgets import parse_budgets
from harness.pins.model import OFFICIAL_REPOS, PACKAGES, Manifest, Pin, Project, RepoTests
from harness.pins.sources import is_revision, parse_source, source_to_toml
from harness.tables import Value

MOST_PINS = 200
DEFAULT_BUMP_SUITES = ("builtin:wide",)
# A pin's name is also a folder's name under snapshots/.
_NAME = re.compile(r"\w[\w.+-]{0,63}")
_MANIFESTS = ("project", "requirements")
_REMOTE = re.compile(r"(https?|ssh|git|file)://\w*[^-\s]\S*|\w[\w.-]*@\w[\w.-]*:\S+")


def load_project(path: Path) -> Project:
    if not path.exists():
        raise InputError(f"{path}: no such file; start one with `harness init`, or pass --pins")
    return parse_project(Value(files.read_toml(path), path.absolute()))


def parse_project(document: Value) -> Project:
    top = document.table(
        ["baseline", "suites", "flows", "repos", "pins", "tests", "bump", "replay", "budgets"]
    )
    entries = top["pins"].table() if "pins" in top else {}
    if not entries:
        document.fail(
            ': there is no pin; add [pins.NAME] with torch = "..." and executorch = "..."'
        )
    if len(entries) > MOST_PINS:
        document.fail(f": there are {len(entries)} pins, and the limit is {MOST_PINS}")
    pins = {name: parse_pin(name, value) for name, value in entries.items()}

    baseline = top["baseline"].text() if "baseline" in top else next(iter(pins))
    if baseline not in pins:
        top["baseline"].fail(f": {unknown('pin', baseline, pins)}")
    repos = top["repos"].table(PACKAGES) if "repos" in top else {}
    tests = top["tests"].table() if "tests" in top else {}
    bump = top["bump"].table(["suites"]) if "bump" in top else {}
    for value in (top.get("flows"), None if tests else top.get("suites")):
        if value and not value.items():
            value.fail("is empty, so nothing would run; leave it out to get the default")
    # An empty list is how a file that names no suites turns the default off.
    default = () if "suites" in top or tests else DEFAULT_BUMP_SUITES
    return Project(
        file=document.file,
        pins=pins,
        baseline=baseline,
        suites=top["suites"].texts() if "suites" in top else (),
        bump_suites=bump["suites"].texts() if "suites" in bump else default,
        flows=top["flows"].texts() if "flows" in top else (),
        budgets=parse_budgets(top["budgets"]) if "budgets" in top else {},
        replay="replay" in top and top["replay"].flag(),
        tests={name: _tests(name, value) for name, value in tests.items()},
        repos={**OFFICIAL_REPOS, **{name: _repo(value) for name, value in repos.items()}},
    )


def parse_pin(name: str, value: Value) -> Pin:
    if not _NAME.fullmatch(name):
        value.fail(": a pin's name is up to 64 letters, digits and . _ + -")
    for key, inner in value.table().items():
        if key not in PACKAGES and isinstance(inner.raw, dict) and inner.raw.keys() & PACKAGES:
            value.fail(f': a name with a dot needs quotes, as in [pins."{name}.{key}"]')
    keys = [*PACKAGES, *_MANIFESTS, "extras", "groups", "at", "interpreter", "as_of", "with"]
    table = value.table([*keys, "python"])
    if "interpreter" in table:
        for key in table.keys() - {"interpreter"}:
            table[key].fail("does not go with interpreter, which is never modified; remove one")
        return Pin(name, interpreter=table["interpreter"].path())
    manifest, named = _manifest(table), [package for package in PACKAGES if package in table]
    for package in PACKAGES:
        if package not in table and not manifest:
            value.fail(f'has no {package}; add {package} = "VERSION"')
    if sum(isinstance(table[p].raw, dict) and "pinned_by" in table[p].raw for p in named) > 1:
        value.fail(": each package is pinned_by the other; give one a version or a commit")
    more = table["with"].items() if "with" in table else []
    folders = tuple(_normal(item.path()) for item in more if _is_folder(item.text()))
    for item in (i for i in more if _is_folder(i.text()) and i.text().endswith("]")):
        if not item.path().is_dir():
            item.fail(
                f"is {item.shown}; a folder takes no extras, so list their packages beside it"
            )
    if "at" in table and not (manifest or folders):
        table["at"].fail("needs a project, requirements or a folder in `with`; remove it")
    if "at" in table and not is_revision(table["at"].text()):
        table["at"].fail(f"is {table['at'].shown}; it must be a commit, tag or branch")
    return Pin(
        name,
        sources={package: parse_source(package, table[package]) for package in named},
        as_of=table["as_of"].date() if "as_of" in table else None,
        requirements=tuple(_requirement(item) for item in more if not _is_folder(item.text())),
        python=_python(table["python"]) if "python" in table else None,
        manifest=manifest,
        folders=folders,
        at=table["at"].text() if "at" in table else None,
    )


def _manifest(table: dict[str, Value]) -> Manifest | None:
    if all(key in table for key in _MANIFESTS):
        table["requirements"].fail("does not go with project, which has its own; remove one")
    lists = {key: table[key].texts() for key in ("extras", "groups") if key in table}
    for key in () if "project" in table else lists:
        table[key].fail('needs project = "FOLDER"; add that, or remove this')
    if "requirements" in table and isinstance(table["requirements"].raw, list):
        table["requirements"].fail("is a list; name one file, or put packages in `with`")
    given = table.get("project") or table.get("requirements")
    return Manifest(_normal(given.path()), "project" in table, **lists) if given else None


def _is_folder(text: str) -> bool:
    return text.startswith((".", "/", "~"))


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def pin_to_toml(pin: Pin, folder: Path) -> dict[str, Any]:
    """Give a pin's table as pins.toml holds it, with paths relative to `folder`."""
    if pin.interpreter:
        return {"interpreter": str(pin.interpreter)}
    table = {name: source_to_toml(name, source, folder) for name, source in pin.sources.items()}
    as_of = pin.as_of and pin.as_of.isoformat()
    near = [os.path.relpath(path, folder) for path in pin.folders]
    more = [*pin.requirements, *(path if _is_folder(path) else f"./{path}" for path in near)]
    optional = {"as_of": as_of, "with": more, "python": pin.python, "at": pin.at}
    if manifest := pin.manifest:
        table[_MANIFESTS[not manifest.is_project]] = os.path.relpath(manifest.path, folder)
        optional |= {"extras": list(manifest.extras), "groups": list(manifest.groups)}
    return table | {key: value for key, value in optional.items() if value}


def parse_requirements(value: Value) -> tuple[str, ...]:
    return tuple(map(_requirement, value.items()))


def _requirement(item: Value) -> str:
    try:
        requirement = Requirement(item.text())
    except InvalidRequirement:
        item.fail(f'is {item.shown}; write a requirement, e.g. "transformers>=4.50"')
    only_extras = requirement.extras and not requirement.specifier
    if canonicalize_name(requirement.name) in PACKAGES and not only_extras:
        item.fail(f"names {requirement.name}, which only the pin's own key can choose")
    if requirement.url:
        item.fail("is a URL, which a lock cannot hold; publish it on an index")
    return str(requirement)


def _tests(name: str, value: Value) -> RepoTests:
    if not isinstance(value.raw, dict):
        value.fail(": give these tests a name, as in [tests.exir]")
    if not _NAME.fullmatch(name):
        value.fail(": the name is up to 64 letters, digits and . _ + -")
    table = value.table(["repo", "paths", "with", "args"])
    for key, example in (("repo", '"executorch"'), ("paths", '["exir/tests"]')):
        if key not in table:
            value.fail(f"has no {key}; add one, e.g. {key} = {example}")
    if (repo := table["repo"].text()) not in PACKAGES and not _is_folder(repo):
        table["repo"].fail(f": {unknown('repository', repo, [*PACKAGES, '.'])}")
    if _is_folder(repo) and not table["repo"].path().is_dir():
        table["repo"].fail(f"is {table['repo'].shown}, but there is no such folder")
    if not table["paths"].items():
        table["paths"].fail("is empty, so nothing would run; name a file or a folder")
    if "args" in table and not isinstance(table["args"].raw, list):
        table["args"].fail('must be a list, one argument to an item, e.g. ["-k", "not slow"]')
    return RepoTests(
        repo=repo,
        paths=tuple(dict.fromkeys(map(_test_path, table["paths"].items()))),
        requirements=parse_requirements(table["with"]) if "with" in table else (),
        args=table["args"].texts() if "args" in table else (),
    )


def _test_path(value: Value) -> str:
    path = posixpath.normpath(value.text())
    if path.split("/")[0] in ("", ".."):
        value.fail(f"is {value.shown}; write a path inside the repository, from its top")
    if re.search(r"::|[*?[]", path):
        value.fail(
            f'is {value.shown}; name a file or a folder, and narrow it by args = ["-k", ...]'
        )
    return path


def _python(value: Value) -> str:
    if not isinstance(value.raw, str) or not re.fullmatch(r"3\.[1-9]\d(\.\d+)?", value.text()):
        value.fail(f'is {value.shown}; write Python 3.10 or later as a string, e.g. "3.11"')
    return value.text()


def _repo(value: Value) -> str | Path:
    return value.text() if _REMOTE.fullmatch(value.text()) else value.path()


def moving_pin(project: Project, pin: Pin) -> files.Replacement:
    """Give the edit of the pins file that stores `pin` and keeps all else, comments included."""
    import tomlkit  # Slow to import, and only needed here.

    document = tomlkit.parse(files.read_text(project.file))
    table: Any = document["pins"]
    before = pin_to_toml(project.pins[pin.name], project.folder)
    after = pin_to_toml(pin, project.folder)
    for key in before.keys() - after.keys():
        del table[pin.name][key]
    for key, value in after.items():
        if value == before.get(key):
            continue
        current = table[pin.name].get(key)
        if isinstance(value, dict) and isinstance(current, dict):
            for gone in current.keys() - value.keys():
                del current[gone]
            current.update({k: v for k, v in value.items() if current.get(k) != v})
        elif isinstance(value, dict):
            inline = tomlkit.inline_table()
            inline.update(value)
            table[pin.name][key] = inline
        else:
            table[pin.name][key] = value

    def read_back(draft: Path) -> None:
        written = parse_project(Value(files.read_toml(draft), project.file))
        if _as_toml(written.pins, project) != _as_toml({**project.pins, pin.name: pin}, project):
            raise InputError("its pins differ from those written; make the edit by hand")

    return project.file, tomlkit.dumps(document), read_back


def _as_toml(pins: dict[str, Pin], project: Project) -> dict[str, Any]:
    return {name: pin_to_toml(pin, project.folder) for name, pin in pins.items()}
