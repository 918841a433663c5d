"""The suites and flows that a command has chosen."""

import contextlib

from harness import files
from harness.errors import InputError
from harness.pins.model import Project
from harness.plan.flows import FlowSpec, choose_flows
from harness.plan.options import Options
from harness.plan.repo_tests import PYTEST
from harness.plan.suites import Suite, builtin_names, choose_suites, content_key, own_files
from harness.probe.authoring.shipped import SHIPPED


class Selection:
    """Checks the options against the project at once, before anything slow begins."""

    def __init__(self, project: Project, options: Options) -> None:
        self.project, self.options = project, options
        self.suites, self.flow_specs = _choose(project, options)
        self.flows = tuple(self.flow_specs)
        # Fixed now, so that a copy which is narrowed to one suite keeps the same environments.
        needs = [suite.packages for suite in self.suites]
        needs += [flow.packages for flow in self.flow_specs.values()]
        self.packages = sorted({package for packages in needs for package in packages})
        self.suite_keys = self.hash_suites()

    @property
    def other_suites(self) -> list[str]:
        """Name the suites that exist, but that this command leaves out."""
        existing = {*builtin_names(), *self.project.tests}
        with contextlib.suppress(InputError):  # With --suite, the file's own may be out of order.
            existing.update(suite.name for suite in choose_suites(self.project))
        return sorted(existing - {suite.name for suite in self.suites})

    def hash_suites(self) -> dict[Suite, str | None]:
        """Hash each suite's whole folder and declared data. One that is too large gets None."""
        own, suites = own_files(self.project), [suite for suite in self.suites if suite.inputs]
        keys = {paths: content_key(paths, own) for paths in {suite.inputs for suite in suites}}
        return {s: keys[s.inputs] and files.key(keys[s.inputs], s.path, s.root) for s in suites}


def _choose(project: Project, options: Options) -> tuple[list[Suite], dict[str, FlowSpec]]:
    """Keep the suites that have a cell in some chosen flow, and the flows that some suite has."""
    named = tuple(name for name in options.flows if name != PYTEST.name)
    flows = choose_flows(project, named) | choose_flows(project, (SHIPPED,)) | {PYTEST.name: PYTEST}
    flows = {name: flow for name, flow in flows.items() if name in (options.flows or flows)}
    suites = [
        s for s in choose_suites(project, options.suites) if flows.keys() & s.flows_among(flows)
    ]
    if not suites:
        raise InputError(
            f"--flow {options.flows[0]} leaves nothing to run: the tests of a [tests.NAME] table "
            f"have the flow {PYTEST.name}, and no other suite does"
        )
    used = {name for suite in suites for name in suite.flows_among(flows)}
    return suites, {name: flow for name, flow in flows.items() if name in used}
