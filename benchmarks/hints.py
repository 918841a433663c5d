"""List the built-in cells that fail on a release of executorch, as the hints for packing.

Give it the record of a whole default bump whose baseline has that release.
"""

import argparse
from pathlib import Path

from packaging.version import Version

from harness.history.store import load_whole
from harness.plan.hints import FOLDER
from harness.probe.packs.names import PACK


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, nargs="+", metavar="RECORD")
    for path in parser.parse_args().records:
        record = load_whole(path)
        release = Version(record.pins[record.baseline].loaded["executorch"]).base_version
        file = FOLDER / f"{release}.txt"
        own = [r for r in record.results if r.pin == record.baseline and PACK not in r.case]
        # A hint may be why its cell did not run, so those of other cells stay.
        lines = set(file.read_text("utf-8").splitlines(keepends=True) if file.exists() else ())
        lines -= {f"{r.flow} {r.case}\n" for r in own}
        lines |= {f"{r.flow} {r.case}\n" for r in own if r.failing}
        file.write_text("".join(sorted(lines)), "utf-8")
        print(f"{len(lines)} cells fail on {release}")


if __name__ == "__main__":
    main()
