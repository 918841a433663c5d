"""Choosing flows, a user's own flow, and declarations. tests/real holds what needs real tensors."""

import subprocess
import sys

import pytest

from harness import Example, Flow, Output
from harness.engine.cell_cache import compiler_key
from harness.errors import InputError
from harness.pins.file import load_project
from harness.plan.flows import choose_flows
from harness.probe import compat

MINE = """
from harness import Flow, needs
from _backend import OFFSET

needs(packages=["extra"])

def lower(trial):
    import extra

    module = trial.export().module()
    with trial.stage("convert"):
        trial.measure("version", extra.VERSION)
        trial.measure("not a number", float("nan"))
        if "mul" in module.ops:
            raise NotImplementedError("no kernel for aten::mul")
    return lambda args, kwargs: module(*args, **kwargs) + OFFSET

FLOW = Flow(lower)
"""


def use(project, *flows, **pins):
    top = f'suites = ["suites"]\nflows = {list(flows)!r}'
    return project.pins(top, **(pins or {"old": ("10.0.0", "20.0.0")}))


def test_a_flow_from_a_file_has_its_packages_stages_and_metrics_and_an_edit_reruns_it(project):
    project.write("my flows é/mine.py", "\ufeff" + MINE.replace("\n", "\r\n"))
    project.write("my flows é/_backend.py", "OFFSET = 0")
    use(project, "aten", "my flows é/mine.py")

    done = project.harness("run", "--retries", 0, code=1)
    assert done.cell("add", flow="mine")["outcome"] == "passed"
    assert done.cell("add", flow="mine")["metrics"] == {"version": 1}
    assert done.cell("mul", flow="mine")["signature"] == "convert: NotImplementedError aten.mul"
    assert done.cell("mul", flow="mine")["culprit"] == "aten.mul.default"
    assert done.cell("mul", flow="aten")["outcome"] == "passed"

    only_add = ("run", "--flow", "mine", "-k", "add", "--retries", 0)
    assert project.harness(*only_add, code=0).cell("add")["cached"]
    project.write("my flows é/_backend.py", "OFFSET = 1")
    assert project.harness(*only_add, code=1).cell("add")["signature"] == "compare: values"


def test_a_release_from_before_a_flow_skips_it_and_a_later_one_that_lacks_it_fails(project):
    project.write(
        "flows/recent.py",
        """
        import torch
        from harness import Flow
        FLOW = Flow(lambda trial: torch.something_new(), since={"torch": "10.1"})
        """,
    )
    use(project, "flows/recent.py", "aoti", old=("10.0.0", "20.0.0"), new=("10.1.0", "20.0.0"))
    done = project.harness("run", "-k", "add", "--retries", 0, code=1)

    old, new = (done.cell("add", pin, "recent") for pin in ("old", "new"))
    assert old["outcome"] == "skipped"
    assert "torch 10.0.0 is older than 10.1" in old["message"]
    assert (new["outcome"], new["signature"]) == ("failed", "lower: AttributeError")
    # The stand-in has no inductor, and is newer than the first release with one.
    assert done.cell("add", "new", "aoti")["signature"] == "compile: ModuleNotFoundError"


def test_a_file_that_is_no_working_flow_never_passes(project):
    project.write("flows/empty.py", "")
    project.write("flows/typo.py", "def lower(:")
    project.write("flows/forgetful.py", "from harness import Flow\nFLOW = Flow(lambda trial: None)")
    use(project, "flows/empty.py", "flows/typo.py", "flows/forgetful.py")
    done = project.harness("run", "-k", "add", "--retries", 0, code=1)

    assert "empty.py defines no flow" in done.cell("add", flow="empty")["message"]
    assert done.cell("add", flow="typo")["exception"] == "SyntaxError"
    assert "must return a function" in done.cell("add", flow="forgetful")["message"]


def test_the_slow_flows_are_off_unless_named(project):
    loaded = load_project(project.pins("", old=("10.0.0", "20.0.0")))
    assert list(choose_flows(loaded)) == ["aten", "portable", "xnnpack"]
    chosen = choose_flows(loaded, ("aoti", "xnnpack-int8", "meta"))
    assert chosen["aoti"].timeout > chosen["meta"].timeout


def test_another_compiler_does_not_reuse_results(project, monkeypatch):
    loaded = load_project(use(project, "aoti"))
    compiler = project.write("c++", "one")
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    before = compiler_key(choose_flows(loaded)["aoti"])
    project.write("c++", "another")
    assert compiler_key(choose_flows(loaded)["aoti"]) != before


@pytest.mark.parametrize(
    ("flows", "names", "complaint"),
    [
        (["gone.py"], (), "pins.toml: flows: gone.py: there is no file"),
        (["a/aten.py"], (), "already a flow called 'aten'"),
        (["a/pytest.py"], (), "already a flow called 'pytest'"),
        (["a/mine.py", "b/mine.py"], (), "b/mine.py: there is already a flow called 'mine'"),
        (["a/-x y.py"], (), "a flow's name is"),
        (["a/mine.py"], ("a/mine.py",), "pass --flow mine"),
        (["a/mine.py"], ("mien",), "did you mean 'mine'"),
        (["xnnpack_int8"], (), "pins.toml: flows: unknown flow .* did you mean 'xnnpack-int8'"),
    ],
)
def test_a_bad_choice_of_flows_says_what_to_do(project, flows, names, complaint):
    for name in ("a/aten.py", "a/pytest.py", "a/mine.py", "b/mine.py", "a/-x y.py"):
        project.write(name, "")
    with pytest.raises(InputError, match=complaint):
        choose_flows(load_project(use(project, *flows)), names)


@pytest.mark.parametrize(
    ("version", "older"),
    [
        ("2.5.1+cpu", True),
        ("2.6.0.dev20241112", False),
        ("2.6.0a0+git1234", False),
        ("2.10.0", False),
    ],
)
def test_releases_are_compared_as_numbers_and_a_nightly_counts(monkeypatch, version, older):
    monkeypatch.setattr(compat, "identify", lambda name: compat.Identity(version, "", None))
    assert bool(compat.predates({"torch": "2.6"})) == older


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Output("float32"), "dtype is 'float32'"),
        (lambda: Output(shape=3), "shape is 3"),
        (lambda: Output(shape=(-1, 3)), r"such as \(None, 3\)"),
        (lambda: Output(shape=(2, 3), rank=3), "does not have rank 3"),
        (lambda: Output(rank=True), "rank is True"),
        (lambda: Output(layout="nhwc"), "layout is 'nhwc'"),
        (lambda: Example(None, (), outputs=Output()), "must be a list"),
        (lambda: Example(None, (), outputs=[(2, 3)]), "must be a list"),
        (lambda: Flow(print, since={"torch": 2.10}), "as a string"),
        (lambda: Flow(print, tensors="fake"), "tensors is 'fake'"),
        (lambda: Flow(print, {"float": 0.1}), "no dtype 'float'"),
    ],
)
def test_a_declaration_that_could_check_nothing_is_refused(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()


def test_importing_the_public_names_loads_no_torch():
    code = "import sys; sys.modules['torch'] = None; from harness import *"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
