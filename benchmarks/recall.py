"""Undo fixes of executorch's, and say which of them a default bump notices.

The list is JSON: for each fix its `name`, `commit` and `files`, and under `with` any other fixes
that must be undone too. A fix counts as noticed only if a bump that undoes it alone is refused, so
the baseline lacks those other fixes as well.

A whole bump for each fix takes hours, so bumps of a part of the suite go first. The parts are the
cells that the fix's `try` selects, as `-k` does, in its `flow`; and then those that regress with
all the fixes undone at once. A pack can hide a fault, so a part has enough cases to be packed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import tomlkit

FLOWS = ["aten", "portable", "xnnpack", "xnnpack-int8"]
CELLS_PER_CAUSE = 3
PACKED_WITH = ["sweep::add", "sweep::conv2d", "sweep::linear", "sweep::relu", "sweep::softmax"]


class Undoing:
    """A repository that borrows the clone's objects, and gains a commit for each undoing."""

    def __init__(self, clone, revision, fixes, folder):
        self._fixes, self.folder = fixes, folder
        objects = Path(clone, self._git("rev-parse", "--git-path", "objects", at=clone)).resolve()
        self.base = self._git("rev-parse", f"{revision}^{{commit}}", at=clone)
        folder.mkdir(parents=True, exist_ok=True)
        self._git("init", "--quiet", "--bare")
        (folder / "objects/info/alternates").write_text(f"{objects}\n")

    def commit(self, names):
        """Give a commit in which these fixes, and those that they need, are undone."""
        names = {*names, *(n for f in self._fixes if f["name"] in names for n in f.get("with", []))}
        self._git("read-tree", self.base)
        for fix in (fix for fix in self._fixes if fix["name"] in names):
            ends = fix["commit"], f"{fix['commit']}^"
            patch = self._git("diff", "-U1", *ends, "--", *fix["files"])
            self._git("apply", "--cached", "-", given=f"{patch}\n")
        tree = self._git("write-tree", "--missing-ok")
        return self._git("commit-tree", tree, "-p", self.base, "-m", "Undo fixes")

    def together(self, names):
        """Give commits that between them undo all these fixes, as few as their patches allow."""
        groups = []
        for name in names:
            group = next((group for group in groups if self._applies([*group, name])), None)
            group.append(name) if group else groups.append([name])
        return [self.commit(group) for group in groups]

    def _applies(self, names):
        try:
            return bool(self.commit(names))
        except subprocess.CalledProcessError:
            return False

    def _git(self, *arguments, at=None, given=None):
        # A fixed author and date give the same commit, and so cached results, on the next run.
        author = {"NAME": "recall", "EMAIL": "recall@invalid", "DATE": "2020-01-01T00:00:00Z"}
        env = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in author.items()}
        command = ["git", "-C", at or self.folder, *arguments]
        done = subprocess.run(
            command, input=given, env=os.environ | env, capture_output=True, text=True, check=True
        )
        return done.stdout.removesuffix("\n")


class Bumps:
    def __init__(self, options, undoing):
        self._folder = undoing.folder.parent
        given = {"--workers": options.workers, "--retries": options.retries}
        self._options = [f"{flag}={value}" for flag, value in given.items() if value is not None]
        self._repos = {"executorch": str(undoing.folder)}
        self._torch, self._binaries = options.torch, options.executorch

    def regressed(self, baseline, commit, flows, select="", *more):
        """Give the cells that refuse a bump from the one commit to the other."""
        pin = {"torch": self._torch, "executorch": {"git": baseline, "binaries": self._binaries}}
        pins = {"repos": self._repos, "pins": {"fixed": pin}}
        (self._folder / "pins.toml").write_text(tomlkit.dumps(pins))
        record = self._folder / f"{commit[:10]}.json"
        record.unlink(missing_ok=True)
        command = [sys.executable, "-m", "harness", "bump", f"executorch=git:{commit}", *more]
        command += [f"--json={record}", *(f"--flow={flow}" for flow in flows)]
        command += ["-k", " or ".join([select, *PACKED_WITH])] if select else []
        command += self._options
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if done.returncode not in (0, 1) or not record.exists():
            print(f"no verdict for {commit[:10]}:\n{done.stdout}{done.stderr}", file=sys.stderr)
            return []
        return [r for r in json.loads(record.read_text())["results"] if r["verdict"] == "regressed"]


def cause_of(result):
    return result.get("regression") or result["signature"], result.get("culprit")


def a_few_of_each_cause(results):
    causes = {}
    for result in results:
        causes.setdefault((result["flow"], cause_of(result)), []).append(result)
    return [result for found in causes.values() for result in found[:CELLS_PER_CAUSE]]


def search(fixes, undoing, bumps, steps):
    """Yield each fix that is noticed, with the cells that refused it."""
    left = {fix["name"]: fix for fix in fixes}

    def attempt(name, flows, select=""):
        others = left[name].get("with")
        baseline = undoing.commit(others) if others else undoing.base
        if cells := bumps.regressed(baseline, undoing.commit([name]), flows, select, "--maxfail=1"):
            del left[name]
            yield name, cells

    def flows_of(fix):
        return [fix["flow"]] if "flow" in fix else FLOWS

    for fix in [fix for fix in fixes if "try" in fix and steps >= 1]:
        yield from attempt(fix["name"], flows_of(fix), fix["try"])
    if left and steps >= 2:
        flows = [flow for flow in FLOWS if any(flow in flows_of(fix) for fix in left.values())]
        screened = [
            cell
            for commit in undoing.together(left)
            for cell in a_few_of_each_cause(
                bumps.regressed(undoing.base, commit, flows, "", "--maxfail=0")
            )
        ]
        for name, fix in list(left.items()):
            if cases := {cell["case"] for cell in screened if cell["flow"] in flows_of(fix)}:
                yield from attempt(name, flows_of(fix), " or ".join(sorted(cases)))
    for name in list(left) if steps >= 3 else []:
        yield from attempt(name, FLOWS)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clone", type=Path, help="a clone of executorch")
    parser.add_argument("fixes", type=Path, help="the list of fixes, newest first")
    parser.add_argument("--torch", default="2.13.0")
    parser.add_argument("--executorch", default="1.4.1", help="the release that has the fixes")
    parser.add_argument("--only", action="append", metavar="NAME", help="measure just these fixes")
    parser.add_argument(
        "--steps",
        type=int,
        choices=[1, 2, 3],
        default=3,
        help="stop after the `try` cells (1) or the joint bump (2), which gives a lower bound",
    )
    parser.add_argument("--folder", type=Path, help="keep the pins file and the records here")
    parser.add_argument("-n", "--workers", help="passed on to each bump")
    parser.add_argument("--retries", help="passed on to each bump")
    options = parser.parse_args()
    listed = json.loads(options.fixes.read_text())
    fixes = [fix for fix in listed if not options.only or fix["name"] in options.only]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)).resolve()
        undoing = Undoing(options.clone, f"v{options.executorch}", listed, folder / "undone.git")
        noticed = set()
        for name, cells in search(fixes, undoing, Bumps(options, undoing), options.steps):
            noticed.add(name)
            first = cells[0]
            print(f"noticed {name}: {first['case']} ({first['flow']}), {cause_of(first)[0]}")
    for fix in fixes:
        if fix["name"] not in noticed:
            print(f"{'missed' if options.steps == 3 else 'not yet noticed'} {fix['name']}")
    print(f"{len(noticed)} of {len(fixes)} noticed")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(map(str, error.cmd))} failed:\n{error.stderr}")
