"""The commits between two ends, as one line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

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

Change = tuple[str | None, str | None] | None
"""The ids of a file before and after a commit, where it exists. A submodule has no such pair."""
Changes = dict[str, dict[str, Change]]
"""By commit, and then by path."""


@dataclass(frozen=True)
class Walk:
    """From the old end back to the merge base, which is number `base`, and on to the new end."""

    commits: list[str]
    base: int

    def edge(self, number: int) -> tuple[str, str]:
        """Give the parent and the child among commits `number - 1` and `number`."""
        first, second = self.commits[number - 1 : number + 1]
        return (first, second) if number > self.base else (second, first)


def walk(clone: Clone, old: str, new: str) -> Walk:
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
    """A nightly is built from a snapshot, whose subject names the commit of main that it copies."""
    subject = clone.git("log", "-1", "--no-show-signature", "--format=%s", commit)
    snapshot = _SNAPSHOT.match(subject.decode(errors="replace"))
    return clone.commit(snapshot[1]) if snapshot else commit


def parents(clone: Clone, commit: str) -> list[str]:
    return clone.git("rev-list", "--no-walk", "--parents", commit).decode().split()[1:]


def merges(clone: Clone, commits: Sequence[str]) -> set[str]:
    listing = "".join(f"{commit}\n" for commit in commits).encode()
    options = ["--no-walk", "--merges", "--stdin"]
    return set(clone.git("rev-list", *options, stdin=listing).decode().split())


def brought_in(clone: Clone, parent: str, child: str) -> list[str]:
    """Give `child`, after all that it merged into `parent`."""
    return clone.git("rev-list", "--topo-order", "--reverse", child, f"^{parent}").decode().split()


def changed_files(clone: Clone, edges: Sequence[tuple[str | None, str]]) -> Changes:
    """Give the files by child; None stands for its own parent. No file's content is fetched."""
    lines = "".join(f"{child} {parent}\n" if parent else f"{child}\n" for parent, child in edges)
    options = ["--stdin", "-r", "-z", "--raw", "--root", "--no-renames", "--ignore-submodules=none"]
    output = clone.git("diff-tree", *options, stdin=lines.encode())
    found: Changes = {child: {} for _, child in edges}
    words, paths = iter(output.split(b"\0")[:-1]), dict[str, Change]()
    for word in words:
        if word.startswith(b":"):
            modes, ids = word[1:].decode().split()[:2], word.decode().split()[2:4]
            old, new = (id_ if id_.strip("0") else None for id_ in ids)
            paths[next(words).decode(errors="replace")] = None if SUBMODULE in modes else (old, new)
        else:
            paths = found[word.decode()]
    return found


def describe(clone: Clone, changed: Changes) -> list[CommitRecord]:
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
    """Follow first parents wherever they lead to `base`, which is left out."""
    listing = clone.git("rev-list", "--ancestry-path", "--parents", tip, f"^{base}").decode()
    above = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}
    found = []
    while tip != base:
        found.append(tip)
        tip = next(parent for parent in above[tip] if parent in above or parent == base)
    return found
