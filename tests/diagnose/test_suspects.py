"""The ranking of native suspects, on a small repository that is laid out like executorch."""

import pytest
from support import Repository, result

from harness.diagnose.bisect import cpp, history
from harness.diagnose.bisect.native_code import NativeCode
from harness.diagnose.bisect.suspects import rank
from harness.envs.cache import Cache
from harness.envs.clones import Clone
from harness.progress import Progress

KERNEL, UTIL = "kernels/portable/cpu/op_log_softmax.cpp", "kernels/portable/cpu/util/reduce"
LIST, BINDING = "kernels/optimized/optimized.yaml", "extension/pybindings/pybindings.cpp"
DELEGATE, OTHER = "backends/xnnpack/runtime/Compiler.cpp", "kernels/portable/cpu/op_log.cpp"
LIBRARY = "backends/xnnpack/third-party/XNNPACK"
START = {
    KERNEL: f"#include <executorch/{UTIL}.h>\n\nint run(old::T x) {{\n  return total(1);\n}}\n",
    f"{UTIL}.h": "int total(int x);\n\nint largest(int x);\n",
    f"{UTIL}.cpp": "int total(int x) {\n  return 2;\n}\n\nint largest(int x) {\n  return 3;\n}\n",
    OTHER: "int log_out() {\n  return 4;\n}\n",
    LIST: "- op: add.out\n  kernels: a\n",
    "CMakeLists.txt": "set(version 1)\nlink(portable_ops_lib)\n",
    BINDING: 'void call() {\n  fail(5, "This kind of input is not supported: %s");\n}\n',
    DELEGATE: "void compile() {\n  define(6);\n}\n",
    "backends/vulkan/runtime/a.cpp": "7",
}
EDITS = {
    "other backend": ("backends/vulkan/runtime/a.cpp", "7", "0"),
    "other kernel": (OTHER, "4", "0"),
    "delegate": (DELEGATE, "6", "0"),
    "renaming": (KERNEL, "old::", "/* moved */ new::"),
    "unused function": (f"{UTIL}.cpp", "3", "0"),
    "other entry": (LIST, "kernels: a", "kernels: b"),
    "other setting": ("CMakeLists.txt", "version 1", "version 2"),
    "binding": (BINDING, '5, "This kind of input is not supported', '0, "Bad'),
    "used function": (f"{UTIL}.cpp", "2", "0"),
    "linking": ("CMakeLists.txt", "portable_ops_lib", "optimized_ops_lib"),
    "entry": (LIST, "- op: add", "- op: _log_softmax.out\n  kernels: c\n\n- op: add"),
    "kernel": (KERNEL, "total(1)", "total(0)"),
}
# `log` was exported, but only `_log_softmax` reaches the runtime.
OPERATORS = {"program": {"aten._log_softmax.out": 1, "alloc": 1}, "export": {"aten.log.default": 1}}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    repo = Repository(tmp_path_factory.mktemp("suspects") / "repo")
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.first = repo.commit(START)
    for subject, (path, old, new) in EDITS.items():
        repo.commit({path: (repo.folder / path).read_text().replace(old, new)}, subject)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{LIBRARY}")
    repo.git("commit", "-m", "submodule")
    return repo


def ranked(repo, clone, kind="Error", **failure):
    failure = result("failed", "compare", kind, **{"operators": OPERATORS, **failure})
    walk = history.walk(clone, repo.first, clone.commit("main"))
    changes = history.changed_files(clone, walk.edges)
    code = NativeCode(clone, "executorch", [walk.commits[0], walk.commits[-1]], failure)
    found = rank(clone, code, failure, history.describe(clone, changes), changes)
    return {commit.subject: commit for commit in found}


@pytest.fixture
def clone(repo, tmp_path):
    """It is made without file contents, as for any URL."""
    with Cache(tmp_path) as cache:
        yield Clone(repo.folder.as_uri(), cache, Progress())


def test_the_circles_widen_and_a_partial_clone_fetches_in_batches(repo, clone):
    found = ranked(repo, clone)

    order = list(found)
    assert order[:2] == ["kernel", "entry"]
    assert set(order[2:5]) == {"linking", "used function", "binding"}
    assert set(order[5:9]) == {"renaming", "unused function", "other entry", "other setting"}
    assert order[9:] == ["other kernel", "other backend", "delegate", "submodule"]
    assert found["used function"].reason == (
        f"changes total in {UTIL}.cpp, which op_log_softmax.cpp includes"
    )
    circles = [found[name].circle for name in ("kernel", "linking", "binding", "other kernel")]
    assert circles == ["kernel", "registration", "binding", None]
    assert len(list(clone.folder.glob("objects/pack/*.pack"))) <= 5


def test_a_delegated_program_suspects_the_delegate_and_no_kernel(repo, clone):
    operators = {"export": OPERATORS["program"], "program": {"executorch_call_delegate": 1}}
    found = ranked(repo, clone, operators=operators, flow="xnnpack-int8")
    assert set(list(found)[:2]) == {"delegate", "submodule"}
    assert found["kernel"].circle is None


def test_a_commit_that_removes_the_failures_message_is_named_for_it(repo, clone):
    found = ranked(repo, clone, message="This kind of input is not supported: None")
    assert found["binding"].reason.endswith("it adds or removes the failure's message")
    assert next(iter(found)) == "binding"

    relayed = ranked(repo, clone, "Error aten.log", message="This kind of input is not supported:")
    assert next(iter(relayed)) == "kernel"


def test_contents_that_cannot_be_fetched_leave_the_paths_to_go_by(repo, clone, tmp_path):
    moved = repo.folder.rename(tmp_path / "away")
    try:
        found = ranked(repo, clone)
    finally:
        moved.rename(repo.folder)
    assert set(list(found)[:2]) == {"kernel", "renaming"}


def test_definitions_are_told_apart():
    text = "#define A(x) \\\n  b(x)\n#define C 1\n\ntemplate <class T>\nT d(T x) {\n\n  e();\n}\n"
    assert list(cpp.definitions(text)) == ["A", "C", "d"]
    assert cpp.changed_names(text, text.replace("e()", "f()")) == ["d"]
    assert cpp.distances(["int g() { A(1); }"], [text, "int b(int x) {\n}\n"]) == {"A": 1, "b": 2}
