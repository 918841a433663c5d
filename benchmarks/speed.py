"""Time the harness against its peer, side by side, on real pins. Run it on an idle machine.

A tiny `portable` cell is about 0.7 s of CPU. Most of that is torch's `run_decompositions`, which
overrides every composite operator on each call, and which only a patch to torch could avoid.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.engine.servers import Server
from harness.machine import default_workers
from harness.plan.suites import BUILTIN

HERE = Path(__file__).parent
HARNESS = Path(sys.executable).with_name("harness")
WORKERS = default_workers()
PINS = {"stable": "2.15.0", "next": "2.16.0"}
TINY_CELLS = 80


def seconds(*command, folder, env=None):
    """A run that fails has not done the work, so it gives no time."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return time.perf_counter() - start


class Bench:
    """One suite, set up for both sides, in the same environments."""

    def __init__(self, folder, suite, flows, pins):
        self.folder, self.flows, self.suite = folder, flows, suite.stem
        for side in ("suites", "peer"):
            (folder / side).mkdir(parents=True)
            shutil.copy(suite, folder / side)
        shutil.copy(HERE / "peer.py", folder / "peer" / "test_peer.py")
        lines = [f'suites = ["suites"]\nflows = {json.dumps(flows)}']
        for name in pins:
            lines.append(f'[pins.{name}]\ntorch = "{PINS[name]}"\nexecutorch = "1.6.0"')
            lines.append('with = ["pytest", "pytest-xdist"]')
        (folder / "pins.toml").write_text("\n".join(lines))

    def prepare(self, one_case):
        """Build the environments, and have both sides compile the bytecode that they need."""
        self.harness("run", "-k", one_case, "--no-cache", "--json=first.json")
        pins = json.loads((self.folder / "first.json").read_text())["pins"].values()
        torches = [Path(pin["paths"]["torch"]).expanduser() for pin in pins]
        self.pythons = [torch.parents[3] / "bin/python" for torch in torches]
        for python in self.pythons:
            self.pytest(python, "-n1", "--collect-only")

    def harness(self, *arguments):
        return seconds(HARNESS, *arguments, folder=self.folder)

    def pytest(self, python, *arguments):
        # The peer gets our variables too: one thread a worker and cached bytecode both help it.
        env = Server("", str(python), 1, "fork").environment()
        env |= {"PEER_SUITE": self.suite, "PEER_FLOWS": " ".join(self.flows)}
        return seconds(python, "-m", "pytest", *arguments, folder=self.folder / "peer", env=env)

    def peer(self):
        return sum(self.pytest(python, f"-n{WORKERS}") for python in self.pythons)

    def process_per_cell(self):
        """Time one cell on each core at once for each pin, and scale that to all the cells."""
        start = time.perf_counter()
        with ThreadPoolExecutor(WORKERS) as pool:
            for python in self.pythons:
                cells = [f"convert_{number % 20}_" for number in range(WORKERS)]
                list(pool.map(self.pytest, [python] * WORKERS, ["-k"] * WORKERS, cells))
        return (time.perf_counter() - start) * TINY_CELLS / (WORKERS * len(self.pythons))


def row(work, ours, theirs=None):
    against = f"{theirs:.1f} s | {theirs / ours:.2f}" if theirs else " | "
    print(f"| {work} | {ours:.2f} s | {against} |", flush=True)


def tiny(folder):
    bench = Bench(folder, HERE / "tiny.py", ["portable"], PINS)
    bench.prepare("tiny::linear[1]")
    # A candidate keeps the baseline's other packages, so its environment is not that of `next`.
    bump = ("bump", f"torch={PINS['next']}")
    bench.harness(*bump, "-k", "tiny::linear[1]", "--no-cache")
    peer, uncached = bench.peer(), bench.harness("run", "--no-cache")
    row("40 tiny cases on two pins, `--no-cache`", uncached, peer)
    row("the same, against a process per cell (estimated)", uncached, bench.process_per_cell())
    bench.harness("run", "--pin=stable")
    row("a bump with the baseline cached", bench.harness(*bump), peer)
    row("the run, with nothing changed", min(bench.harness("run") for _ in range(3)), peer)
    row("`harness --help`", min(bench.harness("--help") for _ in range(3)))
    row("`harness list`, cached", min(bench.harness("list") for _ in range(3)))


def models(folder):
    bench = Bench(folder, BUILTIN / "models.py", ["aten", "portable", "xnnpack"], ["stable"])
    bench.prepare("resnet")
    row("real models in three flows", bench.harness("run", "--no-cache"), bench.peer())


if __name__ == "__main__":
    parts = {"tiny": tiny, "models": models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(f"{WORKERS} workers, load {os.getloadavg()[0]:.1f}\n")
    print("| Work | Harness | Peer | Ratio |\n|---|---|---|---|")
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
