"""Find what a bump to a commit, a work tree or a patched wheel changes, before anything runs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from harness.diagnose.bump.candidate import Candidate
from harness.engine.session import Session
from harness.envs import code_change, venv
from harness.envs.builder import Environment
from harness.envs.clones import Clone
from harness.envs.code_change import ChangedFile, CodeChange, Versions
from harness.envs.comments import has_comments
from harness.envs.layout import package_files
from harness.envs.trees import Tree
from harness.errors import MachineError
from harness.expectations import known_file
from harness.parallel import parallel_map
from harness.pins.lock import lock_path
from harness.pins.model import PACKAGES, Build, Commit, Pin, Wheel, WorkTree, binaries_of

_UNREAD = b"?"  # Stands for the content of a file that is known only to differ.


@dataclass(frozen=True)
class ComparedPins:
    """A bump's two pins as they are installed, `before` and `after` the move."""

    session: Session
    candidate: Candidate
    before: Environment
    after: Environment

    def tree(self, package: str, of_baseline: bool = False) -> Tree | None:
        """Give the source tree that a pin laid over its wheel of a package, if it has one."""
        pin = self.candidate.old if of_baseline else self.candidate.new
        laid = (self.before if of_baseline else self.after).overlays.get(package)
        return (
            self.session.builder.tree(package, pin.sources[package], laid.commit) if laid else None
        )

    def baseline_ids(self, package: str) -> dict[str, str] | None:
        """Give the git id of each of the baseline's files, or None if its commit is unknown."""
        if tree := self.tree(package, of_baseline=True):
            return tree.ids()
        if clone := self.clone(package):
            recorded = venv.recorded_commit(package, venv.site_packages(folder_of(self.before)))
            revisions = filter(None, [recorded, f"v{version_of(self.before, package)}"])
            if commit := next(filter(None, map(clone.find, revisions)), None):
                return clone.ids(commit)
        return None

    def clone(self, package: str) -> Clone | None:
        """Give the repository of a package that moves, or None if it moves to a plain folder."""
        session, source = self.session, self.candidate.moved[package]
        try:
            # A work tree has its own history, so judging it never has to clone the repository.
            if isinstance(source, WorkTree):
                return Clone(source.path, session.cache, session.progress)
            return session.builder.clone(package)
        except MachineError:
            return None


def folder_of(environment: Environment) -> Path:
    return environment.python.parents[1]


def version_of(environment: Environment, package: str) -> str | None:
    return environment.frozen.packages.get(package) if environment.frozen else None


def may_change_code(candidate: Candidate) -> bool:
    """Say whether a package moves to anything but a release."""
    sources = map(candidate.moved.get, PACKAGES)
    return any(isinstance(source, Commit | WorkTree | Wheel) for source in sources)


def build_both(session: Session, candidate: Candidate) -> ComparedPins | None:
    """Install a bump's pins, or give None if one fails to. The run will then say why."""

    def build(pin: Pin) -> Environment | Exception:
        try:
            return session.environment(pin, candidate.frozen.get(pin.name))
        except (MachineError, OSError) as error:
            return error

    before, after = parallel_map(build, [candidate.old, candidate.held], 2, session.cancelled)
    session.built.update({candidate.old.name: before, candidate.new.name: after})
    if isinstance(before, Exception) or isinstance(after, Exception):
        return None
    return ComparedPins(session, candidate, before, after)


def find_change(pins: ComparedPins) -> CodeChange | None:
    """Compare the pins' code, or give None if no package moves to a change of its code.

    A wheel is such a change only if it has the baseline's version. Any other is a release.
    """
    before, after, moved = pins.before, pins.after, pins.candidate.moved
    packages = [
        package
        for package in PACKAGES
        if isinstance(source := moved.get(package), Commit | WorkTree)
        or (isinstance(source, Wheel) and version_of(before, package) == version_of(after, package))
    ]
    if not packages:
        return None
    files, cosmetic, uncounted = list[ChangedFile](), list[str](), list[str]()
    for package in packages:
        versions, complete = _versions(pins, package)
        changed, unchanged = code_change.describe(package, versions, after.python)
        files, cosmetic = files + changed, cosmetic + unchanged
        uncounted += [] if complete else [package]
    compiled = [
        package
        for package in packages
        if isinstance(moved[package], Wheel) or isinstance(binaries_of(moved[package]), Build)
    ]
    alone = _all_else(pins, before, packages) == _all_else(pins, after, packages)
    return CodeChange(files, cosmetic, alone, tuple(compiled), tuple(uncounted))


def _all_else(pins: ComparedPins, environment: Environment, compared: list[str]) -> object:
    """Give all that identifies an environment besides the files that were compared."""
    frozen, moved = environment.frozen, pins.candidate.moved
    patched = [package for package in compared if isinstance(moved[package], Wheel)]
    pin = pins.candidate.old if environment is pins.before else pins.candidate.new
    return (
        frozen and (frozen.python, frozen.packages),
        environment.project,
        {p: laid for p, laid in environment.overlays.items() if p not in compared},
        {p: hash_ for p, hash_ in environment.wheel_hashes.items() if p not in patched},
        {p: source for p, source in pin.sources.items() if p in moved and p not in compared},
    )


def _versions(pins: ComparedPins, package: str) -> tuple[dict[str, Versions], bool]:
    """Give a package's differing files by their paths in the repository, and whether that is all.

    The installed files say what runs. The repository's add those that are not installed.
    """
    folders = folder_of(pins.before), folder_of(pins.after)
    installed, tree = code_change.installed_differences(package, *folders), pins.tree(package)
    supplied = package_files(package, tree, installed, only_those=True) if tree else {}
    old, new = pins.baseline_ids(package) if tree else None, tree.ids() if tree else {}
    found, unshipped = dict[str, Versions](), dict[str, tuple[str, ...]]()
    for path, versions in installed.items():
        file = supplied.get(path)
        name = file.path if file else path.removeprefix("executorch/")
        was_the_trees = path.endswith(".py") or (name in (old or ()) and name not in new)
        if tree and not (file or (versions.new is None and was_the_trees)):
            continue  # It is the wheel's, and the pins have different wheels.
        # A wheel leaves out some of its tree's files, which an overlay then adds. Git has those.
        if file and old and versions.old is None and file.path in old:
            unshipped[file.path] = (*unshipped.get(file.path, ()), path)
        else:
            twins = found[name].installed if name in found else ()
            found[name] = replace(versions, installed=(*twins, path))
    if tree and old is not None:
        # A link's file is found under the name of its target.
        links = {p.removeprefix("executorch/") for each in found.values() for p in each.installed}
        differing = {p for p in old.keys() | new.keys() if old.get(p) != new.get(p)}
        paths = differing - found.keys() - links
        untracked = (paths & tree.untracked()) - old.keys()
        paths -= {p for p in untracked if not code_change.counts_untracked(package, p)}
        paths -= _projects_own(pins, package, paths - unshipped.keys())
        others = _from_repository(pins, package, tree, {p: (old.get(p), new.get(p)) for p in paths})
        found |= {p: replace(each, installed=unshipped.get(p, ())) for p, each in others.items()}
    return dict(sorted(found.items())), not tree or old is not None


def _projects_own(pins: ComparedPins, package: str, paths: Collection[str]) -> set[str]:
    """Pick out the project's pins, lock, suites, flows and expectations among a repository's files.

    `init` writes them into the checkout, but they are no part of the package.
    """
    session, source = pins.session, pins.candidate.moved[package]
    project = session.project
    top = source.path if isinstance(source, WorkTree) else project.repos[package]
    if not isinstance(top, Path):
        return set()
    names = (*project.suites, *project.bump_suites, *project.flows, known_file.NAME, "snapshots")
    own = [project.file, lock_path(project), *(suite.path for suite in session.suites)]
    places = {path.resolve() for path in (*own, *(project.folder / name for name in names))}
    top = top.resolve()
    inside = {place.relative_to(top) for place in places if top in place.parents}
    return {path for path in paths if any(map(Path(path).is_relative_to, inside))}


def _from_repository(
    pins: ComparedPins, package: str, tree: Tree, ids: dict[str, tuple[str | None, str | None]]
) -> dict[str, Versions]:
    """Read the files that have these old and new git ids, as far as their content matters."""
    before: dict[str, bytes | None] = {p: _UNREAD + i.encode() for p, (i, _) in ids.items() if i}
    after: dict[str, bytes | None] = {p: _UNREAD + i.encode() for p, (_, i) in ids.items() if i}
    wanted = set(filter(has_comments, ids))
    after |= _read(tree, wanted & after.keys())
    if baseline := pins.tree(package, of_baseline=True):
        before |= _read(baseline, wanted & before.keys())
    elif clone := pins.clone(package):
        earlier = {path: id_ for path in wanted if (id_ := ids[path][0])}
        texts = clone.texts(earlier.values())
        before |= {path: texts[id_].encode() for path, id_ in earlier.items() if id_ in texts}
    return {path: Versions(before.get(path), after.get(path)) for path in ids}


def _read(tree: Tree, paths: Collection[str]) -> dict[str, bytes | None]:
    """Read a tree's files through their links. A link that leads to no file of the tree is None."""
    found = {path: tree.file(path) for path in paths}
    contents = tree.read(filter(None, found.values()))
    return {path: contents.get(file.id) if file else None for path, file in found.items()}
