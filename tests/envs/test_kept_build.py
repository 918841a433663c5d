"""Builds of a small CMake repository with two submodules, in a tree that is kept."""

import os
import shutil
import signal
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import standin_index
from standin_index import repository_files
from support import Repository, wait_until

from harness.envs.cache import Cache
from harness.envs.clones import Clone
from harness.envs.resolve import Wanted
from harness.envs.source_build import Recipe, build_wheel, first_error
from harness.envs.whole_checkout import WholeCheckout
from harness.errors import MachineError
from harness.pins.file import load_project
from harness.pins.model import Build
from harness.progress import Progress

needs_cmake = pytest.mark.skipif(
    not (shutil.which("cmake") or os.environ.get("CI")), reason="cmake is not installed"
)

CMAKE = """
cmake_minimum_required(VERSION 3.16)
project(kernels CXX)
option(DOUBLE "Double every sum" OFF)
file(GLOB sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(kernels SHARED ${sources})
target_include_directories(kernels PRIVATE . third-party/zero third-party/one)
if(DOUBLE)
  target_compile_definitions(kernels PRIVATE DOUBLE)
endif()
"""
ADD = """
#include "kernels/util.h"
extern "C" double add(double x) {
#ifdef DOUBLE
  x *= 2;
#endif
  return shift(x);
}
"""
UTIL = """
#include "one.h"
#include "zero.h"

inline double shift(double x) {
  return x * ONE + ZERO;
}
"""
BINDING = """
import ctypes, pathlib, executorch

def execute(module, inputs):
    add = ctypes.CDLL(str(pathlib.Path(executorch.__path__[0], "libkernels.so"))).add
    add.restype, add.argtypes = ctypes.c_double, [ctypes.c_double]
    return [add(module.forward(*inputs))]
"""
PACK = """
import os, pathlib
from standin_index import write_wheel

sources = [p for top in ("exir", "extension", "runtime") for p in pathlib.Path(top).rglob("*.py")]
contents = {f"executorch/{path}": path.read_text() for path in sources}
contents["executorch/libkernels.so"] = pathlib.Path("out/libkernels.so").read_bytes()
contents["executorch/version.py"] = f"__version__ = {os.environ['VERSION']!r}"
output = pathlib.Path(os.environ["HARNESS_WHEEL_DIR"])
write_wheel(output, "executorch", os.environ["VERSION"], contents)
"""
COMMAND = "cmake -B out && cmake --build out && python pack.py"
BUILD = Build((("VERSION", "22.0.0"),), None, COMMAND)
OTHER_OPERATORS = ("mul", "sub", "div", "neg")


def kernel(name, factor=1):
    return f'extern "C" double op_{name}(double x) {{\n  return x * {factor};\n}}\n'


def add_submodule(repo, folder, header):
    submodule = Repository(folder)
    submodule.commit(header)
    url, path = f"../{folder.name}", f"third-party/{folder.name}"
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", url, path)
    return submodule


@pytest.fixture
def repo(tmp_path):
    """Its submodules are not checked out, so a build has to get them by their URLs."""
    repo = Repository(tmp_path / "repo")
    repo.zero = add_submodule(repo, tmp_path / "zero", {"zero.h": "#define ZERO 0\n"})
    repo.one = add_submodule(repo, tmp_path / "one", {"one.h": "#define ONE 1\n"})
    repo.first = repo.commit(
        {
            **repository_files("executorch"),
            **{f"kernels/op_{name}.cpp": kernel(name) for name in OTHER_OPERATORS},
            "kernels/op_add.cpp": ADD,
            "kernels/util.h": UTIL,
            "extension/pybindings/portable_lib.py": BINDING,
            "CMakeLists.txt": CMAKE,
            "pack.py": PACK,
            "standin_index.py": Path(standin_index.__file__).read_text(),
        }
    )
    repo.git("submodule", "deinit", "--all")
    return repo


@pytest.fixture
def cache(tmp_path):
    with Cache(tmp_path / "cache") as cache:
        yield cache


def pin(project, tmp_path, build):
    Repository(tmp_path / "torch")
    top = 'suites = ["suites"]\nflows = ["portable"]\n'
    top += '[repos]\nexecutorch = "../repo"\ntorch = "../torch"'
    project.pins(top, old=("10.1.0", f'{{ git = "main", build = {build} }}'))


def build(repo, cache, settings=BUILD):
    recipe = Recipe("executorch", repo.git("rev-parse", "HEAD"), (), Wanted({}), settings)
    return build_wheel(recipe, Clone(repo.folder, cache, Progress()), cache, Progress())


def check_out(location, cache, chosen=None):
    clone = Clone(location, cache, Progress())
    checkout = WholeCheckout(cache.root / "tree", chosen, lambda at: Clone(at, cache, Progress()))
    checkout.move_to(clone, clone.commit("main"), clone.commit("main"))
    return checkout


@needs_cmake
def test_a_fault_is_found_among_30_commits_by_incremental_builds(project, repo, tmp_path):
    commits = []
    for number in range(30):
        name = OTHER_OPERATORS[number % 2]
        change = {f"kernels/op_{name}.cpp": kernel(name, number + 2)}
        if number == 8:  # The first suspect, which is innocent.
            change = {"kernels/op_add.cpp": ADD.replace("shift(x)", "shift(x + 0)")}
        if number == 19:
            change = {"kernels/util.h": UTIL.replace("+ ZERO", "+ ZERO + 1")}
        commits.append(repo.commit(change, f"Change {number}"))
    pin(project, tmp_path, f'{{ env = {{ VERSION = "22.0.0" }}, command = "{COMMAND}" }}')
    project.write("pins.toml", project.read("pins.toml").replace('"main"', f'"{repo.first}"'))

    ends = (repo.first, "main", "--build", "-k", "cases::add", "--retries", 0)
    done = project.harness("bisect", "executorch", *ends, code=0)

    assert done.record["first_changed"] == commits[19]
    assert "shift in kernels/util.h, which op_add.cpp" in done.record["commits"][0]["reason"]
    tested = [step["revision"] for step in done.record["steps"]]
    assert tested[2:] == [commits[7], commits[8], commits[18], commits[19]]
    logs = Path(project.variables["HARNESS_CACHE"]).glob("build-logs/*/build.log")
    compiled = sorted(log.read_text().count("Building CXX object") for log in logs)
    assert (len(compiled), compiled[0], compiled[-2:]) == (6, 1, [3, 5])

    before = load_project(project.folder / "pins.toml").pin("old").sources["executorch"]
    project.harness("bump", f"executorch={commits[7]}", "-k", "cases::add", "--write", code=0)
    after = load_project(project.folder / "pins.toml").pin("old").sources["executorch"]
    assert after == replace(before, revision=commits[7])


@needs_cmake
def test_a_kept_tree_follows_an_options_default_and_outlives_a_compile_error(repo, cache):
    def library():
        with zipfile.ZipFile(build(repo, cache).location) as wheel:
            return wheel.read("executorch/libkernels.so")

    first = library()
    repo.commit({"CMakeLists.txt": CMAKE.replace("OFF", "ON")})
    assert library() != first

    repo.commit({"kernels/op_neg.cpp": kernel("neg", "UNDECLARED")})
    noisy = replace(BUILD, command=f"{COMMAND} || {{ seq 100; exit 1; }}")
    with pytest.raises(MachineError, match=r"build\.log\n.*op_neg\.cpp:2:\d+: error: .*UNDECLARED"):
        build(repo, cache, noisy)
    with pytest.raises(MachineError):
        library()
    assert not any("afresh" in log.read_text() for log in cache.root.glob("build-logs/*/*.log"))


def test_what_an_earlier_build_left_is_not_held_against_a_commit(repo, cache):
    stale = "out/lib.linux-x86_64-cpython-311"  # As setuptools stages a wheel's files.
    steps = f"mkdir -p out/bdist.linux-x86_64; mkdir {stale}; touch out/libkernels.so"
    settings = replace(BUILD, command=f"{steps}; sh check.sh; touch junk; python pack.py")

    def starts_afresh(check):
        repo.commit({"check.sh": check})
        key = build(repo, cache, settings).location.parent.name
        return "afresh" in (cache.root / "build-logs" / key / "build.log").read_text()

    assert [starts_afresh(c) for c in ("", "test -e junk", "test ! -e junk")] == [0, 0, 1]
    with pytest.raises(MachineError, match=r"left no wheel in \$HARNESS_WHEEL_DIR"):
        build(repo, cache, Build(command=("true",)))


def test_submodules_are_chosen_moved_and_removed(repo, cache):
    checkout = check_out(repo.folder, cache, ["third-party/one", "third-party/tow"])
    one = checkout.root / "third-party/one"
    assert [path.name for path in checkout.root.glob("third-party/*/*.h")] == ["one.h"]
    assert checkout.left_out == ["third-party/tow, which is not a submodule of this commit"]

    moved = repo.one.commit({"two.h": ""})
    repo.git("update-index", "--cacheinfo", f"160000,{moved},third-party/one")
    repo.git("commit", "-m", "Move the submodule")
    written = (one / "one.h").stat().st_mtime_ns
    checkout = check_out(repo.folder, cache, ["third-party/one"])
    assert sorted(checkout.changed) == ["third-party/one", "third-party/one/two.h"]
    assert (one / "one.h").stat().st_mtime_ns == written

    repo.git("rm", "third-party/one")
    repo.commit({"third-party/one/copied.h": ""})
    check_out(repo.folder, cache)
    assert [path.name for path in one.iterdir()] == ["copied.h"]


def test_a_submodule_is_cached_and_one_that_cannot_be_had_is_fatal_only_if_chosen(repo, cache):
    shutil.rmtree(repo.zero.folder)
    url = repo.folder.as_uri()
    checkout = check_out(url, cache)
    assert [line.partition(":")[0] for line in checkout.left_out] == [
        "the submodule third-party/zero"
    ]

    shutil.rmtree(repo.one.folder)
    shutil.rmtree(checkout.root)
    assert (check_out(url, cache, ["third-party/one"]).root / "third-party/one/one.h").exists()
    with pytest.raises(MachineError, match="the submodule third-party/zero was not found"):
        check_out(url, cache, ["third-party/zero"])


def test_a_file_that_the_clone_lacks_is_left_out_unless_it_is_source(repo, cache):
    def lose(path):
        blob = repo.git("rev-parse", f"HEAD:{path}")
        (repo.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()

    repo.commit({"docs/large.png": "pixels"})
    lose("docs/large.png")
    checkout = check_out(repo.folder, cache, [])
    assert checkout.left_out == [f"docs/large.png, which {repo.folder} lacks"]
    assert (checkout.root / "kernels/util.h").read_text() == UTIL

    lose("kernels/util.h")
    with pytest.raises(MachineError, match=r"lacks kernels/util\.h"):
        check_out(repo.folder, cache, [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stop_ends_compilers_in_groups_of_their_own(project, repo, tmp_path, stop):
    started = tmp_path / "started"
    compiler = f"""
import os, signal, time
if not os.fork():
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    open({str(started)!r}, "w")
time.sleep(120)
"""
    repo.commit({"compiler.py": compiler})
    pin(project, tmp_path, '{ command = ["python", "compiler.py"], submodules = [] }')
    process = project.start("run", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(started.exists)
    process.send_signal(stop)
    process.wait(60)
    wait_until(lambda: not project.processes(), 30)


@pytest.mark.parametrize(
    "error",
    [
        "a.cpp:1:2: fatal error: b.h: No such file or directory",
        "CMake Error at CMakeLists.txt:3 (message):",
        "a.cpp:(.text+0x5): undefined reference to `b()'",
        "c++: fatal error: Killed signal terminated program cc1plus",
    ],
)
def test_the_first_error_is_shown_and_not_the_noise_around_it(tmp_path, error):
    before = ["fatal: No names found", "c++ -Werror -c error.cpp", "ImportError: no sleef"]
    after = [*["[1/9] Building"] * 50, "z.cpp:1:1: error: later", "error: the backend failed"]
    (tmp_path / "log").write_text("\n".join([*before, error, *after]))
    assert first_error(tmp_path / "log").splitlines()[0] == error
