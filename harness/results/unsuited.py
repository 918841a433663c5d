"""The flows and cases in which nothing ran, only because a case's options rule a flow out."""

from harness.results.record import Record


def cases_without_a_flow(record: Record) -> set[str]:
    taken = {result.case for result in record.results if not result.unsuited}
    return {result.case for result in record.results} - taken


def idle_flows(record: Record) -> set[str]:
    """Name the flows that had nothing to test: each of their cases is for another flow."""
    untested = cases_without_a_flow(record)
    busy = {r.flow for r in record.results if not r.unsuited or r.case in untested}
    return {result.flow for result in record.results} - busy
