"""`--from RECORD`: get a pin back as a run had it, and say where it is not the same."""

import re

import msgspec
from packaging.utils import canonicalize_name

from harness.credentials import shareable
from harness.errors import InputError, MachineError, unknown
from harness.pins.file import parse_pin, pin_to_toml
from harness.pins.lock import Frozen
from harness.pins.model import Pin, Project
from harness.pins.sources import as_version, is_revision, without_credentials
from harness.results.record import PinRecord, Record, Result
from harness.tables import Value

# How uv says that an index answered, and that the release is not on it.
_GONE = re.compile(
    r"no version of\s+([\w.-]+)|([\w.-]+)\s+was\s+not\s+found\s+in\s+the\s+package\s+registry"
    r"|Failed to download\s+`([\w.-]+)[^`]*`.*?(?:\b40[34]\b|No such file)",
    re.DOTALL,
)


def pins_of(record: Record) -> dict[str, PinRecord]:
    return {**(record.bump.crossed if record.bump else {}), **record.pins}


def results_of(record: Record) -> list[Result]:
    return [*record.results, *(record.bump.crossed_results if record.bump else [])]


def recorded_pin(record: Record, name: str, project: Project) -> tuple[Pin, Frozen | None]:
    if name not in pins_of(record):
        raise InputError(f"--from: {unknown('pin', name, pins_of(record))}")
    was = pins_of(record)[name]
    # The project's own twin has the credentials that a record never holds.
    for pin in project.pins.values():
        if shareable(without_credentials(pin_to_toml(pin, project.folder))) == was.definition:
            return pin.moved(name, {}), _frozen(was, name)
    if "interpreter" in was.definition:
        raise InputError(
            f"--from: pin {name} was an existing interpreter, which a record cannot rebuild; "
            f"add it to {project.file.name} as the run had it"
        )
    if "***" in str(was.definition):
        raise InputError(
            f"--from: pin {name} needs credentials, which a record does not hold; add it to "
            f"{project.file.name} with them: {was.definition}"
        )
    return parse_pin(name, Value(was.definition, project.folder / "--from", name)), _frozen(
        was, name
    )


def _frozen(was: PinRecord, name: str) -> Frozen | None:
    """Validate a record's locked versions, since they go into files that uv and git read."""
    try:
        frozen = msgspec.convert(was.frozen, Frozen | None)
    except msgspec.ValidationError as error:
        raise InputError(f"--from: pins.{name}.frozen is damaged: {error}") from None
    if frozen and not (
        re.fullmatch(r"3\.\d+(\.\d+)?", frozen.python)
        and re.fullmatch(r"(\d{4}-[01]\d-[0-3]\d)?", frozen.as_of or "")
        and all(
            re.fullmatch(r"\w[\w.-]*", package) and as_version(version)
            for versions in (frozen.packages, *frozen.added.values())
            for package, version in versions.items()
        )
        and all(map(is_revision, frozen.commits.values()))
    ):
        raise InputError(f"--from: pins.{name}.frozen is damaged; fetch the record again")
    return frozen


def unbuildable(was: PinRecord, name: str, error: str) -> MachineError:
    packages = (was.frozen or {}).get("packages", {})
    for match in _GONE.finditer(error):
        package = canonicalize_name(next(filter(None, match.groups())))
        if package in packages:
            return MachineError(
                f"{package} {packages[package]}, which pin {name} had in that run, is no longer on "
                "its index (nightlies stay for about 60 days). If you have its wheel, put the "
                f"folder in UV_FIND_LINKS; or repro on a pin of today, without --from.\n{error}"
            )
    return MachineError(f"pin {name} could not be rebuilt from the record: {error}")


def differences(was: PinRecord, now: PinRecord) -> list[str]:
    """Say how the rebuilt pin is, or may be, other than the recorded one."""
    if was.error:
        return ["that run could not set this pin up, so its packages are chosen afresh"]
    changed = [
        f"{name} {was.packages.get(name, 'absent')} -> {now.packages.get(name, 'absent')}"
        for name in sorted(was.packages.keys() | now.packages.keys())
        if was.packages.get(name) != now.packages.get(name)
    ]
    notes = [f"packages differ from that run's: {', '.join(changed)}"] if changed else []
    if was.python != now.python:
        notes.append(f"Python is {now.python}, and was {was.python}")
    for package, version in was.loaded.items():
        then = (version, was.wheel_commits.get(package))
        if then != (now.loaded.get(package), now.wheel_commits.get(package)):
            notes.append(f"{package} is another build: {now.loaded.get(package)}, not {version}")
    if was.project and now.project and was.project.content != now.project.content:
        notes.append("the project's files have changed since that run; this uses what is here now")
    for package, laid in was.overlays.items():
        if laid.path or laid.patches:
            what = "work tree" if laid.path else "patches"
            notes.append(f"a record does not hold {package}'s {what}; this uses what is here now")
    return notes
