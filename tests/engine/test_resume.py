"""`--resume` continues a killed command with all that it had done."""

from collections import Counter

import pytest
from support import wait_until

# Each attempt leaves a line. The one that finds the file `gate` waits there to be killed.
SUITE = """
import torch.version
TOP = os.environ["TEST_PROJECT"]

@case(n=range(12))
def c(n):
    with open(f"{TOP}/../attempts", "a") as file:
        print(torch.version.__version__, n, file=file)
    if (torch.version.__version__, n) == ("10.2.0", 8) and os.path.exists(f"{TOP}/../gate"):
        open(f"{TOP}/../waiting", "w").close()
        time.sleep(600)
    assert n != 1
    return Example(Ops("_to_copy" if n % 3 == 0 else "add"), (1.0,))
"""
BUMP = ("bump", "torch=10.2.0", "-n1")


def attempts(project):
    made = Counter(project.read("../attempts").splitlines())
    project.write("../attempts", "")
    return made


def kill_half_way(project, *options):
    project.suite(SUITE)
    gate = project.write("../gate", "")
    process = project.start(*BUMP, *options)
    wait_until(gate.with_name("waiting").exists, 300)
    process.kill()
    process.communicate()
    wait_until(lambda: not project.processes())
    gate.unlink()


def without_times(value):
    timed = ("id", "started", "seconds", "times")
    if isinstance(value, dict):
        return {key: without_times(item) for key, item in value.items() if key not in timed}
    return list(map(without_times, value)) if isinstance(value, list) else value


def test_a_resumed_bump_repeats_only_what_was_in_flight_and_gives_the_same_record(project):
    kill_half_way(project, "--no-cache")
    resumed = project.harness(*BUMP, "--no-cache", "--resume", code=1)
    in_two_parts = attempts(project)
    assert not list(project.folder.glob(".harness/attempts/*"))

    whole = project.harness(*BUMP, "--no-cache", "--resume", code=1)
    assert "starts anew" in whole.err
    assert in_two_parts == attempts(project) + Counter(["10.2.0 8"])
    assert without_times(resumed.record) == without_times(whole.record)


@pytest.mark.parametrize("changed", ["suite cases", "pin old"])
def test_it_refuses_after_a_change_and_keeps_the_log(project, changed):
    kill_half_way(project)
    if changed == "suite cases":
        project.suite(SUITE + "\n# edited")
    else:
        project.pins(old=("10.1.0", "20.0.0"))
    assert f"{changed} has changed" in project.harness(*BUMP, "--resume", code=2).err

    project.suite(SUITE)
    project.pins(old=("10.0.0", "20.0.0"))
    done = project.harness(*BUMP, "--resume", code=1)
    assert "resuming after 20 attempts" in done.err
    assert not any(result["cached"] for result in done.record["results"])


def test_an_attempt_whose_file_was_edited_while_it_ran_is_made_again(project):
    project.suite("""
        TOP = os.environ["TEST_PROJECT"]

        @case
        def first():
            assert open(f"{TOP}/weights").read() == "right"
            with open(f"{TOP}/weights", "w") as file:  # As a user's editor might at this moment.
                file.write("wrong!")
            return Example(Ops("add"), (1.0,))

        @case
        def second():
            time.sleep(600 * os.path.exists(f"{TOP}/gate"))
            return Example(Ops("add"), (1.0,))
    """)
    project.write("weights", "right")
    gate = project.write("gate", "")
    process = project.start("run", "-n1")
    logs = project.folder / ".harness" / "attempts"
    wait_until(lambda: any("cases::first" in log.read_text() for log in logs.glob("*")), 300)
    process.kill()
    process.communicate()
    wait_until(lambda: not project.processes())
    gate.unlink()
    assert project.harness("run", "-n1", "--resume", code=1).cell("first")["outcome"] == "failed"
