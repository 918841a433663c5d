"""Rank the commits that may have changed a cell through native code, and say why for each."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from harness.diagnose.bisect.circles import Circles, Suspicion, names_operator
from harness.diagnose.bisect.history import ChangedFiles, FileIds
from harness.diagnose.bisect.native_code import NativeCode, base_name
from harness.envs.clones import Clone
from harness.envs.layout import matches
from harness.envs.native_files import is_shipped
from harness.results.bisection import Circle, CommitRecord
from harness.results.record import Outcome, Result

# How the chance of holding the change is shared between the circles. Each circle's share is then
# divided among its commits, so that a crowded circle cannot bury a wider one that has few.
_SHARES: dict[Circle, float] = {
    "kernel": 8,
    "delegate": 8,
    "registration": 3,
    "included": 3,
    "binding": 2,
}
# Added for a change to the failure's own message, whatever the circle.
_QUOTED = 8
_WORD = re.compile(r"[a-z][a-z0-9]+")


def rank(
    clone: Clone,
    code: NativeCode,
    failure: Result,
    commits: Sequence[CommitRecord],
    changes: ChangedFiles,
) -> list[CommitRecord]:
    """Give the commits most likely first, each with its circle and its reason."""
    circles = Circles(code, failure)
    near = {path for commit in commits for path in commit.files}
    near = {path for path in near if is_shipped(path) and circles.circle(path)}
    versions = [changes[c.hash][path] for c in commits for path in near.intersection(c.files)]
    texts = clone.texts(id_ for change in versions for id_ in change or () if id_)

    def suspect(path: str, change: FileIds) -> Suspicion:
        before, after = (
            (texts.get(id_) if id_ else "" for id_ in change) if change else (None, None)
        )
        return circles.suspect(path, before, after)

    suspicions = {
        c.hash: [suspect(path, changes[c.hash][path]) for path in c.files if path in near]
        for c in commits
    }
    scores = _scores([c for c in commits if suspicions[c.hash]], suspicions, failure)

    def explain(commit: CommitRecord) -> CommitRecord:
        if commit.hash in scores:
            best = scores[commit.hash][1]
            kernel = any(suspicion.circle == "kernel" for suspicion in suspicions[commit.hash])
            return replace(commit, circle=best.circle, reason=best.reason, suspect=kernel)
        paths = [path for path in commit.files if is_shipped(path)] or commit.files
        path = next((path for path in paths if matches(path, code.layout.core)), paths[0])
        return replace(commit, reason=f"changes {path}, which the cell is not known to run")

    def place(commit: CommitRecord) -> tuple[float, bool]:
        core = any(is_shipped(path) and matches(path, code.layout.core) for path in commit.files)
        return -scores[commit.hash][0] if commit.hash in scores else 0, not core

    return [explain(commit) for commit in sorted(commits, key=place)]


def _scores(
    commits: Sequence[CommitRecord], suspicions: Mapping[str, list[Suspicion]], failure: Result
) -> dict[str, tuple[float, Suspicion]]:
    """Give each commit's score, and the suspicion that adds most to it."""
    overlap = _word_overlap(commits, suspicions, failure)
    weighed: dict[str, dict[Circle, tuple[float, Suspicion]]] = {}
    totals: dict[Circle, float] = dict.fromkeys(_SHARES, 1.0)  # A lone faint change stays faint.
    for commit in commits:
        # A sweep over many files is usually mechanical.
        focus = (1 + sum(map(is_shipped, commit.files)) / 10) ** -0.5
        ordered = sorted(suspicions[commit.hash], key=lambda suspicion: suspicion.strength)
        factor = focus * (1 + overlap[commit.hash])
        weighed[commit.hash] = {s.circle: (s.strength * factor, s) for s in ordered}
        for circle, (weight, _) in weighed[commit.hash].items():
            totals[circle] += weight
    shares, scores = _shares(failure), {}
    for commit_hash, circles in weighed.items():
        parts = [(shares[c] * weight / totals[c], s) for c, (weight, s) in circles.items()]
        parts = [(part + _QUOTED * s.quoted, s) for part, s in parts]
        scores[commit_hash] = sum(part for part, _ in parts), max(parts, key=lambda p: p[0])[1]
    return scores


def _shares(failure: Result) -> dict[Circle, float]:
    """Give each circle its share of the suspicion, which depends on how the cell failed."""
    if failure.stage == "load":  # No kernel has run yet.
        return {**_SHARES, "kernel": 1, "included": 1, "binding": 8}
    if failure.stage == "run" and failure.outcome is Outcome.FAILED and not names_operator(failure):
        return {**_SHARES, "binding": 6}
    return _SHARES


def _word_overlap(
    commits: Sequence[CommitRecord], suspicions: Mapping[str, list[Suspicion]], failure: Result
) -> dict[str, float]:
    """Measure how far each commit uses the words of the failure. A rare word counts for more."""
    operators = [base_name(name) for stage in failure.operators.values() for name in stage]
    said = [failure.id.name, (failure.message or "")[:500], *operators]
    wanted = set(_WORD.findall(" ".join(said).lower())) - {"executorch", "the", "for", "and"}
    shared = {}
    for commit in commits:
        names = [name for suspicion in suspicions[commit.hash] for name in suspicion.names[:3]]
        text = " ".join([commit.subject, *names]).lower()
        words = set(_WORD.findall(text))
        shared[commit.hash] = {w for w in wanted if (w in text if len(w) > 3 else w in words)}
    shared = {c: {w for w in words if len(w) > 2 or w in operators} for c, words in shared.items()}
    counts = Counter(word for words in shared.values() for word in words)
    return {c: sum(math.log(len(commits) / counts[w]) for w in ws) / 2 for c, ws in shared.items()}
