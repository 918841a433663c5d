"""The suites and flows that a command has chosen."""

import contextlib
from dataclasses import dataclass, field, replace
from typing import Self

from harness import files
from harness.errors import InputError
from harness.pins.model import Project
from harness.plan import shares
from harness.plan.flows import choose_flows, own_packages
from harness.plan.options import Options
from harness.plan.repo_tests import PYTEST
from harness.plan.sample import SweepPart
from harness.plan.suites import (
    WIDE,
    Suite,
    builtin_names,
    choose_suites,
    code_of,
    find_suites,
    is_optional,
)
from harness.probe.authoring.shipped import CASE_FLOWS
from harness.probe.flows.flow import Flow
from harness.probe.flows.registry import built_in_flows
from harness.probe.imports import IMPORTS
from harness.results.replays import lowering_flow


@dataclass(frozen=True)
class Selection:
    """A project and a command's options, with the suites and flows that they select.

    `packages` are what those need in each pin. A copy with other suites keeps them, and so its
    environments. `added_flows` are those of `flow_specs` that nobody chose, but a bump added.
    """

    project: Project
    options: Options
    suites: list[Suite]
    flow_specs: dict[str, Flow]
    packages: list[str]
    added_flows: dict[str, SweepPart] = field(default_factory=dict, kw_only=True)

    @property
    def flows(self) -> tuple[str, ...]:
        return tuple(self.flow_specs)

    def flow(self, name: str) -> Flow:
        """Look up a cell's flow. A replayed one, such as `xnnpack@stable`, is that of its file."""
        name = lowering_flow(name)
        # A bump may add a built-in flow, or tests, to those that were chosen.
        return self.flow_specs.get(name) or {**built_in_flows(), PYTEST.name: PYTEST}[name]

    @property
    def samples(self) -> bool:
        """Whether a bump chooses its flows itself, as it does with the sweep in `[bump] suites`."""
        project = self.project
        entries = [entry for entry in project.bump_suites if entry.startswith("builtin:")]
        if project.flows or self.options.flows or not entries:
            return False
        return any(suite.is_sweep for suite in find_suites(entries, project.folder))

    def with_samples(self) -> Self:
        """Add a sample in each flow that has a share or names its operators, if a bump may."""
        found = self
        for name, flow in built_in_flows().items() if self.samples else ():
            if flow.operators or name in shares.ADDED:
                part = self.added_flows.get(name, SweepPart())
                found = found.adding(name, replace(part, sample=True))
        return found

    def adding(self, flow: str, part: SweepPart) -> Self:
        """Add a built-in flow, which is to run this part of the cases."""
        if flow in self.flow_specs and flow not in self.added_flows:
            return self  # It was chosen, and so runs everything.
        specs = self.flow_specs | {flow: built_in_flows()[flow]}
        return replace(self, flow_specs=specs, added_flows=self.added_flows | {flow: part})

    def code_keys(self) -> dict[str, str]:
        """Hash the code and declared data of each suite, and of each flow of the user's."""
        own = self.flow_specs.values()
        keys = {f"suite {suite.name}": code_of(suite) for suite in self.suites}
        keys |= {
            f"flow {f.name}": code_of(Suite(f.file, f.file.parent, data=f.data))
            for f in own
            if f.file
        }
        return {what: files.key(code) for what, code in keys.items()}

    @property
    def other_suites(self) -> list[str]:
        """Name the suites that exist, but that this command leaves out."""
        existing = {*builtin_names(), *self.project.tests}
        with contextlib.suppress(InputError):  # With --suite, the file's own may be out of order.
            existing.update(suite.name for suite in choose_suites(self.project))
        return sorted(existing - {suite.name for suite in self.suites})


def select(project: Project, options: Options) -> Selection:
    """Select the suites that have a cell in a chosen flow, and the flows that those suites use."""
    if options.replay and options.hosts:
        raise InputError(
            "--replay cannot be used with --host, since a file stays on the host that made it; "
            "use --shard, or add --no-replay"
        )
    if options.replay and options.minutes:
        raise InputError(
            "a replay needs every file of the baseline, which --minutes does not make; "
            "leave it out, or add --no-replay"
        )
    named = tuple(name for name in options.flows if name != PYTEST.name)
    chosen = choose_flows(project, named)
    flows = chosen | choose_flows(project, (*CASE_FLOWS, IMPORTS))
    flows[PYTEST.name] = PYTEST
    flows = {name: flow for name, flow in flows.items() if name in (options.flows or flows)}
    suites = [
        s for s in choose_suites(project, options.suites) if flows.keys() & s.flows_among(flows)
    ]
    # A project whose flows do without executorch's runtime may have pins on which it is broken.
    runs_executorch = any(flow.runtime == "executorch" for flow in chosen.values())
    if WIDE in project.bump_suites and not (runs_executorch or options.flows or options.suites):
        suites = [suite for suite in suites if not is_optional(suite.path, project.suites)]
    if not suites:
        raise InputError(
            f"--flow {options.flows[0]} leaves nothing to run: the tests of a [tests.NAME] table "
            f"have the flow {PYTEST.name}, builtin:imports has {IMPORTS}, and no other suite does"
        )
    used = {name for suite in suites for name in suite.flows_among(flows)}
    flows = {name: flow for name, flow in flows.items() if name in used}
    needs = [suite.packages for suite in suites]
    needs += [flow.packages for flow in flows.values() if not own_packages(flow)]
    return Selection(project, options, suites, flows, sorted(set[str]().union(*needs)))
