"""Read from git the commits between two ends, their changed files and their descriptions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from harness.credentials import redact
from harness.envs.clones import SUBMODULE, Clone
from harness.envs.layout import package_files
from harness.envs.trees import GitTree
from harness.errors import MachineError
from harness.results.bisection import CommitRecord

# A cherry-pick ends its subject with its own number, and keeps the original's trailer.
_PULL_REQUEST = (
    re.compile(r"\A.*\(#(\d+)\)\s*$", re.MULTILINE),
    re.compile(r"\AMerge pull request #(\d+)"),
    re.compile(r"^Pull[ -]Request(?:[ -]resolved)?:\s*\S*(?:/pull/|#)(\d+)", re.I | re.MULTILINE),
)
_SNAPSHOT = re.compile(r"\d{4}-\d\d-\d\d nightly release \(([0-9a-f]{40})\)")

FileIds = tuple[str | None, str | None] | None
"""The git ids of a file before and after a commit, where it exists. A submodule has no pair."""
ChangedFiles = dict[str, dict[str, FileIds]]
"""The files that commits change, by commit and then by path."""


@dataclass(frozen=True)
class Walk:
    """The commits from the old end back to the merge base, at index `base`, and on to the new."""

    commits: list[str]
    base: int

    @property
    def edges(self) -> list[tuple[str, str]]:
        """Each two neighbours on the walk, as parent and child."""
        pairs = enumerate(pairwise(self.commits))
        return [(a, b) if number >= self.base else (b, a) for number, (a, b) in pairs]

    @property
    def merge_base(self) -> str | None:
        """The merge base, if the ends are on different branches."""
        return self.commits[self.base] if 0 < self.base < len(self.commits) - 1 else None


def walk(clone: Clone, old: str, new: str) -> Walk:
    """Give the line of commits from `old` to `new`, through their merge base."""
    try:
        base = clone.git("merge-base", old, new).decode().strip()
    except MachineError:
        raise MachineError(
            f"{old[:10]} and {new[:10]} have no common ancestor in {clone.name}; "
            "if that clone is shallow, run `git fetch --unshallow` there"
        ) from None
    back, forward = _down_to(clone, old, base), _down_to(clone, new, base)
    return Walk([*back, base, *reversed(forward)], len(back))


def on_main(clone: Clone, commit: str) -> str:
    """Give the commit of main that a nightly's snapshot copies, or else the commit itself."""
    subject = clone.git("log", "-1", "--no-show-signature", "--format=%s", commit)
    snapshot = _SNAPSHOT.match(subject.decode(errors="replace"))
    return clone.commit(snapshot[1]) if snapshot else commit


def parents(clone: Clone, commit: str) -> list[str]:
    return clone.git("rev-list", "--no-walk", "--parents", commit).decode().split()[1:]


def merges(clone: Clone, commits: Sequence[str]) -> set[str]:
    """Give those of these commits that are merges."""
    listing = "".join(f"{commit}\n" for commit in commits).encode()
    options = ["--no-walk", "--merges", "--stdin"]
    return set(clone.git("rev-list", *options, stdin=listing).decode().split())


def brought_in(clone: Clone, parent: str, child: str) -> list[str]:
    """List the commits that `child` merged into `parent`, and then `child` itself."""
    return clone.git("rev-list", "--topo-order", "--reverse", child, f"^{parent}").decode().split()


def changed_files(clone: Clone, edges: Sequence[tuple[str | None, str]]) -> ChangedFiles:
    """Give the files that differ along each edge of a parent and a child, by child.

    A parent of None stands for the child's own. No file's content is fetched.
    """
    lines = "".join(f"{child} {parent}\n" if parent else f"{child}\n" for parent, child in edges)
    options = ["--stdin", "-r", "-z", "--raw", "--root", "--no-renames", "--ignore-submodules=none"]
    output = clone.git("diff-tree", *options, stdin=lines.encode())
    found: ChangedFiles = {child: {} for _, child in edges}
    words, paths = iter(output.split(b"\0")[:-1]), dict[str, FileIds]()
    for word in words:
        if word.startswith(b":"):
            modes, ids = word[1:].decode().split()[:2], word.decode().split()[2:4]
            old, new = (id_ if id_.strip("0") else None for id_ in ids)
            paths[next(words).decode(errors="replace")] = None if SUBMODULE in modes else (old, new)
        else:
            paths = found[word.decode()]
    return found


def describe(clone: Clone, changed: ChangedFiles) -> list[CommitRecord]:
    """Give each commit's record, with its subject, pull request and files."""
    if not changed:
        return []
    options = ["--no-walk=unsorted", "--stdin", "-z", "--no-show-signature", "--no-mailmap"]
    options += ["--encoding=UTF-8", "--format=%H%n%s%n%b"]
    output = clone.git("log", *options, stdin="\n".join(changed).encode())
    found = []
    for entry in output.decode(errors="replace").split("\0")[:-1]:
        commit, _, message = entry.partition("\n")
        subject = redact(message.partition("\n")[0])
        number, paths = pull_request(message), list(changed[commit])
        found.append(CommitRecord(hash=commit, subject=subject, pull_request=number, files=paths))
    return found


def pull_request(message: str) -> int | None:
    """Read the number of the pull request from a commit message."""
    matches = (pattern.search(message) for pattern in _PULL_REQUEST)
    return next((int(match[1]) for match in matches if match), None)


def python_folders(clone: Clone, package: str, commits: Sequence[str]) -> set[str]:
    """Give the top folders that an overlay of any of these commits takes files from."""
    return {
        file.path.partition("/")[0]
        for commit in commits
        for file in package_files(package, GitTree(clone, commit), ()).values()
        if file
    }


def _down_to(clone: Clone, tip: str, base: str) -> list[str]:
    """List the commits from `tip` down to, but without, `base`, by first parents where possible."""
    listing = clone.git("rev-list", "--ancestry-path", "--parents", tip, f"^{base}").decode()
    above = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    found = []
    while tip != base:
        found.append(tip)
        tip = next(parent for parent in above[tip] if parent in above or parent == base)
    return found
