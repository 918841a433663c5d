"""Search the commits between two ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness.diagnose.bisect import history
from harness.diagnose.bisect.native_code import NativeCode
from harness.diagnose.bisect.probes import Weight, remaining
from harness.diagnose.bisect.relevance import Relevance
from harness.diagnose.bisect.search import Search
from harness.diagnose.bisect.suspects import rank
from harness.envs.clones import Clone
from harness.pins.model import Build, Commit
from harness.results.bisection import CommitRecord


@dataclass(frozen=True)
class Narrowed:
    """The commits that may hold the change after a search, and the tested ones around them.

    `before` is the parent of a sole candidate. `undone` means that only the old end has the change.
    """

    candidates: list[CommitRecord]
    before: Commit
    after: Commit
    undone: bool


class Commits:
    """The commits between two full hashes, `old` and `new`, and the search through them."""

    def __init__(self, search: Search, clone: Clone, package: str, old: str, new: str) -> None:
        self._search, self._clone, self._package = search, clone, package
        self.walk = history.walk(clone, old, new)
        self.ends, self._edges = (old, new), self.walk.edges
        self._changed = history.changed_files(clone, self._edges)

    def narrow(self, like: Commit) -> Narrowed | None:
        """Search with the binaries and patches of `like`. Give None if the ends do not differ."""
        weights = [Weight.NONE, *self._weights(built=isinstance(like.binaries, Build))]
        points = [replace(like, revision=commit) for commit in self.walk.commits]
        if not (bounds := self._search.narrow(points, weights, self.walk.base)):
            return None

        low, high = bounds
        edges = [self._edges[number - 1] for number in remaining(weights, low, high)]
        undone = high <= self.walk.base
        before, after = (points[high], points[low]) if undone else (points[low], points[high])
        if len(edges) > 1:
            return Narrowed(self._describe(self._with_merged(edges), like), before, after, undone)
        own = {after.revision: self._changed[after.revision]}
        found = Narrowed(self._describe(own, like), before, after, undone)
        return self._into_merge(found)

    @cached_property
    def native_candidates(self) -> list[CommitRecord]:
        """The commits that can change what an overlay takes from the wheel, most likely first."""
        changed = self._with_merged(self._edges)
        changed = {c: paths for c, paths in changed.items() if self._relevance.native(paths)}
        failure = self._search.question.failure
        code = NativeCode(self._clone, self._package, self.ends, failure)
        return rank(self._clone, code, failure, history.describe(self._clone, changed), changed)

    def _weights(self, built: bool) -> list[Weight]:
        """Weigh each edge of the walk by how likely it is to be the change."""
        if not built:
            subjects = {c.hash: c.subject for c in history.describe(self._clone, self._changed)}
            return [
                self._relevance.to_overlay(self._changed[c], subjects[c]) for _, c in self._edges
            ]
        places = {c.hash: place for place, c in enumerate(self.native_candidates) if c.circle}
        return [self._relevance.to_build(self._changed[c], places.get(c)) for _, c in self._edges]

    @cached_property
    def _relevance(self) -> Relevance:
        folders = history.python_folders(self._clone, self._package, self.ends)
        return Relevance(self._package, folders, self._search.question.failure, self._search.read)

    def _into_merge(self, found: Narrowed) -> Narrowed:
        """Continue a search that ended at a merge in the merged branch, if that has the change."""
        search, before, merge = self._search, found.before, found.after
        for parent in history.parents(self._clone, merge.revision):
            if parent == before.revision:
                continue
            tip = replace(merge, revision=parent)
            search.test([tip], confirming=True)
            if search.side(tip) == "skipped":
                changed = self._with_merged([(before.revision, merge.revision)])
                return replace(found, candidates=self._describe(changed, merge))
            if search.side(tip) == search.side(merge):
                ends = [parent, before.revision] if found.undone else [before.revision, parent]
                inner = Commits(search, self._clone, self._package, *ends).narrow(merge)
                # Otherwise the merge dropped a change that had been made on our side.
                if inner and inner.undone == found.undone:
                    return inner
        return found

    def _with_merged(self, edges: Sequence[tuple[str, str]]) -> history.ChangedFiles:
        """Give the changed files of each child, and of all the commits that it merged."""
        merges = history.merges(self._clone, [child for _, child in edges])
        changed: history.ChangedFiles = {}
        for parent, child in edges:
            if child in merges:
                merged = history.brought_in(self._clone, parent, child)[:-1]
                changed |= history.changed_files(self._clone, [(None, c) for c in merged])
            changed[child] = self._changed[child]
        return changed

    def _describe(self, changed: history.ChangedFiles, like: Commit) -> list[CommitRecord]:
        """Give the commits' records. In a search that compiles, the native suspects come first."""
        suspects = self.native_candidates if isinstance(like.binaries, Build) else []
        ranked = {commit.hash: commit for commit in suspects if commit.hash in changed}
        rest = {commit: paths for commit, paths in changed.items() if commit not in ranked}
        return [*ranked.values(), *history.describe(self._clone, rest)]
