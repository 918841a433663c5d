"""The action and the example workflows: linted, held to their rules, and run on the stand-ins.

GitHub itself is stood in for, and so untested: its triggers, permissions, cache scopes, expression
engine and API, and the actions for checkouts, Python, caches, artifacts and Pages.
"""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from apps import App, pyproject
from ssh_server import need
from standin_index import package_files, publish, repository_files
from support import ROOT, Project, Repository
from workflow_runner import OUR_ACTION, GitHub, Job, load

EXAMPLES = ROOT / "examples" / "github"
WORKFLOWS = {path.stem: load(path) for path in sorted(EXAMPLES.glob("*.yml"))}
OLD, GUARDING = ("10.0.0", "20.0.0"), ("10.2.0", "20.0.0")


@pytest.fixture
def github(project, tmp_path):
    repository = Repository(tmp_path / "repository")
    script = (EXAMPLES / "bump_arguments.py").read_text()
    own = {name: project.read(name) for name in ("pins.toml", "suites/cases.py")}
    repository.commit({**own, ".github/bump_arguments.py": script})
    return GitHub(tmp_path / "github", repository, project.variables)


def test_actionlint_passes_the_workflows_and_the_steps_of_the_action(tmp_path):
    folder = Repository(tmp_path / "repository").folder
    workflows = folder / ".github" / "workflows"
    shutil.copytree(EXAMPLES, workflows)
    shutil.copy(ROOT / "action.yml", folder)
    for path in EXAMPLES.glob("*.yml"):  # It checks the inputs only of an action that it can read.
        (workflows / f"local-{path.name}").write_text(path.read_text().replace(OUR_ACTION, "./"))
    # Nor does it look at an action's steps, unless they are a workflow's.
    action = load("action.yml")
    inputs = {name: {"type": "string"} for name in action["inputs"]}
    steps = (ROOT / "action.yml").read_text().partition("  steps:\n")[2]
    (workflows / "action.yml").write_text(
        f"on: {json.dumps({'workflow_call': {'inputs': inputs}})}\n"
        f"jobs:\n  action:\n    runs-on: ubuntu-latest\n    steps:\n{steps}"
    )
    command = [need("actionlint"), f"-shellcheck={need('shellcheck')}"]
    command += ["-ignore", 'unexpected key "cache-mode"']  # It is newer than actionlint 1.7.12.
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr


def test_no_text_is_pasted_into_a_script_and_no_code_meets_a_token_that_writes():
    jobs = [job for workflow in WORKFLOWS.values() for job in workflow["jobs"].values()]
    for job in (*jobs, load("action.yml")["runs"]):
        for step in job["steps"]:
            assert "${{" not in step.get("run", "") + step.get("with", {}).get("script", "")
            if step.get("uses", "").startswith("actions/checkout"):
                assert step["with"]["persist-credentials"] == "false"
    writers = [job for job in jobs if "write" in job.get("permissions", {}).values()]
    assert [[step["uses"].partition("@")[0] for step in job["steps"]] for job in writers] == [
        ["actions/deploy-pages"],
        ["actions/download-artifact", "actions/github-script"],
    ]
    for workflow in WORKFLOWS.values():
        assert workflow["permissions"] == {} and "pull_request_target" not in workflow["on"]
        assert "secrets." not in str(workflow)
    relay = WORKFLOWS["pytorch-relay"]
    assert relay["cache-mode"] == "none"
    assert not re.search(r"\{\{[^}]*client_payload", str(relay["jobs"]))
    assert "checkout" not in str(WORKFLOWS["pin-bump-comment"])
    assert WORKFLOWS["pin-bump-comment"]["on"]["workflow_run"]["workflows"] == [
        WORKFLOWS["pin-bump"]["name"]
    ]


@pytest.mark.slow
def test_three_nights(project, github):
    first = github.run("nightly")
    assert not any(job.failed for job in first.values()), first
    assert "Passed: 3 cells" in first["merge"].summary.splitlines()[0]
    assert first["shard1"].variables["UV_TORCH_BACKEND"] == "cpu"
    assert "installing" in first["shard1"].log

    github.repository.commit({"pins.toml": project.pins(old=OLD, new=GUARDING).read_text()})
    second = github.run("nightly")
    assert second["merge"].exit_code == "1", second
    assert {second[f"shard{n}"].exit_code for n in "123"} == {"0", "1"}, second
    assert "installing" not in second["shard1"].log
    assert (github.artifacts(2) / "plan" / "last-run.json").exists()
    page = second["publish"].page
    assert "_assert_tensor_metadata" in (page / "index.html").read_text("utf-8")
    assert len(json.loads((page / "record.json").read_text())["results"]) == 6
    history = [folder for key, folder in github.caches.items() if "history" in key]
    assert [len(list(folder.iterdir())) for folder in history] == [1, 2]

    third = github.run("nightly", lose="shard2")
    assert third["merge"].exit_code == "3" and "missing: 2/3" in third["merge"].log, third
    assert "publish" not in third


def test_a_pin_bump_gets_one_comment_that_follows_the_pull_request(project, github):
    def push(torch):
        github.repository.git("reset", "--hard", base)
        text = project.pins(old=(torch, "20.0.0")).read_text()
        sha = github.repository.commit({"pins.toml": text})
        github.pulls = [{"number": 7, "head": {"label": "fork:$(id)", "sha": sha}}]
        judged = github.run("pin-bump")["judge"]
        head = {"head_sha": sha, "head_branch": "$(id)", "head_repository": {"owner": fork}}
        run = {"id": github.runs, "event": "pull_request", "html_url": "log", **head}
        github.run("pin-bump-comment", {"workflow_run": run})
        return judged, run

    base, fork = github.repository.git("rev-parse", "HEAD"), {"login": "fork"}
    quoting = {"id": 0, "issue": 7, "user": fork, "body": "<!-- export-harness: pin bump -->"}
    github.comments = [quoting]
    for torch, code, verdict in [
        ("10.2.0", "1", "Cannot land"),
        ("10.1.0", "0", "Can land"),
        ("$(touch x)", "2", "no result"),
    ]:
        judged, run = push(torch)
        assert (judged.exit_code, judged.failed) == (code, code != "0"), judged
        theirs, ours = github.comments
        assert theirs == quoting and verdict in ours["body"].splitlines()[0]

    github.run("pin-bump-comment", {"workflow_run": run | {"id": 3, "head_sha": "outdated"}})
    assert github.comments == [quoting, ours]


def test_a_refused_branch_of_executorch_gets_a_bisect_command_that_works(project, github):
    tree = github.repository
    pins = project.pins(old=("10.2.0", '{ path = ".", binaries = "20.0.0" }')).read_text()
    tree.commit({**repository_files("executorch", REMOVES_GUARD=True), "pins.toml": pins})
    tree.git("checkout", "--quiet", "-b", "branch")
    guilty = tree.commit(repository_files("executorch"))
    head = tree.commit({"exir/later.py": "LATER = 1\n"})
    pull = {"head": {"sha": head}, "base": {"ref": "main"}}
    job = github.run("executorch-pull-request", {"pull_request": pull})["judge"]
    assert job.exit_code == "1", job
    assert (github.artifacts(1) / "reports" / "record.json").exists()

    command = shlex.split(re.search(r"harness (bisect .*)", job.summary)[1])
    found = Project(job.work, **project.variables).harness(*command, code=0)
    assert found.record["first_changed"] == guilty


@pytest.mark.slow
def test_the_relay_judges_a_pull_request_of_pytorch(github, tmp_path):
    pytorch = github.others["pytorch/pytorch"] = Repository(tmp_path / "pytorch")
    base = pytorch.commit(repository_files("torch"))
    head = pytorch.commit(repository_files("torch", GUARDS_CONVERSIONS=True))
    job = github.run("pytorch-relay", relayed(head, base))["judge"]
    assert job.exit_code == "1" and "_assert_tensor_metadata" in job.summary, job
    assert not github.caches


def test_the_relay_takes_only_hashes_of_an_open_pull_request(github):
    good = "a" * 40
    for head, base in [("main", good), (good, f"{good}\n--write"), ([good], good)]:
        job = github.run("pytorch-relay", relayed(head, base))["judge"]
        assert job.failed and "is not a commit's hash" in job.log
        assert not list(job.work.iterdir())
    assert not github.run("pytorch-relay", relayed(good, good, "closed"))


def relayed(head, base, action="opened"):
    pull = {"number": 7, "head": {"sha": head}, "base": {"sha": base}}
    return {"client_payload": {"payload": {"action": action, "pull_request": pull}}}


@pytest.mark.slow
def test_an_update_of_an_apps_lock_is_judged_against_its_base(project, index, tmp_path):
    app = App(project, index)
    app.write("src/app/__init__.py", "def ops():\n    return ['mul']\n")
    for branch, version in (("main", "20.0.0"), ("update", "20.2.0")):
        app.repository.git("checkout", "--quiet", "-B", branch)
        app.write("pyproject.toml", pyproject(f"executorch=={version}"))
        app.uv("lock")
        app.commit()
    github = GitHub(tmp_path / "github", app.repository, app.variables)
    job = github.run("dependency-update", {"pull_request": {"base": {"ref": "main"}}})["judge"]
    assert job.exit_code == "1" and "20.2.0" in job.summary, job


def test_the_action_installs_a_nightly_once_and_a_pull_request_reuses_it(project, github, tmp_path):
    version, nightlies = "11.0.0.dev20260101", tmp_path / "nightlies"
    publish(nightlies, "torch", version, package_files("torch", version))
    torch = f'{{ version = "{version}", index = "{nightlies.as_uri()}" }}'
    github.repository.commit({"pins.toml": project.pins(nightly=(torch, "20.0.0")).read_text()})
    github.variables["UV_OFFLINE"] = "1"

    def run(**inputs):
        job = Job(github, {})
        # A Python that is on this machine's PATH, but that the next machine will not have.
        passing = tmp_path / f"python-{len(github.caches)}"
        passing.mkdir()
        (passing / Path(sys._base_executable).resolve().name).symlink_to(sys._base_executable)
        job.variables["PATH"] = f"{passing}:{job.variables['PATH']}"
        job.checkout({})
        job.action(OUR_ACTION, {"args": "run\n-k\nadd", **inputs})
        shutil.rmtree(passing)
        assert (job.exit_code, job.variables["UV_TORCH_BACKEND"]) == ("0", "cpu"), job
        record = json.loads((job.work / "harness-reports" / "record.json").read_text())
        assert record["pins"]["nightly"]["loaded"]["torch"] == version
        return job.log

    assert "installing" in run(**{"cache-name": "shard1"})
    again = run()
    assert "installing" not in again and "resolving" not in again, again


def test_the_action_takes_each_line_as_one_argument(github):
    job = Job(github, {})
    job.checkout({})
    job.action(OUR_ACTION, {"args": "run\r\n\n  -k\n$(touch x) *\n", "cache": "false"})
    assert (job.exit_code, job.failed) == ("2", True)
    assert "-k '$(touch x) *'" in job.log and not (job.work / "x").exists()


@pytest.mark.parametrize(
    ("was", "now", "expected"),
    [
        ('"2.15.0"', '"2.16.0"', "bump torch=2.16.0 --from=a"),
        ('{git="a", binaries="1"}', '{git="b", binaries="1"}', "bump torch=git:b --from=a"),
        ('{git="a", binaries="1"}', '{git="b", binaries="2"}', "run"),
        ('{version="2.1", index="x"}', '"2.16.0"', "run"),
        ('"2.15.0"', '"2.16.0\\n--write"', "run"),
        ('"2.15.0"', '"2.16.0"\nwith = ["x"]', "run"),
        ('"2.15.0"', '"2.16.0"\n[pins.b]', "run"),
        ('"2.15.0"', '"2.16.0"\n[repos]', "run"),
        ('"2.15.0"', '"2.15.0"', "run"),
    ],
)
def test_only_what_bump_can_say_exactly_is_a_bump(was, now, expected):
    arguments = runpy.run_path(EXAMPLES / "bump_arguments.py")["arguments"]
    old, new = (tomllib.loads(f"[pins.a]\ntorch = {source}") for source in (was, now))
    assert " ".join(arguments(old, new)) == expected


def test_a_bump_tests_what_the_pull_requests_lock_holds():
    arguments = runpy.run_path(EXAMPLES / "bump_arguments.py")["arguments"]

    def judged(before, after):
        pins = [{"pins": {"a": {"torch": {"git": name}}}} for name in ("v1", "main")]
        return " ".join(arguments(*pins, before, after))

    def lock(commit, version, python="3.11", other="1"):
        packages = {"numpy": version, "triton": version, "sympy": "1"}
        entry = {"python": python, "packages": packages, "commits": {"torch": commit}}
        return {"pins": {"a": entry, "b": {"packages": {"numpy": other}}}}

    assert judged(lock("aa", "1"), lock("bb", "2")) == "bump torch=git:bb numpy=2 --from=a"
    for changed in (lock("bb", "1", "3.12"), lock("bb", "1", other="2"), lock("bb", "2\n--write")):
        assert judged(lock("aa", "1"), changed) == "run"


def test_the_action_lets_its_python_find_libpython_and_keeps_it_off_the_path(github):
    job = Job(github, {})
    job.variables["LD_LIBRARY_PATH"] = "/theirs"
    for _ in range(2):
        job.action(OUR_ACTION, {})
    assert job.variables["LD_LIBRARY_PATH"] == f"{job.python.parents[1]}/lib:/theirs"
    assert str(job.python.parent) not in job.variables["PATH"]
