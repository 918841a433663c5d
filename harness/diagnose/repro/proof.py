"""Write scripts, best first, until one ends as the cell did."""

import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from harness import files
from harness.diagnose.repro import metadata
from harness.diagnose.repro.script import (
    ModelCode,
    Unscriptable,
    WatchedAttempt,
    from_source,
    write_script,
)
from harness.diagnose.repro.shrink import from_graph
from harness.diagnose.repro.target import Target
from harness.engine.ending import to_result
from harness.engine.execute import run_job
from harness.engine.jobs import Job
from harness.engine.session import Session
from harness.engine.supervise import Foreground
from harness.pins.model import PACKAGES
from harness.plan.cells import Cell
from harness.plan.flows import own_packages
from harness.probe.protocol import RunScript
from harness.probe.stages import BUILDING
from harness.results.record import Outcome, Result

# A source longer than this is mostly its suite's machinery, and the graph may read better.
_SHORT_LINES = 50
# Unlike a cell, a script imports everything and pays for each first use.
_IMPORT_SECONDS = 120
_NO_GRAPH = (*BUILDING, "export")


@dataclass(frozen=True)
class ScriptWriter:
    """The writer of one cell's script. It runs each candidate before it accepts one."""

    session: Session
    target: Target
    cell: Cell
    job: Job
    attempt: WatchedAttempt

    def write(self, path: Path, budget: float | None) -> list[str]:
        """Write to `path` the first script that ends as the cell did, and give a report's lines."""
        say, wanted = self.session.progress.say, self.attempt.result
        succeeds = "lowers too" if wanted.outcome is Outcome.LOWERED else "passes too"
        pin = self.cell.pin.record
        loaded = [package for package in PACKAGES if package in pin.loaded]
        versions = " and ".join(f"{p} {metadata.public_name(pin, p)}" for p in loaded)
        for model in self._models(budget):
            header = metadata.with_overlays(self._metadata(model), pin)
            text, stages = write_script(header.public_text(), versions, model)
            say("running the script")
            proof = self._prove(text, stages)
            if proof.signature != wanted.signature:
                said = str(proof.message).partition("\n")[0]
                how = f"{proof.signature}: {said}" if proof.signature else "it passes"
                say(f"that script does not end as the cell did ({how}), so it is discarded")
                continue
            files.write(path, text)
            ends = f"fails in the same way ({proof.signature})" if proof.signature else succeeds
            lines = [f"wrote {path}; run on its own, it {ends}"]
            caveat = header.caveat
            # What it was proved under. Before 1.0 executorch finds flatc only on the PATH.
            server = self.job.server
            seeded = f"  PYTHONHASHSEED={server.hash_seed}"
            if caveat is None:
                return [*lines, f"{seeded} {shlex.join(['uv', 'run', '--script', str(path)])}"]
            search = f'PATH={shlex.quote(str(Path(server.python).parent))}:"$PATH"'
            lines.append(f"{seeded} {search} {shlex.join([server.python, str(path)])}")
            return [*lines, f"note: `uv run --script` may not show it: {caveat}"]
        return [
            f"no script ended as the cell did, so {path} was not written; --pdb debugs the cell"
        ]

    def _models(self, budget: float | None) -> Iterator[ModelCode]:
        """Give the ways to make the script's model, best first: from source, or from the graph."""
        result, say = self.attempt.result, self.session.progress.say
        if budget is not None and result.succeeded:
            how = "passes" if result.outcome is Outcome.PASSED else "lowers"
            say(f"nothing to shrink: the cell {how}")
            budget = None
        source = None
        try:
            source = from_source(self.attempt)
        except Unscriptable as reason:
            say(f"cannot quote the source: {reason}")
        if source and budget is None and source.code.count("\n") < _SHORT_LINES:
            yield source
            source = None
        found = [source] if source else []
        try:
            if result.stage in _NO_GRAPH:
                raise Unscriptable(f"a cell that stops at {result.stage} has no graph")
            found.insert(0, from_graph(self.session, self.job, self.attempt, budget))
        except Unscriptable as reason:
            say(f"cannot {'use the graph' if budget is None else 'shrink'}: {reason}")
        yield from found if budget is not None else sorted(found, key=lambda o: len(o.code))

    def _metadata(self, model: ModelCode) -> metadata.Metadata:
        session, pin, frozen = self.session, self.target.pin, self.target.frozen
        flow, pin_record = session.flow(self.cell.id.flow), self.cell.pin.record
        extras = [*pin.requirements, *flow.packages]
        if model.attempt is self.attempt or "import torchvision" in model.imports:
            extras += self.cell.suite.packages
        if pin.interpreter:
            return metadata.for_interpreter(pin_record, extras)
        settled = session.builder.settle(pin, session.packages, frozen)
        if own := own_packages(flow):
            settled = session.builder.adding(
                settled, own, pin_record.flow_packages[flow.name], pin.name
            )
        # An extra of torch or executorch has become what it requires.
        unused = {*session.packages} - {*extras}
        extras = [line for line in settled.wanted.requirements if line not in unused]
        return metadata.for_pin(settled.wanted, settled.resolution, extras)

    def _prove(self, text: str, stages: dict[int, str]) -> Result:
        with tempfile.TemporaryDirectory(dir=self.session.scratch) as folder:
            path = Path(folder, "repro.py")
            path.write_text(text, "utf-8")
            request = RunScript(str(path), stages)
            timeout = self.job.timeout + _IMPORT_SECONDS
            # On its own a script has no memory limit, so one that only passes ours shows nothing.
            job = replace(self.job, steps=(), request=request, timeout=timeout, memory=None)
            return to_result(job, run_job(self.session, job, Foreground(path.parent)))
