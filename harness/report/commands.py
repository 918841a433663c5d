"""The `repro` and `bisect` commands that every report prints under a cause."""

import os
import shlex

from harness.pins.model import PACKAGES
from harness.results.names import Signature
from harness.results.record import WHOLE_SUITE, Cause, PinRecord, Record, Settings, Status
from harness.results.replays import is_replayed


def commands_for(record: Record, cause: Cause) -> list[str]:
    """Give a `repro` command, and a `bisect` command where one package's move is to blame.

    They work from the folder in which the run was started.
    """
    cell, settings = cause.example, record.settings
    if cause.status is Status.ERROR:
        return []
    shared = ["--flow", cell.flow, *options_of(settings)]
    repro = ["harness", "repro", cell.case, "--pin", cell.pin, *shared]
    # A candidate exists only in the record, and so does the hash seed under which a flake failed,
    # and the answers from which a cell has drifted.
    if record.command == "bump" or settings.repeat > 1 or Signature.parse(cause.signature).is_drift:
        runs = os.path.join(os.path.dirname(settings.pins_file), ".harness", "runs")
        repro += ["--from", os.path.join(runs, f"{record.id}.json")]
    if cell.case.startswith("-"):
        repro += ["--", repro.pop(2)]
    commands = [repro]

    old, new = record.pins[record.baseline], record.pins[cell.pin]
    moved = [package for package in PACKAGES if _end(old, package) != _end(new, package)]
    guilty = moved if cause.blame in (None, "both", "unknown") else [cause.blame]
    searchable = "interpreter" not in old.definition and not cell.case.endswith(WHOLE_SUITE)
    searchable &= not is_replayed(cell.flow)
    if cause.regressed and len(guilty) == 1 and searchable:
        package = str(guilty[0])
        if (start := _end(old, package)) and (stop := _end(new, package)) and start != stop:
            selection = ["--pin", record.baseline, "-k", cell.case, *shared]
            if measure := Signature.parse(cause.signature).measure:
                selection += ["--measure", measure]
            match new.definition.get(package):
                case {"path": str(tree)}:  # Its commits may never have been pushed.
                    tree = os.path.join(os.path.dirname(settings.pins_file), tree)
                    selection += [f"--repo={os.path.normpath(tree)}"]
            commands.append(["harness", "bisect", package, start, stop, *selection])
    return [shlex.join(command) for command in commands]


def options_of(settings: Settings) -> list[str]:
    """Give the run's command-line options that `repro` and `bisect` must repeat."""
    options = ["--pins", settings.pins_file] if settings.pins_file != "pins.toml" else []
    options += [word for suite in settings.suite_options for word in ("--suite", suite)]
    options += ["--seed", str(settings.seed)] if settings.seed else []
    options += ["--memory", f"{settings.memory // 1024}K"] if settings.memory else []
    return options + (["--timeout", f"{settings.timeout:g}"] if settings.timeout else [])


def _end(pin: PinRecord, package: str) -> str | None:
    """Give the version or commit of a package, as an end for bisect. A work tree has its HEAD."""
    if laid := pin.overlays.get(package):
        return laid.commit or laid.head
    return pin.loaded.get(package, pin.packages.get(package, "")).partition("+")[0] or None
