"""`run --host` over real sshd servers on loopback, on the stand-in packages."""

import json
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from execnet import XSpec
from execnet.gateway_io import ssh_args
from ssh_server import SshServer
from standin_index import package_files, write_wheel
from support import BASIC, Repository, wait_until
from test_shards import cells

from harness.engine.hosts.connections import _difference
from harness.engine.hosts.upload import _private, choose_upload
from harness.envs.copies import Copy
from harness.errors import InputError
from harness.pins.file import load_project
from harness.plan.hosts import Host, parse_hosts
from harness.plan.options import Options
from harness.plan.selection import select
from harness.results.record import OverlayRecord, PinRecord

# On a host, each case says that it has begun, and waits to be let go.
WAITING = """
from pathlib import Path

@case(n=list(range(6)))
def waits(n):
    host = Path(os.environ["TEST_HOST"])
    (host / "begun").touch()
    while not (host / "go").exists():
        time.sleep(0.05)
    return Example(Ops("add"), (1.0,))
"""


@pytest.fixture
def hosts(project, tmp_path):
    servers = []
    try:
        for name in "ab":
            servers.append(SshServer(tmp_path / name, **project.variables))
        yield servers
    finally:
        for server in servers:
            server.kill()


def workers(record):
    return {a["worker"] for result in record["results"] for a in result["attempts"]}


def start_waiting(project, hosts, *options):
    project.suite(WAITING)
    run = project.start("run", "--json=out.json", *options, *(host.option() for host in hosts))
    wait_until(lambda: run.poll() or all((h.folder / "begun").exists() for h in hosts), 240)
    assert run.poll() is None, run.communicate()
    return run


def finish(project, run, code):
    out, err = run.communicate(timeout=240)
    assert run.returncode == code and "Traceback" not in err, out + err
    return json.loads(project.read("out.json"))


def test_a_run_over_two_hosts_equals_the_local_run(project, hosts):
    guarding = package_files("torch", "10.2.0", GUARDS_CONVERSIONS=True)
    wheel = write_wheel(project.folder.parent / "wheels", "torch", "10.2.0", guarding)
    new = (f'{{ wheel = "../wheels/{wheel.name}" }}', "20.0.0")
    project.pins(old=("10.0.0", "20.0.0"), new=new)
    project.write("op.txt", "mul")
    project.write("suites/_shared.py", "def refuse():\n    raise ValueError(__file__)")
    project.suite(f"""{BASIC}
import _shared
needs(data=["../op.txt"])

@case
def reads():
    return Example(Ops(open(os.path.dirname(__file__) + "/../op.txt").read()), (1.0,))

@case
def refuses():
    _shared.refuse()
""")
    project.harness("lock", code=0)
    local = project.harness("run", "-n1", code=1)
    spread = project.harness("run", "-n1", *(host.option() for host in hosts), code=1)

    assert cells(spread.record) == cells(local.record)
    assert spread.cell("reads", "new")["outcome"] == "passed"
    assert spread.cell("refuses", "new")["message"] == "./suites/_shared.py"
    for field in ("pins", "causes", "headline", "notes"):
        assert spread.record[field] == local.record[field]
    assert not any(result["cached"] for result in spread.record["results"])
    assert workers(spread.record) == {f"{host.name}/gw0" for host in hosts}
    assert list(spread.record["hosts"]) == [host.name for host in hosts]
    for host in hosts:
        assert len(list(host.cache.glob("*/*/pyvenv.cfg"))) == 2
        wait_until(lambda host=host: not host.processes())
        assert not list(host.temp.glob("harness-*"))


def test_the_cells_of_a_killed_host_run_on_the_other(project, hosts):
    run = start_waiting(project, hosts, "-n2", "--retries=0")
    hosts[0].kill()
    (hosts[1].folder / "go").touch()
    record = finish(project, run, 0)
    assert [result["outcome"] for result in record["results"]] == ["passed"] * 6
    assert {worker.partition("/")[0] for worker in workers(record)} == {hosts[1].name}
    assert record["notes"] == [f"host {hosts[0].name} was lost: the connection ended"]


def test_with_no_host_left_the_cells_are_errors(project, hosts):
    run = start_waiting(project, hosts[:1], "-n1")
    hosts[0].kill()
    record = finish(project, run, 3)
    assert [result["signature"] for result in record["results"]] == ["error: no host"] * 6
    assert hosts[0].name in record["results"][0]["message"]


def test_a_cell_that_keeps_losing_its_worker_is_an_error_and_the_rest_run(project, hosts):
    project.suite(WAITING.replace("while not", "while n == 0 and not"))
    begun = hosts[0].folder / "begun"
    run = project.start("run", "--json=out.json", "-n1", "-k", "0 or 1", hosts[0].option())
    for _ in range(2):
        wait_until(begun.exists, 240)
        begun.unlink()
        (worker,) = hosts[0].workers()
        worker.kill()
    first, second = finish(project, run, 3)["results"]
    assert "its worker was lost twice" in first["message"]
    assert second["outcome"] == "passed"


def test_an_interrupt_leaves_nothing_on_the_host(project, hosts):
    run = start_waiting(project, hosts[:1], "-n1")
    run.send_signal(signal.SIGTERM)
    run.communicate(timeout=240)
    assert run.returncode == 130
    wait_until(lambda: not hosts[0].processes())
    assert not list(hosts[0].temp.glob("harness-*"))


def test_hosts_that_cannot_be_used_are_named_before_anything_is_built(project, hosts):
    hosts[0].kill()
    bare = Path(sys.executable).resolve()
    done = project.harness("run", hosts[0].option(), hosts[1].option(python=bare), code=3)
    assert f"host {hosts[0].name} was lost: ssh could not connect" in done.err
    assert "has no harness" in done.err and "//python=PATH" in done.err
    assert "installing" not in done.err


def test_a_host_that_cannot_build_a_pin_is_left_out(project, hosts, tmp_path):
    nothing = tmp_path / "empty index"
    nothing.mkdir()
    broken = f"{hosts[0].option()}//env:UV_DEFAULT_INDEX={nothing.as_uri()}"
    done = project.harness("run", "-n1", broken, hosts[1].option(), code=0)
    assert f"host {hosts[0].name} was lost: pin old could not be set up" in done.out
    assert workers(done.record) == {f"{hosts[1].name}/gw0"}


def test_a_host_must_load_what_the_record_says():
    ours = PinRecord(loaded={"torch": "2.15.0+cpu"}, cases=["s::a"])
    cuda = PinRecord(loaded={"torch": "2.15.0+cu132"}, cases=["s::a"])
    assert _difference(ours, ours) is None
    assert _difference(ours, cuda) is None
    newer = PinRecord(loaded={"torch": "2.16.0+cpu"}, cases=["s::a"])
    assert _difference(ours, newer) == "loads torch 2.16.0+cpu there, and 2.15.0+cpu here"
    laid = [
        PinRecord(overlays={"torch": OverlayRecord(wheel, commit)})
        for wheel, commit in (("2.15.0+cpu", "a"), ("2.15.0", "a"), ("2.15.0", "b"))
    ]
    assert _difference(laid[0], laid[1]) is None
    assert _difference(laid[0], laid[2]) == "is built from other commits there"
    assert "has no s::a there" in _difference(ours, PinRecord(loaded=ours.loaded))


def test_what_is_sent(project, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", project.variables["HARNESS_CACHE"])
    project.write("suites/.env", "not for others")
    project.write("fix.diff", "")
    patched = '{ git = "main", binaries = "20.0.0", patches = ["fix.diff"] }'
    project.pins(a=("10.0.0", patched), b=("10.0.0", '{ path = ".", binaries = "20.0.0" }'))
    session = select(load_project(project.folder / "pins.toml"), Options())
    a, b = session.project.pins.values()

    upload = pickle.loads(pickle.dumps(choose_upload(session, [a])))
    assert [path.name for path in upload.paths] == ["cases.py", "fix.diff"]
    there, _ = upload.unpacked(Path("/mirror"))
    assert there.pins["a"].sources["executorch"].patches == (Path(f"/mirror{upload.paths[1]}"),)
    with pytest.raises(InputError, match="pin b is a work tree"):
        choose_upload(session, [a, b])


def test_a_host_is_written_as_for_xdist():
    texts = ["box", "8*ssh=me@big.example:2222//python=~/my env/python//env:URL=https://a=b/c"]
    box, big = parse_hosts(texts, 2)
    assert box == Host("box", workers=2)
    assert (big.name, big.workers) == ("big.example:2222", 8)
    assert big.variables == (("URL", "https://a=b/c"),)
    *_, port, destination, command = ssh_args(XSpec(big.gateway()))
    words = subprocess.check_output(f"printf '%s\\n' {command}", shell=True, text=True)
    assert (port, destination) == ("-p2222", "me@big.example")
    assert words.splitlines()[:2] == ["./my env/python", "-c"]


@pytest.mark.parametrize(
    "texts",
    [
        *([text] for text in ["", "-v", "a b", "a;b", "0*a", "a:0", "a:99999", "socket=a:1"]),
        *([f"a//{text}"] for text in ["pyton=x", "python=", "ssh_config=/none", "env:1=x"]),
        ["a", "me@a"],
    ],
)
def test_a_bad_host_is_refused(texts):
    with pytest.raises(InputError, match="--host"):
        parse_hosts(texts, None)


def test_a_host_gets_no_ignored_file_of_a_project_but_its_models_and_declared_data(tmp_path):
    repository = Repository(tmp_path / "app")
    repository.commit({".gitignore": "*.json\nmodel/\nkeys/\n*.pt\n", "app.py": ""})
    sent = ["model/config.json", "model/w.safetensors", "top.pt", "named.json"]
    for name in [*sent, "secrets.json", "keys/id"]:
        (repository.folder / name).parent.mkdir(exist_ok=True)
        (repository.folder / name).touch()
    root = shutil.copytree(repository.folder, tmp_path / "copy", ignore=lambda *_: [".git"])
    copy = Copy(repository.folder, root, {}, None, False, 0)
    paths = [path for path in root.rglob("*") if path.is_file()]
    private = _private(copy, paths, [repository.folder / "named.json"])
    assert set(private) == {root / "secrets.json", root / "keys/id"}
