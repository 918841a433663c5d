"""Ask uv whether a pair of releases installs beside a pin's other requirements.

A bump overrides what packages require of torch, so that any pair can be tried. Nothing is
overridden here but the pin's or the project's own choice of the pair, and nothing is installed.
"""

import contextlib
from collections.abc import Mapping

from packaging.version import Version

from harness.envs import pylock, uv
from harness.envs.builder import Settled
from harness.envs.manifest import Declared
from harness.envs.pylock import Entries
from harness.pins.model import PACKAGES
from harness.pins.packages import TRACKED, is_part_of_torch


def strict_versions(
    settled: Settled, pair: Mapping[str, str], prefer: Mapping[str, str]
) -> dict[str, str]:
    """Give versions with which `pair` installs in place of a pin's own, near those in `prefer`.

    Raise `UnresolvableError`, with uv's reason, if there are none.
    """
    wanted, python = settled.wanted, settled.resolution.python
    lines = [f"{package}=={version}" for package, version in pair.items()]
    if wanted.declared:
        project = _Project(wanted.declared, uv.for_python(python), wanted.requirements)
        found = pylock.versions(project.with_pair(pair, prefer))
    else:
        options = [
            f"--python-version={python}",
            *(f"--only-binary={package}" for package in PACKAGES),
        ]
        located = uv.locate([*lines, *wanted.requirements], options, wanted.indexes, prefer)
        found = {name: wheel.version for name, wheel in located.items()}
    return {name: Version(version).public for name, version in found.items()}


class _Project:
    """Resolves a project's requirements with another pair.

    uv can lift the project's range for torch only by lifting everyone's. So the project's files
    choose the versions, and these are then resolved again without the files or any override.
    """

    def __init__(self, declared: Declared, python: list[str], added: tuple[str, ...]) -> None:
        self._declared, self._python, self._added = declared, python, added
        manifest, self._root = declared.manifest, declared.copy.root
        self._inputs = declared.inputs
        if manifest.is_project and not self._inputs:  # Its lock has versions, but not the ranges.
            self._inputs = [str(declared.copy.of(manifest.files[0]))]
            self._inputs += [f"--extra={extra}" for extra in manifest.extras]
            self._inputs += [f"--group={group}" for group in manifest.groups]
        self._usual, named = pylock.indexes(declared.folder, [*self._inputs, *python])
        entries = declared.reading.entries
        known = named | {
            n: url for n, e in entries.items() if (url := pylock.index_of(e, self._root))
        }
        self._origins = {n: url for n, url in known.items() if pylock.beyond(self._usual, [url])}

    def with_pair(self, pair: Mapping[str, str], prefer: Mapping[str, str]) -> Entries:
        chosen = self._choose(pair, prefer)
        with contextlib.suppress(uv.UnresolvableError):
            return self._check(chosen)
        # Some package of the lock rules the pair out, and a later release of it may not.
        was, now = map(pylock.versions, (chosen, self._check(chosen, loose=True)))
        staying = {name: v for name, v in prefer.items() if was.get(name) == now.get(name)}
        return self._check(self._choose(pair, staying))

    def _choose(self, pair: Mapping[str, str], prefer: Mapping[str, str]) -> Entries:
        """Resolve the project's own requirements, with torch's companions moved along."""
        companions = TRACKED["torch"].companions(Version(pair["torch"]))
        overrides = [f"{name}=={version}" for name, version in pair.items()]
        overrides += [f"{name}<={highest}" for name, highest in companions.items()]
        lines = [*self._added, *PACKAGES]
        if not self._inputs:  # A pylock.toml has no ranges.
            entries = self._declared.reading.entries.items()
            kept = (e for name, e in entries if name in companions or not is_part_of_torch(name))
            lines += [pylock.requirement(entry, self._root, exact=False) for entry in kept]
        return self._compile(self._inputs, lines, prefer, overrides)

    def _check(self, entries: Entries, loose: bool = False) -> Entries:
        """Resolve just these packages: each at its version, or if `loose` only the pair."""
        lines = [
            pylock.requirement(entry, self._root, exact=name in PACKAGES or not loose)
            for name, entry in entries.items()
        ]
        return self._compile([], lines, pylock.versions(entries), [])

    def _compile(
        self, inputs: list[str], lines: list[str], prefer: Mapping[str, str], overrides: list[str]
    ) -> Entries:
        # An override loses its package's index, which must then be searched like the usual ones.
        extra = pylock.beyond(self._usual, map(self._origins.get, PACKAGES)) if overrides else ()
        arguments, where = [*inputs, *self._python], (self._root, self._declared.folder)
        found = pylock.compile(
            *where, arguments, lines, prefer, extra, self._origins, overrides=overrides
        )
        return {name: entry for name, entry in found.items() if "directory" not in entry}
