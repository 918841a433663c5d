"""Make small random faults in the lines that a default bump runs, and say how many it refuses.

Run benchmarks/reach.py first, with the same folder. A mutant that is not refused within its
minutes counts as a survivor, so the share is a lower bound.
"""

import argparse
import ast
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from line_recorder import FOLDERS
from mutations import Mutation, mutations
from recorded_release import FOLDER, Reach, RecordedRelease

# A line that more cells reach than this, or more flows, gets the default bump in its own order.
_MOST_CASES, _MOST_FLOWS = 1500, 6


@dataclass(frozen=True)
class Mutant:
    """A mutation of a file, with the cases that reach it in each flow.

    If a server runs it too, it may be remembered, as by a cache, and so matter `everywhere`.
    """

    file: str
    mutation: Mutation
    cases: dict[str, set[str]]
    everywhere: bool

    def __str__(self) -> str:
        return f"{self.file}:{self.mutation.line}: {self.mutation.kind}"

    def selections(self) -> list[list[str]]:
        """Give the arguments of each bump that it gets. The flow with the most cells goes first."""
        few = all(len(cases) <= _MOST_CASES for cases in self.cases.values())
        if not (few and 0 < len(self.cases) <= _MOST_FLOWS):
            return [[]]
        flows = sorted(self.cases, key=lambda flow: (-len(self.cases[flow]), flow))
        own = [["--flow", flow, "-k", " or ".join(sorted(self.cases[flow]))] for flow in flows]
        return [*own, []] if self.everywhere else own


def draw(release: RecordedRelease, reach: Reach, seed: int, count: int) -> list[Mutant]:
    """Draw lines that a passing attempt ran, and then one mutation of each.

    A table that is made on import counts if a passing attempt ran anything in its file.
    """
    by_line, used = defaultdict(list), {file for file, _ in reach.cells}
    for file in (file for folder in FOLDERS for file in release.sources(folder) if file in used):
        for mutation in mutations(ast.parse((release.repository / file).read_bytes())):
            if (file, mutation.line) in reach.cells or not mutation.in_function:
                by_line[file, mutation.line].append(mutation)
    chance, found = random.Random(seed), []
    for file, line in chance.sample(sorted(by_line), count):
        mutation, cases = chance.choice(by_line[file, line]), defaultdict(set)
        if mutation.in_function:
            for flow, case in (cell for attempt in reach.cells[file, line] for cell in attempt):
                cases[flow].add(case)
        found.append(Mutant(file, mutation, cases, (file, line) in reach.by_servers))
    return found


def judge(
    release: RecordedRelease, name: str, mutant: Mutant, minutes: float, more: list[str]
) -> tuple[bool, str]:
    """Say whether a mutant is refused, and by which cell or else after how many."""
    text = mutant.mutation.applied_to((release.repository / mutant.file).read_text("utf-8"))
    start, ran, whole = time.monotonic(), 0, True
    for selection in mutant.selections():
        if (left := minutes - (time.monotonic() - start) / 60) <= 0:
            return False, f"{ran:,} cells, which were not all"
        limits = ["--maxfail=1", f"--minutes={left:.3f}"]
        record = release.bump(name, {mutant.file: text}, *limits, *selection, *more)
        if record["exit_code"] == 1:
            causes = [cause for cause in record["causes"] if cause["status"] == "regressed"]
            cells = [f"{c['example']['case']} ({c['example']['flow']})" for c in causes]
            return True, f"in {time.monotonic() - start:.0f} s by {[*cells, record['headline']][0]}"
        ran += sum(r["pin"] != record["baseline"] and not r["reused"] for r in record["results"])
        whole &= all(cell["pin"] == record["baseline"] for cell in record["not_run"])
    return False, f"{ran:,} cells" + ", which were not all" * (not whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--only", type=int, nargs="+", metavar="N", help="judge just these")
    parser.add_argument("--minutes", type=float, default=5, help="the time for each mutant")
    parser.add_argument("--jobs", type=int, default=1, help="judge so many at once, on a core each")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    given = parser.parse_args()
    more = ["--workers=1"] * (given.jobs > 1)
    release = RecordedRelease(given.folder)
    mutants = dict(enumerate(draw(release, release.reach(), given.seed, given.count), 1))

    def report(number: int) -> bool:
        refused, how = judge(
            release, f"mutant-{given.seed}-{number}", mutants[number], given.minutes, more
        )
        print(
            f"{number} {mutants[number]}: {'refused' if refused else 'survived'} {how}", flush=True
        )
        return refused

    with ThreadPoolExecutor(given.jobs) as pool:
        refused = list(pool.map(report, given.only or mutants))
    print(f"{sum(refused)} of {len(refused)} refused ({sum(refused) / len(refused):.0%})")


if __name__ == "__main__":
    main()
