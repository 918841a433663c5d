"""Extras of the pin's own executorch, and built-in flows with an environment of their own."""

import shutil
import tomllib

import pytest
from ssh_server import SshServer
from standin_index import package_files, publish, repository_files, write_wheel
from support import ROOT, Repository

# A built-in flow is a file in the package, so these tests run a copy of it that has two more.
FLOWS = """
from dataclasses import replace
from harness.probe.flows.built_in.portable import FLOWS

(PORTABLE,) = FLOWS

def _lower(trial):
    import device_tools
    assert device_tools.VERSION < 3
    return PORTABLE.lower(trial)

FLOWS = [
    replace(PORTABLE, lower=_lower, name=name, packages=("executorch[my-device]",))
    for name in ("device", "device-int8")
]
"""
SUITE = """
@case
def versions():
    import helper
    with open(SEEN, "a") as seen:
        print(os.path.basename(sys.prefix), helper.VERSION, file=seen)
    return Example(Ops("add"), (1.0,))
"""
UNSUPPORTED = """
@case
def unfold():
    return Example(Ops("unfold"), (1.0,))
"""
TOP = 'suites = ["suites"]\nflows = ["portable", "device", "device-int8"]'
# What the extra of each release requires. 21.3.0 has no extra, and nothing meets that of 21.4.0.
EXTRAS = {"21.0.0": "==1.0", "21.1.0": "<3", "21.2.0": "==3.0", "21.3.0": None, "21.4.0": "==9"}


def requirements(specifier):
    extra = [f"device-tools{specifier};", 'absent; os_name == "none" and'] if specifier else []
    return ["torch", "helper", *(f'{line} extra == "my-device"' for line in extra)]


@pytest.fixture(scope="module")
def releases(index, tmp_path_factory):
    folder = tmp_path_factory.mktemp("flows")
    ours = shutil.copytree(index, folder / "index")
    publish(ours, "helper", "2.0", {"helper.py": "VERSION = 2\n"})
    for number in (1, 2, 3):
        files = {"device_tools.py": f"VERSION = {number}\n"}
        publish(ours, "device_tools", f"{number}.0", files, ["helper<2"])
    (ours / "device_tools").rename(ours / "device-tools")
    for version, specifier in EXTRAS.items():
        files = package_files("executorch", version)
        publish(ours, "executorch", version, files, requirements(specifier))
    shutil.copytree(ROOT / "harness", folder / "copy/harness")
    (folder / "copy/harness/probe/flows/built_in/device.py").write_text(FLOWS)
    return {"UV_DEFAULT_INDEX": ours.as_uri(), "PYTHONPATH": str(folder / "copy")}


@pytest.fixture
def project(project, releases):
    project.variables |= releases
    project.pins(TOP, old=("10.0.0", "21.0.0"))
    project.suite(SUITE.replace("SEEN", repr(str(project.folder.parent / "seen"))))
    return project


def needing_the_extra(project, executorch):
    project.pins(old=("10.0.0", executorch))
    project.write("pins.toml", project.read("pins.toml") + 'with = ["executorch[My_Device]"]\n')


def test_flows_share_an_environment_that_leaves_the_others_alone(project):
    done = project.harness("run", "-n", "1", code=0)
    plain, first, second = map(str.split, project.read("../seen").splitlines())
    assert (plain[1], first[1]) == ("2", "1")
    assert plain[0] != first[0] == second[0]
    pin, own = done.record["pins"]["old"], {"device-tools": "1.0", "helper": "1.0"}
    assert pin["flow_packages"] == {"device": own, "device-int8": own}
    assert "device-tools" not in pin["packages"]


@pytest.mark.slow
def test_an_environment_is_built_only_for_a_cell(project):
    project.suite(SUITE.replace("SEEN", "os.devnull").replace(",))", ',), flows=["portable"])'))
    project.harness("run", "-n", "1", code=0)
    assert not list(project.folder.parent.glob("the cache/*/*/lib/*/*/device_tools.py"))


@pytest.mark.slow
def test_a_regression_in_the_flow_is_blamed_reproduced_and_bisected(project):
    moves = ("torch=10.1.0", "executorch=21.2.0")
    done = project.harness("bump", *moves, "--flow", "device", "-n", "1", code=1)
    assert [cause["blame"] for cause in done.record["causes"]] == ["executorch"]
    source = f".harness/runs/{done.record['id']}.json"
    project.harness("repro", "versions", "--from", source, "--flow", "device", code=1)
    found = project.harness(
        "bisect", "executorch", "21.0.0", "21.2.0", "-k", "versions", "--flow", "device", code=0
    )
    assert "21.1.0" in found.out


def test_a_script_installs_what_the_extra_requires(project):
    project.suite(UNSUPPORTED)
    done = project.harness("repro", "unfold", "--flow", "device", "--script", "s.py", code=1)
    assert "wrote s.py" in done.out + done.err
    assert '"device-tools==1.0"' in project.read("s.py")
    assert "executorch[" not in project.read("s.py")


@pytest.mark.parametrize(
    ("version", "said"),
    [("21.3.0", "no extra"), pytest.param("21.4.0", "No solution", marks=pytest.mark.slow)],
)
def test_a_candidate_that_loses_the_environment_is_refused(project, version, said):
    done = project.harness("bump", f"executorch={version}", "-n", "1", code=1)
    lost = done.cell("versions", "candidate", "device")
    assert (lost["outcome"], lost["verdict"]) == ("skipped", "regressed")
    assert said in lost["message"]


@pytest.mark.slow
def test_a_release_without_the_extra_says_so(project):
    project.pins(TOP, old=("10.0.0", "21.3.0"))
    said = "executorch 21.3.0 has no extra 'my-device'"
    assert said in project.harness("repro", "versions", "--flow", "device", code=3).err
    assert said in project.harness("run", "--flow", "device", code=3).cell("versions")["message"]
    needing_the_extra(project, "21.3.0")
    assert said in project.harness("run", code=3).record["pins"]["old"]["error"]


@pytest.mark.slow
def test_the_lock_holds_a_flows_packages_and_an_older_lock_still_works(project):
    project.pins(TOP, old=("10.0.0", "21.1.0"))
    project.harness("lock", code=0)
    locked = project.read("pins.lock")
    added = tomllib.loads(locked)["pins"]["old"]["added"]
    assert added == {"executorch[my-device]": {"device-tools": "2.0", "helper": "1.0"}}
    older = locked[: locked.index("[pins.old.added")]
    for text, version in (
        (locked.replace('tools = "2.0"', 'tools = "1.0"'), "1.0"),
        (older, "2.0"),
    ):
        project.write("pins.lock", text)
        pin = project.harness("run", "--flow", "device", code=0).record["pins"]["old"]
        assert pin["flow_packages"]["device"]["device-tools"] == version


@pytest.mark.slow
def test_a_candidate_keeps_the_baselines_versions(project):
    done = project.harness("bump", "executorch=21.1.0", "--flow", "device", "-n", "1", code=0)
    assert done.record["pins"]["candidate"]["flow_packages"]["device"]["device-tools"] == "1.0"


@pytest.mark.parametrize(
    ("source", "version"),
    [
        ('{ wheel = "executorch-22.0-py3-none-any.whl" }', "3.0"),
        ('{ path = "tree", binaries = "21.0.0" }', "2.0"),
        ('{ git = "main~1", binaries = "21.0.0" }', "1.0"),  # It declares none, but its wheel does.
    ],
)
def test_an_extra_follows_the_pins_own_executorch(project, source, version):
    files = package_files("executorch", "22.0")
    write_wheel(project.folder, "executorch", "22.0", files, requirements("==3.0"))
    tree = Repository(project.folder / "tree")
    tree.commit(repository_files("executorch"))
    extra = '[project.optional-dependencies]\nmy_device = ["device-tools==2.0"]'
    tree.commit({"pyproject.toml": extra})
    needing_the_extra(project, source)
    project.write("pins.toml", 'repos.executorch = "tree"\n' + project.read("pins.toml"))
    pin = project.harness("run", code=0).record["pins"]["old"]
    assert pin["packages"]["device-tools"] == version


@pytest.mark.slow
def test_shards_and_hosts_build_the_environment_too(project, tmp_path):
    host = SshServer(tmp_path / "host", **project.variables)
    try:
        for part in (1, 2):
            where = ["--shard", f"{part}/2", host.option()]
            project.harness("bump", "executorch=21.2.0", *where)
            shutil.copy(project.folder / ".harness/out.json", project.folder / f"{part}.json")
    finally:
        host.kill()
    merged = project.harness("merge", "1.json", "2.json", code=1)
    assert merged.cell("versions", "old", "device")["outcome"] == "passed"
    assert merged.cell("versions", "candidate", "device")["exception"] == "AssertionError"
