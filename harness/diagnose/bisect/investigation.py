"""Run a whole bisect: compare the ends, search releases and then commits, and state the answer."""

import dataclasses
import time
from typing import Any

from msgspec.structs import replace
from packaging.version import Version

from harness.diagnose.bisect import points
from harness.diagnose.bisect.attempts import Attempts, Point, is_overlay, name_of
from harness.diagnose.bisect.commits import Commits, Narrowed
from harness.diagnose.bisect.ends import Ends
from harness.diagnose.bisect.probes import Weight
from harness.diagnose.bisect.search import BROKEN_OVERLAY, Search, step_of
from harness.diagnose.bump.candidate import package_name, release_of
from harness.engine.session import Session
from harness.errors import InputError, MachineError, unknown
from harness.pins.model import PACKAGES, Binaries, Build, Commit, Release, binaries_of, other
from harness.plan.keywords import selector
from harness.probe.measures import TIMED
from harness.results.attempts import fold
from harness.results.bisection import Bisection, Side, Step
from harness.results.budgets import Budget, spelt_move
from harness.results.changes import package_changes
from harness.results.wording import plural


def bisect(
    session: Session,
    package: str,
    old: str,
    new: str,
    pin: str | None,
    build: bool,
    trust_overlays: bool,
    measure: str | None,
) -> Bisection:
    """Find the release or commit of a package at which a cell changes, or a `measure` moves.

    `build` compiles commits. With `trust_overlays` no commit is skipped for failing a trivial case.
    """
    clock, project = time.monotonic(), session.project
    if not (name := package_name(package)):
        raise InputError(unknown("package", package, PACKAGES))
    selector(session.options.select)  # A typo should not have to wait for an install.
    if measure in TIMED:  # Nothing may run beside a timing.
        options = dataclasses.replace(session.options, workers=1)
        session = dataclasses.replace(session, options=options)
    if build and name not in PACKAGES:
        raise InputError(f"--build is for torch and executorch; {name} is searched by release")
    given = [points.read_end(old), points.read_end(new)]
    attempts = Attempts(session, project.pin(pin or project.baseline), name, measure)
    if name in PACKAGES:
        first, last = points.to_points(attempts, given, build)
    else:
        first, last = (release_of(session, attempts.settled, name, end) for end in (old, new))
    if first == last:
        raise InputError(f"{old} and {new} are both {name_of(first)}; give two different ends")

    found = Bisection(package=name, pin=attempts.pin.name, old=old, new=new, measure=measure)
    try:
        ends = Ends(attempts, (first, last), attempts.set_up_ends([first, last]))
        if question := ends.question():
            search = Search(attempts, question, last if question.fails == "new" else first)
            search.checks_overlays &= not trust_overlays
            found = _Investigation(attempts, search, found, build).run(ends)
        else:
            found = _no_difference(ends, found)
    finally:
        attempts.keep_warm([])
    seconds = round(time.monotonic() - clock, 2)
    return replace(found, exit_code=0 if found.first_changed else 3, seconds=seconds)


def _no_difference(ends: Ends, found: Bisection) -> Bisection:
    """Report that the ends give nothing to search for, and why."""
    attempts, target = ends.attempts, ends.targets[0]

    def step(end: Point, side: Side) -> Step:
        repeats = range(max(attempts.session.options.repeat, 3))
        results = [each.result for each in attempts.at(end, target, repeats)]
        return step_of(end, results, side if fold(results).attempts else "skipped", found.measure)

    old, new = step(ends.points[0], "old"), step(ends.points[1], "new")
    why, notes = f"the ends agree in {plural(len(ends.targets), 'cell')}", []
    if "skipped" in (old.side, new.side):
        why = "an end gave no result"
    elif found.measure and all(None in ends.medians(each) for each in ends.targets):
        why = f"no selected cell gives {found.measure} at both ends"
    elif is_overlay(ends.points[0]):
        notes.append(
            "both ends ran on the same wheel, so a change in native code cannot show; "
            "give versions as the ends, or compile each commit with --build"
        )
    found = replace(found, case=target.case, flow=target.flow, headline=f"Could not tell: {why}")
    return replace(found, steps=[old, new], before=old, after=new, notes=notes)


class _Investigation:
    """Searches the releases and commits between two ends that differ, and fills in the answer."""

    def __init__(self, attempts: Attempts, search: Search, found: Bisection, build: bool) -> None:
        self._attempts, self._search, self._found, self._build = attempts, search, found, build
        self._session, self._package = attempts.session, attempts.package

    def run(self, ends: Ends) -> Bisection:
        search, (old, new) = self._search, ends.points
        (case, flow, _), signature = search.target, search.question.failure.signature
        self._session.progress.say(f"following {case} ({flow}): {signature}")
        self._set(case=case, flow=flow, signature=signature)
        if len(ends.targets) > 1:
            self._note(f"of {len(ends.targets):,} selected cells, only this one was followed")
        self._attempts.focus(search.target)
        if isinstance(old, Release) and isinstance(new, Release):
            self._search_releases(old, new)
        else:
            assert isinstance(old, Commit) and isinstance(new, Commit)
            self._search_revisions(old, new)

        hits, misses = search.tally
        if misses and not self._found.measure:
            self._note(
                f"the cell is flaky: it failed {hits} of {hits + misses} attempts where the "
                f"failure is present, so a step had to pass {search.passes_to_clear} times"
            )
        return replace(self._found, steps=search.steps())

    def _set(self, **fields: Any) -> None:
        self._found = replace(self._found, **fields)

    def _note(self, note: str) -> None:
        self._set(notes=[*self._found.notes, note])

    def _report_bad_ends(self, old: Point, new: Point) -> None:
        """Report that an end was skipped, or that the ends no longer differ after more attempts."""
        before, after = self._search.step(old), self._search.step(new)
        why = "the ends agree, once each has had more attempts"
        for end, step in ((old, before), (new, after)):
            if step.reason:
                why = f"{name_of(end)} cannot be used as an end: {step.reason}"
        if BROKEN_OVERLAY in why:
            self._note(
                "choose a pin whose binaries suit both ends, or compile with --build; "
                "if the change breaks every case, pass --trust-overlays"
            )
        self._set(before=before, after=after, headline=f"Could not tell: {why}")

    def _search_revisions(self, old: Commit, new: Commit) -> None:
        search = self._search
        clear = old if search.question.clear == "old" else new
        # A flow that cannot take the trivial cases at all would have every overlay skipped.
        if search.checks_overlays and search.step(clear).signature is None:
            search.checks_overlays = search.runs_trivial(clear)
        if not self._name_commits(self._commits(old.revision, new.revision).narrow(old)):
            self._report_bad_ends(old, new)

    def _commits(self, old: str, new: str) -> Commits:
        clone = self._session.builder.clone(self._package)
        commits = Commits(self._search, clone, self._package, old, new)
        self._set(merge_base=commits.walk.merge_base)
        return commits

    def _search_releases(self, old: Release, new: Release) -> None:
        """Find the neighbouring releases that differ, and then search their commits if possible."""
        search, package = self._search, self._package
        line = points.releases(self._attempts, old, new)
        if not (bounds := search.narrow(line, [Weight.POSSIBLE] * len(line))):
            self._report_bad_ends(old, new)
            return
        low, high = bounds
        ordered = sorted(line[low : high + 1], key=lambda release: Version(release.version))
        versions = [release.version for release in ordered[1:]]
        self._conclude(versions, ordered[0], ordered[-1], "release")
        self._set(releases=(ordered[0].version, ordered[-1].version))
        if len(versions) > 1:
            return
        if package not in PACKAGES:
            self._note_other_packages(ordered[0], ordered[-1])
            return
        old, new = line[low], line[high]
        failing = new if search.question.fails == "new" else old
        if search.has_trivial_cases and not search.runs_trivial(failing):
            search.checks_overlays = False  # The wheel shows that this is no overlay's fault.
            self._note(
                f"{package} {failing.version} fails a trivial case too; "
                f"it may not suit this pin's {other(package)}"
            )
        if not points.clone_at_hand(self._session.project, self._session.cache, package):
            self._note(f"to search the commits too, name a clone or URL of {package} under [repos]")
            return
        try:
            ends = [points.commit_of(self._attempts, end) for end in (old, new)]
            self._search_between(old, new, self._commits(*ends))
        except MachineError as error:
            self._note(f"the commits were not searched: {error}")

    def _search_between(self, old: Release, new: Release, commits: Commits) -> None:
        """Search the commits between two releases, over the first wheel on which they differ."""
        search, (first, last), native = self._search, commits.ends, False
        sides: dict[Binaries, Side] = {new: "new", old: "old"}
        own = binaries_of(self._attempts.pin.sources[self._package])
        for wheel in dict.fromkeys([new, old] if isinstance(own, Build) else [new, old, own]):
            ends = [Commit(first, wheel), Commit(last, wheel)]
            if self._name_commits(commits.narrow(ends[0])):
                return
            # The cell follows the wheel, whichever release's Python lies over it.
            if {search.side(end) for end in ends} == {sides.get(wheel)}:
                search.test(ends, confirming=True)
                if native := {search.side(end) for end in ends} == {sides[wheel]}:
                    break
        if self._build:
            settings = own if isinstance(own, Build) else Build()
            if self._name_commits(commits.narrow(Commit(first, settings))):
                self._set(native=native)
                return
            self._note("the two releases' commits do not differ when they are compiled here")
        if native:
            self._name_native(old, new, commits)
        elif not self._build:
            self._note(
                "the commits were not searched: the two releases' Python gave no clear result "
                "over any wheel; pass --build to compile each commit"
            )

    def _name_native(self, old: Release, new: Release, commits: Commits) -> None:
        """Report a change in native code, with the commits that may hold it."""
        candidates = commits.native_candidates
        where = f"between {self._package} {' and '.join(self._found.releases or ())}"
        self._set(
            first_changed=None,
            native=bool(candidates),
            commits=candidates,
            candidates=[commit.hash for commit in candidates],
            headline=f"The change is in native code, {where}: "
            f"{plural(len(candidates), 'candidate commit')}"
            if candidates
            else f"The change is {where}, but no commit explains it; it may be in a dependency",
        )
        self._note("over the same binaries, the Python of the two releases behaves alike")
        self._note_other_packages(old, new)
        if not self._build:
            self._note("to search the candidates, add --build, which compiles each step")

    def _note_other_packages(self, old: Release, new: Release) -> None:
        before, after = (self._attempts.listed(end).record.packages for end in (old, new))
        if others := sorted(package_changes(before, after).keys() - {self._package}):
            self._note(f"these packages also differ between the two releases: {', '.join(others)}")

    def _name_commits(self, narrowed: Narrowed | None) -> bool:
        """Report the commits that a search has left, and say whether it found any."""
        if narrowed:
            hashes = [commit.hash for commit in narrowed.candidates]
            self._conclude(hashes, narrowed.before, narrowed.after, "commit")
            self._set(commits=narrowed.candidates)
            if narrowed.undone:
                old, new = self._found.old, self._found.new
                self._note(f"{old} has this change, and {new} does not have it")
        return narrowed is not None

    def _conclude(self, candidates: list[str], before: Point, after: Point, kind: str) -> None:
        """Fill in the candidates, the steps around them and the headline."""
        search = self._search
        was, now = search.step(before), search.step(after)
        breaks = now.side == search.question.fails
        verb = "Broken" if breaks else "Fixed"
        if (was if breaks else now).signature or not search.question.plain:
            verb = "Changed"
        if search.target.examine:
            verb = "Eager's answers were changed"
        measure = self._found.measure
        if measure and was.measured is not None and now.measured is not None:
            budget = Budget(measure, self._session.project.budgets.get(measure, 0))
            breaks = (now.measured - was.measured) * budget.sign > 0
            verb = f"{measure} moved {spelt_move(measure, was.measured, now.measured)}"
        sole = candidates[0] if len(candidates) == 1 else None
        several = f"one of {plural(len(candidates), kind)}; skipped steps hide which one"
        self._set(
            first_changed=sole,
            candidates=candidates,
            change="break" if breaks else "fix",
            before=was,
            after=now,
            headline=f"{verb} by {self._package} {sole}" if sole else f"{verb} by {several}",
        )
