"""`bisect --measure`, and searches of other packages, on the stand-in packages."""

import shlex
import shutil

from standin_index import publish
from test_bisect import repo  # noqa: F401
from timed_flow import FLOW


def test_the_command_under_a_budget_finds_the_commit_of_the_largest_move(project, repo):  # noqa: F811
    repo.edit("PLANNED_BYTES = 100", "PLANNED_BYTES = 101")
    guilty = repo.edit("PLANNED_BYTES = 101", "PLANNED_BYTES = 200")
    repo.noise(2)
    text = project.read("pins.toml").replace(
        '"20.0.0"', f'{{git="{repo.first}", binaries="20.0.0"}}'
    )
    project.write("pins.toml", text + '[budgets]\nplanned_memory = "5%"\n')
    refused = project.harness("bump", "executorch=main", "-k", "cases::add", code=1)
    (line,) = [line for line in refused.out.splitlines() if "harness bisect" in line]
    words = shlex.split(line)

    done = project.harness(*words[words.index("bisect") :], "-n", "1", code=0)
    found = done.record
    assert (found["first_changed"], found["change"]) == (guilty, "break")
    assert (found["before"]["measured"], found["after"]["measured"]) == (101, 200)
    assert "planned_memory moved from 101 bytes to 200 bytes" in done.out
    steps = {step["revision"]: step for step in found["steps"]}
    assert steps[repo.first]["cached"] > 0
    # The bump's candidate differs from the guilty commit only in files that the cell never reads.
    assert (steps[guilty]["cached"], steps[repo.first]["resumed"]) == (1, False)


def test_latency_is_searched_over_releases(project):
    project.write("flows/mine.py", FLOW.replace('== ("20.1.0", "mul")', '>= ("20.2.0",)'))
    project.pins('suites = ["suites"]\nflows = ["flows/mine.py"]', old=("10.0.0", "20.0.0"))
    search = ("bisect", "executorch", "20.0.0", "20.2.0", "-k", "cases::add", "--measure")
    found = project.harness(*search, "latency", code=0).record
    assert (found["first_changed"], found["change"]) == ("20.2.0", "break")
    assert "no selected cell gives joules" in project.harness(*search, "joules", code=3).out
    assert "did you mean 'latency'" in project.harness(*search, "latancy", code=2).err


def test_another_package_is_searched_by_release(project, index, tmp_path):
    ours = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = ours.as_uri()
    for version in (2, 3, 4):
        publish(ours, "helper", f"{version}.0", {"helper.py": f"VERSION = {version}"})
    project.suite("""
        @case
        def uses_helper():
            import helper
            assert helper.VERSION < 3
            return Example(Ops("add"), (1.0,))
    """)
    found = project.harness("bisect", "helper", "1.0", "latest", "-n", "1", code=0).record
    assert (found["first_changed"], found["releases"]) == ("3.0", ["2.0", "3.0"])
    assert "give a version" in project.harness("bisect", "helper", "1.0", "main", code=2).err
