"""What a bump's record says of the change: what went untested, and whether that is too much."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.probe.imports import IMPORTS
from harness.probe.measures import UNREACHED
from harness.results.record import Bump, ChangedCode, FileUse, Record, Result, Verdict
from harness.results.wording import counted, plural

PYTHON, TEST, DATA, NATIVE = "Python", "test", "data or schema", "native code"
BUILD, OTHER_BUILD = "build or other file", "Buck, Bazel or type stub"
"""The kinds of changed file. `DATA` is installed, and no wheel's build reads `OTHER_BUILD`."""

ADDED_SUITE = "nearest-"
"""With a package's name, this names the suite of the repository's tests that a bump adds."""
_NAMED = 3


def is_added_test(result: Result) -> bool:
    return result.flow == "pytest" and result.suite.startswith(ADDED_SUITE)


def evidence(record: Record) -> list[Result]:
    """List the candidate's results that test what they ran. One that passes on no pin does not."""
    return [
        result
        for before, result in record.pairs()
        if result.pin != record.baseline and result.flow != IMPORTS
        if result.succeeded
        or result.passes
        or (before and before.succeeded and result.verdict is Verdict.REGRESSED)
    ]


def name_of(code: ChangedCode) -> str:
    return f"{code.function} in {code.file}"


def doubts(record: Record) -> list[str]:
    """Say if none of a change ran, or less than the budget asks for, and what would reach more."""
    if not (bump := record.bump):
        return []
    # Any other error of a new test may only mean that it needs an SDK.
    new = [r for r in record.results if is_added_test(r) and r.verdict is Verdict.NEW and r.failing]
    if wrong := [result.id.name for result in new if result.exception == "AssertionError"]:
        return [f"{plural(len(wrong), 'new test')} failed an assertion, such as {wrong[0]}"]
    code, unreached = bump.changed_code, [each for each in bump.changed_code if not each.ran]
    names = ", ".join(map(name_of, unreached[:_NAMED]))
    names += f" and {len(unreached) - _NAMED:,} more" if unreached[_NAMED:] else ""
    # Compiled code cannot be watched, so a change to it may have run.
    compiled = any(file.kind == NATIVE and file.used for file in bump.changed_files)
    limit = record.settings.budgets.get(UNREACHED, len(code))
    most = float(limit[:-1]) * len(code) / 100 if isinstance(limit, str) else limit
    if code and unreached == code and not compiled:
        return [f"none of the changed code ran: {names}", *_remedies(bump)]
    if len(unreached) > most:
        count = plural(len(unreached), "changed function")
        budget = f"{limit:g}" if isinstance(limit, float) else limit
        return [f"{count} did not run, over the budget of {budget}: {names}", *_remedies(bump)]
    files = [file for file in bump.changed_files if file.kind != OTHER_BUILD]
    files = [file for file in files if file.kind != TEST] or files
    if code or any(file.used for file in files):
        return []
    if data := [file.file for file in files if file.kind == DATA]:
        return [f"no cell read the changed file {data[0]}", *_remedies(bump)]
    if bump.same_code and files and files[0].kind == TEST:
        return ["only tests changed, and none of them passed", *_remedies(bump)]
    return ["the candidate runs the same code as the baseline"] if bump.same_code else []


def _remedies(bump: Bump) -> list[str]:
    found = []
    if bump.reaching_flows:
        flows = " ".join(f"--flow {flow}" for flow in bump.reaching_flows)
        found.append(f"to reach it, run cells that use it with {flows}")
    if bump.reaching_tests:
        found.append(
            "given the time, a bump with no -k, --suite or --flow runs the nearest tests: "
            + ", ".join(bump.reaching_tests)
        )
    if bump.added_tests and not bump.reaching_tests:
        found.append(
            f"the nearest tests do not reach it, or pass on no pin: {', '.join(bump.added_tests)}"
        )
    elif not found and bump.changed_code:
        found.append("no flow is meant for it, and no test that can run here imports it")
    return found


def caveats(bump: Bump) -> list[str]:
    """Count the changed functions, lines and files by whether they ran."""
    found, ran = [], sum(code.ran for code in bump.changed_code)
    if ran:
        partly = sum(bool(code.unreached_lines) for code in bump.changed_code)
        shares = {
            "ran": ran - partly,
            "ran without some changed lines": partly,
            "did not run": len(bump.changed_code) - ran,
        }
        found.append(f"of {plural(len(bump.changed_code), 'changed function')}: {counted(shares)}")
    if ran and bump.reaching_tests:
        found.append(f"the nearest tests did not run: {', '.join(bump.reaching_tests)}")
    others = sum(not file.used and file.kind != NATIVE for file in bump.changed_files)
    for count, what in ((bump.native_untested, "native file"), (others, "other file")):
        found += [f"{plural(count, what)} changed but went untested"] if count else []
    return found


def with_files(bump: Bump, files: list[FileUse]) -> Bump:
    """Give a bump's findings with these changed files, and with the count that follows."""
    untested = sum(file.kind == NATIVE and not file.used for file in files)
    return replace(bump, changed_files=files, native_untested=untested)


def joined(whole: Bump, shards: Sequence[Bump]) -> Bump:
    """Give a bump's findings with what any of its shards ran of the change."""
    versions: dict[tuple[str, str, str, int], list[ChangedCode]] = {}
    for shard in shards:  # Two functions can have one name, so each also goes by its place.
        for place, code in enumerate(shard.changed_code):
            versions.setdefault((code.package, code.file, code.function, place), []).append(code)
    functions = []
    for each in versions.values():
        first, *others = [code for code in each if code.ran] or each
        lines = [s for s in first.unreached_lines if all(s in o.unreached_lines for o in others)]
        functions.append(replace(first, unreached_lines=lines))
    listed = [file for shard in shards for file in shard.changed_files]
    used = {replace(file, used=False) for file in listed if file.used}
    files = [
        replace(f, used=f in used) for f in dict.fromkeys(replace(f, used=False) for f in listed)
    ]
    added = list(dict.fromkeys(test for shard in shards for test in shard.added_tests))
    return replace(
        with_files(whole, files) if files else whole,
        changed_code=functions,
        cosmetic=all(shard.cosmetic for shard in shards),
        syntax_errors=sorted({error for shard in shards for error in shard.syntax_errors}),
        added_tests=added,
    )
