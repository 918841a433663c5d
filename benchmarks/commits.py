"""Judge each of executorch's last commits against its parent, as its author would before a push.

The commits are those that touch the package's Python outside its tests. Each record is kept in the
folder, so a run that was stopped goes on where it was. Other arguments go to `harness bump`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import tomlkit

from harness.pins.packages import TRACKED

FOLDERS = TRACKED["executorch"].layout.trees[-1].values()
PATHS = [*(f"{folder}/*.py" for folder in FOLDERS), ":!*/test/*", ":!*/tests/*", ":!*/test_*.py"]
VERDICTS = {0: "lands", 1: "refused", 3: "undecided"}


def last_commits(clone: Path, revision: str, count: int) -> list[list[str]]:
    """Give the hash and subject of each commit, the oldest first."""
    command = [
        "git",
        "log",
        "--first-parent",
        f"-{count}",
        "--format=%H %s",
        revision,
        "--",
        *PATHS,
    ]
    listing = subprocess.run(command, cwd=clone, check=True, stdout=subprocess.PIPE, text=True)
    return [line.split(" ", 1) for line in reversed(listing.stdout.splitlines())]


def judge(folder: Path, commit: str, more: list[str]) -> tuple[dict, float]:
    """Give a commit's record and its seconds from start to end, from an earlier run if any."""
    record, timing, log = (folder / f"{commit[:10]}.{kind}" for kind in ("json", "time", "log"))
    if not timing.exists():
        record.unlink(missing_ok=True)
        command = [sys.executable, "-m", "harness", "bump", f"executorch={commit}"]
        command += ["--against", f"{commit}^", "--json", str(record), *more]
        start = time.monotonic()
        with log.open("w") as output:
            subprocess.run(command, cwd=folder, stdout=output, stderr=output, check=False)
        if not record.exists():
            sys.exit(f"{commit[:10]} gave no record; see {log}")
        timing.write_text(str(time.monotonic() - start))
    return json.loads(record.read_text()), float(timing.read_text())


def reasons(record: dict) -> list[str]:
    """Say why a commit did not land."""
    causes = [
        f"{cause['signature']} in {cause['example']['case']}: {(cause['message'] or '')[:200]!r}"
        for cause in record["causes"]
        if cause["status"] == "regressed"
    ]
    return [record["headline"], *causes] if record["exit_code"] else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("clone", type=Path, help="a clone of pytorch/executorch")
    parser.add_argument("--revision", default="HEAD", help="the newest commit to consider")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--minutes", default="2", help="the time for each bump, or '' for no limit")
    parser.add_argument("--torch", default="2.15.0")
    parser.add_argument("--wheel", default="1.6.0", help="the executorch under each commit")
    parser.add_argument("--folder", type=Path, default=Path(".harness", "commits"))
    given, more = parser.parse_known_args()
    more += ["--minutes", given.minutes] if given.minutes else []
    settings = {
        "repos": {"executorch": str(given.clone.resolve())},
        "pins": {"parent": {"torch": given.torch, "executorch": given.wheel}},
    }
    folder, pins = given.folder.resolve(), f"# bump {more}\n{tomlkit.dumps(settings)}"
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.glob("*.time")) and (folder / "pins.toml").read_text() != pins:
        sys.exit(f"{folder} has results of other options; choose another --folder")
    (folder / "pins.toml").write_text(pins)

    times, reached = [], 0
    print("commit      verdict    seconds  changed  ran  subject")
    for commit, subject in last_commits(given.clone, given.revision, given.count):
        record, seconds = judge(folder, commit, more)
        code = [each for each in record["bump"]["changed_code"] if each["function"] != "<module>"]
        ran, verdict = sum(each["ran"] for each in code), VERDICTS[record["exit_code"]]
        times, reached = [*times, seconds], reached + bool(ran)
        print(f"{commit[:10]}  {verdict:9}  {seconds:7.0f}  {len(code):7}  {ran:3}  {subject[:60]}")
        print("".join(f"    {reason}\n" for reason in reasons(record)), end="", flush=True)
    if not times:
        sys.exit(f"no commit of {given.revision} touches the package's Python")
    print(
        f"{reached} of {len(times)} ({reached / len(times):.0%}) have a changed function that ran"
    )
    print(f"the median took {statistics.median(times):.0f} s")


if __name__ == "__main__":
    main()
