"""Resolve a pin that starts from a project's own packages: first its moves, then its additions.

Only the pin itself can move a package of the project's, by a source or by an exact version. What
suites and flows need is added around those packages.
"""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness import files
from harness.envs import pylock, uv
from harness.envs.cache import Cache
from harness.envs.kept import crossing, day_of, exactly_required
from harness.envs.manifest import Declared
from harness.envs.pylock import Entries
from harness.envs.resolve import Resolution, Wanted
from harness.pins.lock import Preferred
from harness.pins.model import PACKAGES, Release
from harness.pins.packages import is_part_of_torch
from harness.progress import Progress


def resolve_declared(
    wanted: Wanted, cache: Cache, progress: Progress, label: str, refresh: bool = False
) -> Resolution:
    """Give the exact packages of a pin that has a `project` or `requirements`."""
    declared = wanted.declared
    assert declared
    reading, resolver = declared.reading, _Resolver(wanted, declared)

    def resolution(entries: Entries) -> Resolution:
        as_of = reading.as_of.isoformat() if reading.as_of else None
        versions = pylock.versions(entries)
        return Resolution(reading.python, versions, as_of, reading.notes, entries=entries)

    def make() -> Resolution:
        with progress.task(f"{label}: resolving what it adds to the project's packages, or moves"):
            return resolution(resolver.added(resolver.moved()))

    if not (resolver.moves or resolver.dropped or resolver.unmet(reading.entries)):
        return resolution(reading.entries)
    asked = (
        resolver.moves,
        wanted.requirements,
        resolver.exact,
        resolver.prefer,
        wanted.as_of,
        wanted.apart,
    )
    key = files.key(declared.key, msgspec.to_builtins(reading), wanted.origins(), asked)
    return cache.value("resolutions", key, Resolution, make, refresh)


@dataclass(frozen=True)
class _Resolver:
    wanted: Wanted
    declared: Declared

    @property
    def exact(self) -> Mapping[str, str] | None:
        """The very versions that an earlier run or another machine had, if the pin repeats one."""
        frozen = self.wanted.frozen
        return frozen.packages if frozen and not isinstance(frozen, Preferred) else None

    @property
    def prefer(self) -> dict[str, str]:
        """The versions to take of added packages, where they fit."""
        frozen, kept = self.wanted.frozen, self.wanted.kept
        return dict(frozen.packages if frozen else kept.packages if kept else ())

    @property
    def dropped(self) -> set[str]:
        return self.declared.versions.keys() - self.exact.keys() if self.exact else set()

    @cached_property
    def moves(self) -> dict[str, str]:
        """The requirement of each package that the pin wants otherwise than the project has it."""
        wanted, present = self.wanted, self.declared.versions
        lines = crossing(wanted.own, exactly_required(wanted.own))
        lines |= {name: f"{name}=={version}" for name, version in (self.exact or {}).items()}
        moves = {
            name: line
            for name, line in lines.items()
            if not _is_met(Requirement(line), present) and (self.exact or name in present)
        }
        for name, source in wanted.binaries.items():
            plain = isinstance(source, Release) and not source.index
            if not (plain and _is_met(Requirement(wanted.line(name)), present)):
                moves[name] = wanted.line(name)
        return moves

    def unmet(self, entries: Entries) -> list[str]:
        """List the requirements that these packages are not known to meet."""
        present, own = pylock.versions(entries), self.declared.reading.installed
        return [
            line
            for line in self.wanted.requirements
            if canonicalize_name((need := Requirement(line)).name) not in own
            if need.extras or not _is_met(need, present)
        ]

    def moved(self) -> Entries:
        """Give the project's packages after the moves. The others stay, unless one forces them."""
        entries, moves, root = self.declared.reading.entries, self.moves, self.declared.copy.root
        if self.exact:
            lines = list(moves.values())
            found = self._compile(moves, lines, ["--no-deps"]) if moves else {}
            found = entries | {name: found[name] for name in moves}
            return {name: found[name] for name in self.exact}
        if not moves:
            return entries
        overrides = {n: pylock.requirement(entries[n], root) for n in PACKAGES if n in entries}
        loose = set[str]()
        if "torch" in moves:  # Its own libraries come back if it still needs them.
            companions = self.wanted.companions
            overrides |= {name: f"{name}<={highest}" for name, highest in companions.items()}
            loose = set(filter(is_part_of_torch, entries))
        stay = [name for name in entries if name not in loose or name in overrides]
        lines = [pylock.requirement(entries[n], root, exact=False) for n in stay if n not in moves]
        lines = [*(lines if self.declared.reading.lock else ()), *moves.values()]
        prefer = {name: v for name, v in self.declared.versions.items() if name not in loose}
        found = self._compile(overrides | moves, lines, [], prefer)
        return _keeping({n: entry for n, entry in entries.items() if n not in moves}, found)

    def added(self, entries: Entries) -> Entries:
        """Add what the requirements need. Nothing that is locked moves, but for one flow."""
        if not (lines := self.unmet(entries)):
            return entries
        reading, root = self.declared.reading, self.declared.copy.root
        fixed = {name: pylock.requirement(entry, root) for name, entry in entries.items()}
        overrides = {name: fixed[name] for name in ("torch", *self.moves) if name in fixed}
        if self.wanted.apart or not reading.lock:
            fixed = {name: fixed[name] for name in PACKAGES}
        if self.wanted.apart:  # A package that gives way must still suit the others.
            lines += [pylock.requirement(entry, root, exact=False) for entry in entries.values()]
        for name, highest in self.wanted.companions.items():
            overrides[name] = fixed.get(name, f"{name}<={highest}")
        versions = pylock.versions(entries)
        published = [pylock.day(entries[name]) for name in PACKAGES]
        day = (
            self.wanted.as_of or reading.as_of or day_of([versions[p] for p in PACKAGES], published)
        )
        # Naming the packages that are there already ties each to its own index.
        lines += [pylock.requirement(entries[n], root) for n in self._tied(entries, fixed)]

        def solve(*options: str) -> Entries:
            prefer = versions | self.prefer if self.wanted.apart else self.prefer | versions
            held = fixed.values()
            found = self._compile(overrides, lines, list(options), prefer, held)
            return entries | _keeping(entries, found)

        with contextlib.suppress(uv.UnresolvableError):
            if day and (self.wanted.apart or not self.prefer):
                return solve(*uv.as_of(day, [*entries, *overrides]))
        try:
            return solve()
        except uv.UnresolvableError as error:
            name = reading.lock or self.declared.manifest.files[0].name
            raise uv.UnresolvableError(
                f"{', '.join(self.unmet(entries))} cannot be added to the packages of {name}, "
                f"which do not move for a suite or flow; change the project's versions\n{error}"
            ) from None

    def _tied(self, entries: Entries, fixed: Mapping[str, str]) -> list[str]:
        """Name the fixed packages that only an index of their own supplies."""
        usual, root = self.declared.indexes[0], self.declared.copy.root
        return [n for n in fixed if pylock.beyond(usual, [pylock.index_of(entries[n], root)])]

    def _compile(
        self,
        overrides: Mapping[str, str],
        lines: list[str],
        options: list[str],
        prefer: Mapping[str, str] | None = None,
        constraints: Collection[str] = (),
    ) -> Entries:
        """Resolve `lines` and the project's own requirements, each package from its own index."""
        declared, root = self.declared, self.declared.copy.root
        usual, origins = self.declared.indexes
        # An override loses its package's index, which must then be searched like the usual ones.
        extra = (*self.wanted.indexes, *pylock.beyond(usual, map(origins.get, overrides)))
        origins = {name: url for name, url in origins.items() if pylock.beyond(usual, [url])}
        arguments = [*declared.inputs, *uv.for_python(declared.reading.python), *options]
        listings = {"overrides": list(overrides.values()), "constraints": constraints}
        found = pylock.compile(
            root, declared.folder, arguments, lines, prefer, extra, origins, **listings
        )
        return {name: entry for name, entry in found.items() if "directory" not in entry}


def _is_met(requirement: Requirement, versions: Mapping[str, str]) -> bool:
    version = versions.get(canonicalize_name(requirement.name))
    return bool(version and requirement.specifier.contains(version, prereleases=True))


def _keeping(before: Entries, found: Entries) -> Entries:
    """Give the `found` entries, with the earlier one for each package whose version is the same."""
    old, new = pylock.versions(before), pylock.versions(found)
    same = [n for n in old.keys() & new.keys() if Version(old[n]).public == Version(new[n]).public]
    return found | {name: before[name] for name in same}
