"""`builtin:imports`, on stand-in wheels with modules added."""

import socket

import pytest
from standin_index import package_files, write_wheel

TOP = 'suites = ["builtin:imports"]'


def slow(*options):
    return pytest.param(options, marks=pytest.mark.slow)


def wheel(project, version, files):
    added = {f"executorch/{name}": text for name, text in files.items() if text is not None}
    contents = package_files("executorch", version) | added
    return write_wheel(project.folder, "executorch", version, contents, ["helper"])


def pin(project, files):
    project.pins(TOP, old=("10.0.0", f'{{ wheel = "{wheel(project, "20.0.0", files).name}" }}'))


def cells(done, pin="old"):
    """Give a pin's cells of the folder `box`, by what follows that in their names."""
    found = (r for r in done.record["results"] if r["pin"] == pin and "box" in r["case"])
    return {r["case"].partition("box")[2][1:]: r for r in found}


def outcomes(done):
    return {name: result["outcome"] for name, result in cells(done).items()}


@pytest.mark.parametrize("options", [(), slow("--no-pack", "--isolation", "spawn")])
def test_a_module_does_no_harm_on_import(project, tmp_path, options):
    home, precious = tmp_path / "home", project.write("precious.txt", "as it was")
    home.mkdir()
    project.variables["HOME"] = str(home)
    made = str(project.folder / "made")
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        port = server.getsockname()[1]
        connect = f"socket.create_connection(('127.0.0.1', {port}))"
        refused = {
            "connects": connect,
            "downloads": f"urllib.request.build_opener(urllib.request.ProxyHandler({{}}))"
            f".open('http://127.0.0.1:{port}/', timeout=5)",
            "sends": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
            "runs": f"subprocess.run(['touch', {made!r}])",
            "runs_a_shell": f"os.system('touch \"{made}\"')",
            "writes": f"open({made!r}, 'w')",
            "writes_beside_itself": "open(__file__ + '.sdk', 'w')",
            "writes_through_a_link": f"os.symlink({str(precious)!r}, 'link'); open('link', 'w')",
            "makes_a_folder": f"os.makedirs({made!r})",
            "removes": f"os.remove({str(precious)!r})",
            "removes_a_tree": f"shutil.rmtree({str(home)!r})",
            "renames": f"os.rename({str(precious)!r}, 'mine')",
        }
        address = f"struct.pack('=H', 2) + struct.pack('!H4B8x', {port}, 127, 0, 0, 1)"
        harmless = {
            "carries_on": f"try: {connect}\nexcept OSError: pass",
            "forks": f"if not os.fork():\n try: {connect}\n finally: os._exit(0)\nos.wait()",
            "connects_natively": f"c.connect(c.socket(2, 1, 0), {address}, 16)",
            "runs_natively": f"c.system('touch \"{made}\"'.encode())",
            "keeps_a_cache": "os.makedirs(os.path.expanduser('~/.cache/sdk')); open('log', 'w')",
        }
        head = "import ctypes, os, shutil, socket, struct, subprocess, urllib.request\n"
        head += "c = ctypes.CDLL(None)\n"
        pin(project, {f"box/{name}.py": head + text for name, text in (refused | harmless).items()})

        done = project.harness("run", "-k", "box", "-n", "1", *options, code=0)

        for listener, receive in ((server, server.accept), (udp, lambda: udp.recv(1))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()
    assert outcomes(done) == dict.fromkeys(refused, "skipped") | dict.fromkeys(harmless, "passed")
    assert "uses the network" in cells(done)["downloads"]["message"]
    assert "starts a program" in cells(done)["runs"]["message"]
    assert precious.read_text() == "as it was"
    assert not [*project.folder.glob("made"), *home.rglob("sdk"), *tmp_path.rglob("*.py.sdk")]


def test_a_pack_gives_each_module_the_outcome_of_a_lone_import(project):
    box = "executorch.box"
    files = {
        "shared.py": "import helper\nREGISTERED = {}",
        "a_registers.py": f"from {box} import shared\nshared.REGISTERED['op'] = 1",
        "b_relies.py": f"from {box} import shared\nshared.REGISTERED['op']",
        "c_in_order.py": f"from {box} import a_registers, b_relies",
        "c_too.py": f"from {box} import a_registers, b_relies",
        "d_out_of_order.py": f"from {box} import b_relies, a_registers",
        "e_late.py": "from . import shared\nshared.REGISTERED['op']\nfrom . import a_registers",
        "f_attribute.py": f"import {box}\n{box}.shared",
        "g_cycle.py": "import helper\nNAME = 1\nfrom .h_cycle import OTHER",
        "h_cycle.py": "from .g_cycle import NAME\nOTHER = 1",
        "i_enters_well.py": "from . import g_cycle",
        "j_enters_badly.py": "from . import h_cycle",
        "k_server.py": "import executorch\nexecutorch.exir",
        "k_server_torch.py": "import torch, executorch\nexecutorch.exir",
        "k_asks.py": "import executorch.exir\nexecutorch.exir",
        "l_writes.py": "open('left', 'w')",
        "m_reads.py": "open('left')",
        "crashes.py": "import os\nos.abort()",
        "exits.py": "import sys\nsys.exit(2)",
        "needs.py": "import absent_package.part",
        "needs_politely.py": "try: import absent_package\nexcept ImportError: raise OSError",
        "needs_through.py": "from . import shared, needs",
        "needs_a_moved_module.py": "import torch.moved",
        "package/__init__.py": "from . import inner",
        "package/inner.py": "",
        "package/idle.py": "",
        "package.py": "raise SystemError",
        "with-dash/script.py": "raise SystemError",
        "__main__.py": "raise SystemError",
    }
    pin(project, {f"box/{name}": text for name, text in files.items()})
    packed, alone = (
        project.harness("run", "-k", "box", "-n", "1", "--retries", "0", *more, code=1)
        for more in (["--no-cache"], ["--no-pack"])
    )
    assert len(outcomes(packed)) == len(files)
    assert outcomes(packed) == outcomes(alone)
    assert {name: outcome for name, outcome in outcomes(packed).items() if outcome != "passed"} == {
        **dict.fromkeys(["b_relies", "d_out_of_order", "e_late", "f_attribute"], "failed"),
        **dict.fromkeys(["h_cycle", "j_enters_badly", "k_server", "k_server_torch"], "failed"),
        **dict.fromkeys(["m_reads", "needs_a_moved_module"], "failed"),
        **dict.fromkeys(["exits", "needs", "needs_politely", "needs_through"], "skipped"),
        "crashes": "crashed",
    }
    found = cells(packed)
    assert not any(r["packed"] for r in found.values() if r["outcome"] in ("failed", "crashed"))
    assert all(found[name]["packed"] for name in ("needs", "package.inner", "i_enters_well"))
    assert found["needs"]["message"] == "it needs absent_package, which is not installed"


BASELINE = {
    "box/names.py": "NAME = 1",
    "box/user.py": "from .names import NAME",
    "box/skipped_user.py": "import absent_package\nfrom .names import NAME",
    "box/moved.py": "NAME = 1",
    "box/skipped_from.py": "import absent_package\nfrom .moved import NAME",
    "box/skipped_from_folder.py": "import absent_package\nfrom . import moved",
    "box/skipped_import.py": "import absent_package\nimport executorch.box.moved",
    "box/skipped_torch.py": "import absent_package",
    "box/aliases/__init__.py": "import sys\nsys.modules[__name__ + '.old'] = sys",
    "box/aliases/old.py": "",
    "box/skipped_alias.py": "import absent_package\nimport executorch.box.aliases.old",
    "box/plain.py": "",
    "box/skipped.py": "import absent_package",
    "box/failing.py": "raise ValueError",
    "box/never_parsed.py": "def (",
    "box/not-a-name.py": "",
    "box/needy/__init__.py": "import absent_package",
    "box/needy/hidden.py": "",
}


def bump(project, changes, *options, code):
    pin(project, BASELINE)
    candidate = wheel(project, "20.1.0", BASELINE | changes)
    return project.harness("bump", f"executorch={candidate}", "-n", "1", *options, code=code)


def test_a_bump_refuses_a_syntax_error_anywhere_a_moved_name_and_a_new_need(project):
    broken = ["skipped", "failing", "not-a-name", "needy/hidden", "new", "new-too/a.b"]
    changes = {f"box/{name}.py": "def (" for name in broken}
    changes |= {"box/names.py": "MOVED = 1", "box/plain.py": "import absent_package"}
    changes |= {"box/moved.py": None, "box/aliases/old.py": None}
    changes |= {"box/skipped_torch.py": "import absent_package\nimport torch.moved"}
    found = cells(bump(project, changes, code=1), "candidate")
    regressed = {name: r for name, r in found.items() if r["verdict"] == "regressed"}
    assert {name: r["signature"] for name, r in regressed.items()} == {
        **dict.fromkeys(["skipped", "failing", "not-a-name.py"], "parse: SyntaxError"),
        **dict.fromkeys(["needy.hidden", "new", "new-too/a.b.py"], "parse: SyntaxError"),
        "user": "import: ImportError in user",
        **dict.fromkeys(["skipped_user", "skipped_from_folder"], "import: ImportError"),
        **dict.fromkeys(["skipped_from", "skipped_import"], "import: ModuleNotFoundError"),
        "skipped_torch": "import: ModuleNotFoundError",
        "plain": "import: skipped",
    }
    assert not any(result["packed"] for result in regressed.values())


@pytest.mark.parametrize("options", [(), slow("--minutes", "5")])
def test_a_syntax_error_in_a_new_file_is_enough(project, options):
    done = bump(project, {"box/new.py": "def ("}, *options, code=1)
    assert done.record["headline"].startswith("Cannot land: 1 regression")


def test_deleted_and_renamed_modules_can_land_and_no_answer_is_claimed(project):
    gone = dict.fromkeys(["box/plain.py", "box/user.py", "box/skipped_user.py", "box/names.py"])
    done = bump(project, gone | {"box/renamed.py": "NAME = 1"}, code=0)
    assert done.record["headline"].endswith("no program was run")
    assert "passed on both pins" not in done.out
    assert "with no answer compared" in done.out
