"""Find what a bump to a commit, a work tree or a patched wheel changes, before anything runs."""

from dataclasses import dataclass, replace
from pathlib import Path

from harness.diagnose.bump.candidate import Candidate
from harness.engine.session import Session
from harness.envs import code_change, venv
from harness.envs.builder import Environment
from harness.envs.clones import Clone
from harness.envs.code_change import ChangedFile, CodeChange, Versions
from harness.envs.layout import package_files
from harness.envs.trees import File, Tree
from harness.errors import MachineError
from harness.parallel import parallel_map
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
        if tree and not (file or (versions.new is None and path.endswith(".py"))):
            continue  # It is the wheel's, and the pins have different wheels.
        # A wheel leaves out some of its tree's files, which an overlay then adds. Git has those.
        if file and old and versions.old is None and file.path in old:
            unshipped[file.path] = (*unshipped.get(file.path, ()), path)
        else:
            name = file.path if file else path.removeprefix("executorch/")
            twins = found[name].installed if name in found else ()
            found[name] = replace(versions, installed=(*twins, path))
    if tree and old is not None:
        paths = [p for p in old.keys() | new.keys() if old.get(p) != new.get(p) and p not in found]
        others = _from_repository(pins, package, tree, {p: (old.get(p), new.get(p)) for p in paths})
        found |= {p: replace(each, installed=unshipped.get(p, ())) for p, each in others.items()}
    return dict(sorted(found.items())), not tree or old is not None


def _from_repository(
    pins: ComparedPins, package: str, tree: Tree, ids: dict[str, tuple[str | None, str | None]]
) -> dict[str, Versions]:
    """Read the files that have these old and new git ids, as far as their content matters."""
    wanted = {path: pair for path, pair in ids.items() if code_change.has_comments(path)}
    contents = tree.read(filter(None, map(tree.file, wanted)))
    earlier = [File(path, old) for path, (old, _) in wanted.items() if old]
    if baseline := pins.tree(package, of_baseline=True):
        contents |= baseline.read(earlier)
    elif clone := pins.clone(package):
        contents |= {id_: t.encode() for id_, t in clone.texts(f.id for f in earlier).items()}

    def content(id_: str | None) -> bytes | None:
        return contents.get(id_, _UNREAD + id_.encode()) if id_ else None

    return {path: Versions(content(old), content(new)) for path, (old, new) in ids.items()}
