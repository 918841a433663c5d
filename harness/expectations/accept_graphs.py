"""Store a run's graphs as snapshots."""

import contextlib
from collections import Counter

from harness.errors import InputError
from harness.expectations import snapshots
from harness.expectations.accept import still_valid
from harness.expectations.neighbours import neighbours
from harness.pins.model import Project
from harness.plan.suites import find_suites
from harness.probe.packs.names import PACK
from harness.results.known import listed_suites
from harness.results.record import Record


def accept_snapshots(
    project: Project, record: Record, new: bool, changed: bool, ended: float
) -> Counter[str]:
    """Add and overwrite snapshots as asked, and prune those whose pin or case the run saw gone.

    A snapshot that was written after the run `ended`, in seconds since the epoch, is left as it is.
    """
    done: Counter[str] = Counter(added=0, overwritten=0, pruned=0)
    record, others = still_valid(project, record), neighbours(project)
    pins = {*project.pins, *others.pins}
    ever = {*pins, *record.pins, *record.settings.project_pins, *record.settings.other_pins}
    cases = {name: set(pin.cases) for name, pin in record.pins.items()}
    suites, packed = listed_suites(record), _packed_suites(project, record)
    gone = []
    for path in snapshots.stored_snapshots(project.folder):
        cell = snapshots.read_snapshot(path).cell
        listed = cell.pin in cases and cell.suite in suites
        no_pin = others.complete and cell.pin not in ever
        no_case = listed and cell.case not in cases[cell.pin]
        if (no_pin or no_case) and path.stat().st_mtime <= ended:
            gone.append(path)
    fresh = []
    for result in record.results:
        # A graph that differs from run to run would only make the next run red.
        if not result.graphs or "graph" in result.varies or result.pin not in pins:
            continue
        path = snapshots.snapshot_path(project.folder, result.id)
        if path.exists() and path.stat().st_mtime > ended:
            continue
        stored = snapshots.read_snapshot(path).graphs if path.exists() else {}
        graphs = {**(result.graphs if new and result.suite not in packed else {}), **stored}
        graphs |= {s: graph for s, graph in result.graphs.items() if changed and s in stored}
        if graphs != stored:
            fresh.append(snapshots.Snapshot(result.id, graphs))
            done["overwritten" if stored else "added"] += 1
    snapshots.write_snapshots(project.folder, fresh)
    for path in gone:
        path.unlink()
        done["pruned"] += 1
    return done


def _packed_suites(project: Project, record: Record) -> set[str]:
    """Name the packed suites, which have graphs only of the cases that happened to run alone."""
    names = {r.suite for r in record.results if r.packed or f"::{PACK}" in r.case}
    for entry in record.settings.suites:  # With --no-pack or -k, no result need be packed.
        with contextlib.suppress(InputError):  # The suite has moved since.
            names |= {suite.name for suite in find_suites([entry], project.folder) if suite.packed}
    return names
