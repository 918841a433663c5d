"""List the built-in cells that fail on a release of executorch, as the hints for packing.

Give it the record of a whole default bump whose baseline has that release.
"""

import argparse
import json
from pathlib import Path

from packaging.version import Version

from harness.plan.hints import FOLDER
from harness.probe.packs.names import PACK


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path, nargs="+", metavar="RECORD")
    failing: dict[str, set[str]] = {}
    for path in parser.parse_args().records:
        record = json.loads(path.read_bytes())
        baseline = record["baseline"]
        release = Version(record["pins"][baseline]["loaded"]["executorch"]).base_version
        failing.setdefault(release, set()).update(
            f"{result['flow']} {result['case']}\n"
            for result in record["results"]
            if result["pin"] == baseline and PACK not in result["case"]
            if result["outcome"] in ("failed", "crashed", "timeout")
        )
    for release, lines in failing.items():
        (FOLDER / f"{release}.txt").write_text("".join(sorted(lines)), "utf-8")
        print(f"{len(lines)} cells fail on {release}")


if __name__ == "__main__":
    main()
