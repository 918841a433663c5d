"""The whole job: the ends, then releases, then commits, and what can be said at last."""

import dataclasses
import time
from typing import Any

from msgspec.structs import replace
from packaging.version import Version

from harness.diagnose.bisect import history, points
from harness.diagnose.bisect.attempts import Attempts, Point, Target, name_of, revision_of, wheel_of
from harness.diagnose.bisect.commits import Commits, Narrowed
from harness.diagnose.bisect.ends import choose_subject
from harness.diagnose.bisect.measure import choose_measured, typical
from harness.diagnose.bisect.probes import Weight
from harness.diagnose.bisect.search import Line, Search
from harness.diagnose.other_packages import package_name
from harness.engine.session import Session
from harness.errors import InputError, MachineError, unknown
from harness.pins.model import PACKAGES, Binaries, Build, Commit, Release, binaries_of, other
from harness.plan.keywords import selector
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.measures import TIMED
from harness.results.attempts import fold
from harness.results.bisection import Bisection, Side, Step
from harness.results.budgets import Budget, spelt_move
from harness.results.changes import package_changes
from harness.results.wording import plural

_NATIVE_HINT = (
    "over one wheel a change in native code cannot show: give versions, or compile with --build"
)


def bisect(
    session: Session,
    package: str,
    old: str,
    new: str,
    pin: str | None = None,
    build: bool = False,
    trust_overlays: bool = False,
    measure: str | None = None,
) -> Bisection:
    """`build` compiles commits. `trust_overlays` skips none for failing a trivial case.

    With a `measure`, the search is for where that moved, and not for a failure.
    """
    clock, project = time.monotonic(), session.project
    if not (name := package_name(package)):
        raise InputError(unknown("package", package, PACKAGES))
    package = name
    selector(session.options.select)  # A typo should not have to wait for an install.
    if measure in TIMED:  # Nothing may run beside a timing.
        session = dataclasses.replace(
            session, options=dataclasses.replace(session.options, workers=1)
        )
    if build and package not in PACKAGES:
        raise InputError(f"--build is for torch and executorch; {package} is searched by release")
    ends = [points.read_end(old), points.read_end(new)]
    attempts = Attempts(session, project.pin(pin or project.baseline), package, measure)
    if package in PACKAGES:
        # A pin that is built already keeps its own settings for that.
        built = isinstance(binaries_of(attempts.pin.sources[package]), Build)
        first, last = points.to_points(session, attempts, ends, build and not built)
        first, last = (_on_main(session, package, end) for end in (first, last))
    else:
        first, last = points.other_releases(session, attempts, old, new)
    if first == last:
        raise InputError(f"{old} and {new} are both {name_of(first)}; give two different ends")

    found = Bisection(package=package, pin=attempts.pin.name, old=old, new=new, measure=measure)
    try:
        found = _Investigation(session, attempts, found, build, trust_overlays).run(first, last)
    finally:
        attempts.keep_warm([])
    seconds = round(time.monotonic() - clock, 2)
    return replace(found, exit_code=0 if found.first_changed else 3, seconds=seconds)


def _on_main(session: Session, package: str, end: Point) -> Point:
    if isinstance(end, Release):
        return end
    commit = history.on_main(session.builder.clone(package), end.revision)
    return Commit(commit, end.binaries, end.patches)


class _Investigation:
    _search: Search

    def __init__(
        self,
        session: Session,
        attempts: Attempts,
        found: Bisection,
        build: bool,
        trust_overlays: bool,
    ) -> None:
        self._session, self._attempts, self._found = session, attempts, found
        self._package, self._build, self._trust = attempts.package, build, trust_overlays
        self._notes: list[str] = []

    def run(self, old: Point, new: Point) -> Bisection:
        session, attempts = self._session, self._attempts
        targets = attempts.open(old, new)
        subject = (
            choose_measured(attempts, [old, new], targets, measure, session.project.budgets)
            if (measure := attempts.measure)
            else choose_subject(attempts, [old, new], targets, session.options)
        )
        if not subject:
            self._agree(old, new, targets)
            return replace(self._found, notes=self._notes)

        (case, flow), question = subject.target, subject.question
        session.progress.say(f"following {case} ({flow}): {question.failure.signature}")
        self._set(case=case, flow=flow, signature=question.failure.signature)
        if len(targets) > 1:
            self._notes.append(f"of {len(targets):,} selected cells, only this one was followed")
        attempts.focus(subject.target)
        failing, clear = (new, old) if question.fails == "new" else (old, new)
        search = self._search = Search(
            attempts, subject, failing, session.options, session.progress
        )
        search.checks_overlays = self._has_trivial_cases and not self._trust
        if isinstance(old, Release) and isinstance(new, Release):
            self._releases(old, new)
        else:
            assert isinstance(old, Commit) and isinstance(new, Commit)
            self._revisions(old, new, clear)

        hits, misses = search.tally
        if misses and not measure:
            self._notes.append(
                f"the cell is flaky: it failed {hits} of {hits + misses} attempts where the "
                f"failure is present, so it took {search.needed} passes to clear a step"
            )
        return replace(self._found, steps=search.steps(), notes=self._notes)

    @property
    def _has_trivial_cases(self) -> bool:
        """Trivial cases say nothing of a measure or of drift, and have no shipped file."""
        made = self._attempts
        return not (made.measure or made.examining) and self._found.flow != SHIPPED

    def _set(self, **fields: Any) -> None:
        self._found = replace(self._found, **fields)

    def _agree(self, old: Point, new: Point, targets: list[Target]) -> None:
        repeats = range(max(self._session.options.repeat, 3))
        steps = []
        ends: dict[Side, Point] = {"old": old, "new": new}
        for side, end in ends.items():
            seen = self._attempts.seen(end, targets[0], repeats)
            result = fold(seen)
            steps.append(
                Step(
                    revision=revision_of(end),
                    binaries=wheel_of(end),
                    side=side if result.attempts else "skipped",
                    outcome=result.outcome,
                    signature=result.signature,
                    message=result.message,
                    attempts=len(seen),
                    cached=sum(attempt.cached for attempt in seen),
                    measured=typical(seen, self._attempts.measure),
                )
            )
        headline = f"the ends agree in {plural(len(targets), 'cell')}"
        if any(step.side == "skipped" for step in steps):
            headline = "an end gave no result"
        elif self._attempts.measure and not self._has_figures(old, new, targets):
            headline = f"no selected cell gives {self._attempts.measure} at both ends"
        elif wheel_of(old) not in (None, "build"):
            self._notes.append(_NATIVE_HINT)
        self._set(case=targets[0][0], flow=targets[0][1], steps=steps)
        self._set(before=steps[0], after=steps[1], headline=f"Could not tell: {headline}")

    def _has_figures(self, old: Point, new: Point, targets: list[Target]) -> bool:
        made = self._attempts
        return any(
            None not in [typical(made.seen(end, target, [0]), made.measure) for end in (old, new)]
            for target in targets
        )

    def _ends_failed(self, old: Point, new: Point) -> None:
        before, after = self._search.step(old), self._search.step(new)
        headline = "the ends agree, once each has had more attempts"
        for end, step in ((old, before), (new, after)):
            if step.reason:
                headline = f"{name_of(end)} is no end to search from: {step.reason}"
        if "trivial" in headline:
            self._notes.append(
                "choose a pin whose binaries suit both ends, or compile with --build; "
                "if the change breaks every case, pass --trust-overlays"
            )
        self._set(before=before, after=after, headline=f"Could not tell: {headline}")

    def _revisions(self, old: Commit, new: Commit, clear: Point) -> None:
        search = self._search
        # A flow that cannot take the trivial cases at all would have every overlay skipped.
        if search.checks_overlays and search.step(clear).signature is None:
            search.checks_overlays = search.runs_trivial(clear)
        commits = self._commits(old.revision, new.revision)
        if narrowed := commits.narrow(old, self._session.options.workers):
            self._name_commits(narrowed)
        else:
            self._ends_failed(old, new)

    def _commits(self, old: str, new: str) -> Commits:
        clone = self._session.builder.clone(self._package)
        old, new = history.on_main(clone, old), history.on_main(clone, new)
        commits = Commits(self._search, clone, self._package, old, new)
        self._set(merge_base=commits.merge_base)
        return commits

    def _releases(self, old: Release, new: Release) -> None:
        line = points.releases(self._attempts, old, new)
        # One at a time: each is gigabytes to download.
        if not (bounds := self._search.narrow(Line(line, [Weight.POSSIBLE] * len(line)))):
            self._ends_failed(old, new)
            return
        low, high = bounds
        ordered = sorted(line[low : high + 1], key=lambda release: Version(release.version))
        versions = [release.version for release in ordered[1:]]
        self._conclude(versions, ordered[0], ordered[-1], "release")
        self._set(releases=(ordered[0].version, ordered[-1].version))
        if len(versions) > 1:
            return
        if self._package not in PACKAGES:
            self._note_other_packages(ordered[0], ordered[-1])
            return
        old, new = line[low], line[high]
        failing = new if self._search.question.fails == "new" else old
        if self._has_trivial_cases and not self._search.runs_trivial(failing):
            self._search.checks_overlays = False  # The wheel shows that this is no overlay's fault.
            self._notes.append(
                f"{self._package} {failing.version} fails a trivial case too; "
                f"it may not suit this pin's {other(self._package)}"
            )
        if not points.clone_at_hand(self._session.project, self._session.cache, self._package):
            self._notes.append(
                f"to go on into the commits, name a clone or URL of {self._package} under [repos]"
            )
            return
        try:
            ends = [points.commit_of(self._session, self._attempts, end) for end in (old, new)]
            self._between(old, new, self._commits(*ends))
        except MachineError as error:
            self._notes.append(f"the commits were not searched: {error}")

    def _between(self, old: Release, new: Release, commits: Commits) -> None:
        """Find a wheel over which the Python of two neighbouring releases can be compared."""
        search, workers = self._search, self._session.options.workers
        sides: dict[Release, Side] = {new: "new", old: "old"}
        own = binaries_of(self._attempts.pin.sources[self._package])
        first, last = commits.walk.commits[0], commits.walk.commits[-1]
        native = False
        wheels: list[Binaries] = [new, old] if isinstance(own, Build) else [new, old, own]
        for wheel in dict.fromkeys(wheels):
            ends = list(dict.fromkeys([Commit(first, wheel), Commit(last, wheel)]))
            if narrowed := commits.narrow(ends[0], workers):
                self._name_commits(narrowed)
                return
            # The cell follows the wheel, whichever release's Python lies over it.
            if isinstance(wheel, Release) and {search.side(e) for e in ends} == {sides.get(wheel)}:
                search.examine(ends, confirming=True)
                if native := {search.side(end) for end in ends} == {sides[wheel]}:
                    break
        if self._build:
            settings = own if isinstance(own, Build) else Build()
            if narrowed := commits.narrow(Commit(first, settings), workers):
                self._name_commits(narrowed)
                self._set(native=native)
                return
            self._notes.append("built here, the two releases' commits do not show the change")
        if native:
            self._name_native(old, new, commits)
        elif not self._build:
            self._notes.append(
                "the commits were not searched: over no wheel does the Python of both releases "
                "give a clear result; --build compiles them instead"
            )

    def _name_native(self, old: Release, new: Release, commits: Commits) -> None:
        candidates = commits.native_candidates
        before, after = self._found.releases or (old.version, new.version)
        where = f"between {self._package} {before} and {after}"
        self._set(
            first_changed=None,
            native=bool(candidates),
            commits=candidates,
            candidates=[commit.hash for commit in candidates],
            headline=f"The change is in native code, {where}: "
            f"{plural(len(candidates), 'candidate commit')}"
            if candidates
            else f"The change is {where}, but no commit explains it; a dependency may",
        )
        self._notes.append("over the same binaries, the Python of the two releases behaves alike")
        self._note_other_packages(old, new)
        if not self._build:
            self._notes.append("to search the candidates, add --build, which compiles each step")

    def _note_other_packages(self, old: Release, new: Release) -> None:
        record = self._attempts.record
        packages = package_changes(record(old).packages, record(new).packages)
        if others := sorted(packages.keys() - {self._package}):
            self._notes.append(f"these packages differ between the two too: {', '.join(others)}")

    def _name_commits(self, narrowed: Narrowed) -> None:
        hashes = [commit.hash for commit in narrowed.candidates]
        self._conclude(hashes, narrowed.before, narrowed.after, "commit")
        self._set(commits=narrowed.candidates)
        if narrowed.undone:
            found = self._found
            self._notes.append(f"{found.old} has this change, and {found.new} does not have it")

    def _conclude(self, candidates: list[str], before: Point, after: Point, kind: str) -> None:
        search = self._search
        breaks = search.side(after) == search.question.fails
        verb = "Broken" if breaks else "Fixed"
        if search.step(before if breaks else after).signature or not search.question.plain:
            verb = "Changed"
        if self._attempts.examining:
            verb = "Eager's answers were changed"
        was, now = search.step(before).measured, search.step(after).measured
        if (measure := self._attempts.measure) and was is not None and now is not None:
            budget = Budget(measure, self._session.project.budgets.get(measure, 0))
            breaks = (now - was) * budget.sign > 0
            verb = f"{measure} moved {spelt_move(measure, was, now)}"
        sole = candidates[0] if len(candidates) == 1 else None
        self._set(
            first_changed=sole,
            candidates=candidates,
            change="break" if breaks else "fix",
            before=search.step(before),
            after=search.step(after),
            headline=f"{verb} by {self._package} {sole}"
            if sole
            else f"{verb} by one of {plural(len(candidates), kind)}; skips leave it open which",
        )
