"""List the built-in cells that fail on a release of executorch, as the hints for packing.

Give it the record of a whole default bump whose baseline has that release.
"""

import argparse
from collections import defaultdict
from pathlib import Path

from packaging.version import Version

from harness.history.store import load_whole
from harness.plan import shares
from harness.plan.flows import DEFAULT_FLOWS
from harness.plan.hints import FOLDER, REPEAT
from harness.probe.packs.names import PACK
from harness.results.causes import cause_by_cell
from harness.results.names import CaseId
from harness.results.record import Record

_KEPT_OF_A_CAUSE = 2


def repeats(record: Record) -> set[tuple[str, str]]:
    """Give the flows and cases of generated cells that fail, but for the plainest of each cause.

    Each operator keeps a cell, since a change may turn its error into a wrong answer. A bump has
    its causes on the candidate, so only those count that the baseline has too.
    """
    alike = defaultdict(list)
    for cell, cause in cause_by_cell(record).items():
        generated = CaseId.parse(cell.case).suite in shares.SUITES
        if generated and cell.flow in DEFAULT_FLOWS and not cause.regressed:
            alike[cell.flow, cause.example].append(cell.case)
    found = set()
    for (flow, _), cases in alike.items():
        cases.sort(key=lambda case: (len(case), case))
        plainest = {case.partition("[")[0]: case for case in reversed(cases)}
        found |= {(flow, c) for c in cases[_KEPT_OF_A_CAUSE:] if c not in plainest.values()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, nargs="+", metavar="RECORD")
    for path in parser.parse_args().records:
        record = load_whole(path)
        release = Version(record.pins[record.baseline].loaded["executorch"]).base_version
        file = FOLDER / f"{release}.txt"
        own = [r for r in record.results if r.pin == record.baseline and PACK not in r.case]
        # A hint may be why its cell did not run, so those of other cells stay.
        ran = {(r.flow, r.case) for r in own}
        lines = file.read_text("utf-8").splitlines() if file.exists() else []
        lines = [line for line in lines if tuple(line.split(" ")[:2]) not in ran]
        failing, marked = [(r.flow, r.case) for r in own if r.failing], repeats(record)
        lines += [" ".join([*cell, REPEAT] if cell in marked else cell) for cell in failing]
        file.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")
        print(f"{len(lines)} cells fail on {release}")


if __name__ == "__main__":
    main()
