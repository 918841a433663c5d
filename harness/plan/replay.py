"""Which files can be replayed, and what a replayed flow is called."""

from dataclasses import replace

from harness.errors import InputError
from harness.plan.flows import FlowSpec
from harness.plan.selection import Selection
from harness.results.replays import replayed_flow, runtime_package


def check_replay(selection: Selection) -> None:
    if selection.options.replay and selection.options.hosts:
        raise InputError(
            "--replay does not go with --host, since a file stays on the host that made it; "
            "use --shard, or add --no-replay"
        )


def with_replayed_flows(selection: Selection, makers: list[str]) -> dict[str, FlowSpec]:
    """Add `FLOW@PIN` for each of these pins, and each flow that has a file."""
    flows = selection.flow_specs
    return flows | {
        replayed_flow(name, pin): replace(flow, name=replayed_flow(name, pin))
        for name, flow in flows.items()
        if runtime_package(name)
        for pin in makers
    }
