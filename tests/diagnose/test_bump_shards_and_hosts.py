"""A bump gives the same verdict and blame on shards and on hosts."""

import shutil

from msgspec.structs import replace
from report_records import bumped
from ssh_server import SshServer
from standin_index import package_files, publish
from support import result

from harness.diagnose.merge import merge
from harness.results.record import Bump, PinRecord, Shard

BUMP = ("bump", "torch=10.2.0", "executorch=20.0.1", "-n1", "--retries=0")


def verdict(done):
    record, bump = done.record, done.record["bump"]
    cells = [(r["pin"], r["case"], r["signature"], r["verdict"]) for r in record["results"]]
    causes = {cause["signature"]: cause["blame"] for cause in record["causes"]}
    return causes, record["headline"], cells, bump["blame"], bump["lands_first"], bump["moves"]


def test_shards_and_a_host_give_the_verdict_and_blame_of_a_plain_bump(project, index, tmp_path):
    index = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = index.as_uri()
    publish(index, "executorch", "20.0.1", package_files("executorch", "20.0.1", EMITS_MUL=False))
    plain = verdict(project.harness(*BUMP, code=1))
    assert sorted(plain[0].values()) == ["executorch", "torch"]

    for number in (1, 2):
        assert len(project.harness(*BUMP, f"--shard={number}/2").record["results"]) < 6
    shards = project.folder.glob(".harness/shards/*.json")
    assert verdict(project.harness("merge", *shards, code=1)) == plain

    host = SshServer(tmp_path / "host", **project.variables)
    try:
        done = project.harness(*BUMP, host.option(), code=1)
    finally:
        host.kill()
    assert verdict(done) == plain
    ran = [*done.record["results"], *done.record["bump"]["crossed_results"]]
    assert {attempt["worker"] for r in ran for attempt in r["attempts"]} == {f"{host.name}/gw0"}


def merged(*findings):
    """Merge shards with one passing case each, and these fields of `Bump`."""
    whole = bumped(*[(result(), result())] * len(findings))
    planned = {name: [(case, "portable") for case in pin.cases] for name, pin in whole.pins.items()}
    parts = [
        replace(
            whole,
            results=whole.results[2 * n : 2 * n + 2],
            bump=Bump(candidate="b", moves={}, **fields),
            shard=Shard(number=n + 1, count=len(findings), pins=["a", "b"], planned=planned),
        )
        for n, fields in enumerate(findings)
    ]
    return merge([(f"{n}.json", part) for n, part in enumerate(parts)])


def test_what_any_shard_found_out_about_the_move_is_in_the_merged_bump():
    assert merged({}, {}).exit_code == 0
    found = {"native_untested": 3, "same_code": True, "headers": ["a.h"], "headers_gone": ["a.h"]}
    made = merged({}, found)
    assert {name: getattr(made.bump, name) for name in found} == found
    assert made.exit_code == 3


def test_no_side_lands_first_unless_every_shard_with_a_regression_tried_it():
    tried = {"crossed": {"only-torch": PinRecord()}, "lands_first": ["torch"]}
    assert merged(tried, {}).bump.lands_first == ["torch"]
    assert merged(tried, {"blame": {"run: Error": "unknown"}}).bump.lands_first == []
