"""Just enough of a GitHub runner to run our own workflows and action, step by step.

Shell steps and scripts really run. The actions that we use but do not own are stood in for by
folders: caches and artifacts are copies, and the API is a list of comments.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import yaml
from ssh_server import need
from support import ROOT

OUR_ACTION = "YOUR_ORG/export-harness@COMMIT"
_TOKEN = re.compile(r"'[^']*'|&&|\|\||!(?!=)|\b[a-z]+(?:\.[\w-]+)+")
_API = """
const { pulls, comments, context, script } = JSON.parse(require("fs").readFileSync(0));
const bot = { login: "github-actions[bot]" };
const rest = {
  pulls: { list: ({ head }) => pulls.filter((pull) => pull.head.label === head) },
  issues: {
    listComments: ({ issue_number }) => comments.filter((c) => c.issue === issue_number),
    createComment: ({ issue_number: issue, body }) =>
      comments.push({ id: comments.length, issue, body, user: bot }),
    updateComment: ({ comment_id, body }) => (comments[comment_id].body = body),
  },
};
const outputs = {};
const core = { setOutput: (name, value) => (outputs[name] = value) };
const run = new (async () => {}).constructor("github", "context", "core", "require", script);
run({ rest, paginate: (list, given) => list(given) }, context, core, require)
  .then(() => console.log(JSON.stringify([comments, outputs])));
"""


def load(path):
    return yaml.load((ROOT / path).read_text("utf-8"), yaml.BaseLoader)


def copy(source, target):
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    elif source.exists():
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, target)


class GitHub:
    """One repository, with what lasts from one workflow run to the next."""

    def __init__(self, folder, repository, variables):
        self.folder, self.repository, self.variables = folder, repository, variables
        self.caches, self.pulls, self.comments, self.runs = {}, [], [], 0
        self.others = {}  # Repositories that a workflow may check out, by name.

    def artifacts(self, run):
        return self.folder / "artifacts" / str(run)

    def run(self, name, event=None, lose=None):
        """Give each job by its name. The job called `lose` never gets a machine."""
        self.runs += 1
        jobs, needs = {}, {}
        for key, job in load(f"examples/github/{name}.yml")["jobs"].items():
            matrix = job.get("strategy", {}).get("matrix", {}).get("shard", [""])
            ours = []
            for shard in (shard for shard in matrix if key + shard != lose):
                github = {"run_id": self.runs, "run_attempt": 1, "event": event}
                context = {"github": github, "needs": needs, "matrix": {"shard": shard}}
                runner = Job(self, context | {"strategy": {"job-total": len(matrix)}})
                runner.failed = any(done["result"] != "success" for done in needs.values())
                if runner.wanted(job, runner.context):
                    runner.failed = False
                    runner.steps(job["steps"], runner.context)
                    ours.append(jobs.setdefault(key + shard, runner))
            outputs = {
                k: ours[0].fill(v, ours[0].context) for k, v in job.get("outputs", {}).items()
            }
            passed = len(ours) == len(matrix) and not any(runner.failed for runner in ours)
            needs[key] = {"result": "success" if passed else "failure", "outputs": outputs}
        return jobs


class Job:
    """A fresh machine, though always at the same path, with the harness installed already."""

    def __init__(self, github, context):
        self.github, self.failed, self.log, self.summary, self.page = github, False, "", "", None
        machine = github.folder / "machine"
        shutil.rmtree(machine, ignore_errors=True)
        self.work, self.temp = machine / "work", machine / "temp"
        self.python = machine / "tools/Python/x64/bin/python"
        self.work.mkdir(parents=True)
        (self.temp / "harness/bin").mkdir(parents=True)
        (self.temp / "harness/bin/harness").symlink_to(Path(sys.executable).with_name("harness"))
        self.context = {**context, "runner": {"temp": self.temp, "os": "Linux"}, "steps": {}}
        self.variables = {**os.environ, **github.variables, "RUNNER_TEMP": str(self.temp)}
        self.variables["PATH"] = f"{Path(sys._base_executable).parent}:{os.environ['PATH']}"

    def __repr__(self):
        return self.log

    def evaluate(self, expression, context):
        def translate(token):
            if token[0][0] == "'":
                return token[0]
            if word := {"&&": " and ", "||": " or ", "!": " not "}.get(token[0]):
                return word
            value = context
            for key in token[0].split("."):
                value = (value or {}).get(key, "")
            return repr(str(value))

        def hash_files(*patterns):
            found = [path.read_bytes() for p in patterns for path in sorted(self.work.glob(p))]
            return hashlib.sha256(b"".join(found)).hexdigest() if found else ""

        functions = {"hashFiles": hash_files, "cancelled": lambda: False, "format": str.format}
        return eval(_TOKEN.sub(translate, expression).strip(), functions)

    def fill(self, text, context):
        return re.sub(r"\$\{\{(.*?)\}\}", lambda m: str(self.evaluate(m[1], context)), text)

    def wanted(self, step, context):
        condition = step.get("if", "True").strip("${} ")
        return (not self.failed or "cancelled()" in condition) and self.evaluate(condition, context)

    def steps(self, steps, context):
        for step in steps:
            if not self.wanted(step, context):
                continue
            given = {key: self.fill(text, context) for key, text in step.get("with", {}).items()}
            if "run" in step:
                outputs = self.shell(step, context)
            else:
                outputs = self.action(step["uses"], given)
            outcome = "failure" if outputs is None else "success"
            context["steps"][step.get("id")] = {"outputs": outputs, "outcome": outcome}
            self.failed |= outputs is None and "continue-on-error" not in step

    def shell(self, step, context):
        files = {name: self.temp / name for name in ("OUTPUT", "ENV", "PATH", "STEP_SUMMARY")}
        for file in files.values():
            file.write_text("")
        variables = self.variables | {f"GITHUB_{name}": str(file) for name, file in files.items()}
        variables |= {name: self.fill(text, context) for name, text in step.get("env", {}).items()}
        if "UV_OFFLINE" not in variables:  # The backend would send uv to PyTorch's own index.
            variables.pop("UV_TORCH_BACKEND", None)
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, cwd=self.work, env=variables, capture_output=True, text=True)
        self.log += done.stdout + done.stderr
        self.summary += files["STEP_SUMMARY"].read_text("utf-8")
        self.variables |= _assignments(files["ENV"])
        for folder in files["PATH"].read_text().splitlines():
            self.variables["PATH"] = f"{folder}:{self.variables['PATH']}"
        return None if done.returncode else _assignments(files["OUTPUT"])

    def action(self, uses, given):
        if uses != OUR_ACTION:
            name = uses.removeprefix("actions/").partition("@")[0]
            return getattr(self, re.sub("[/-]", "_", name))(given)
        action = load("action.yml")
        inputs = {name: about["default"] for name, about in action["inputs"].items()} | given
        context = {**self.context, "inputs": inputs, "steps": {}}
        self.steps(action["runs"]["steps"], context)
        self.exit_code = self.fill(action["outputs"]["exit-code"]["value"], context)
        return None if self.failed else {}

    def checkout(self, given):
        source = self.github.others.get(given.get("repository"), self.github.repository)
        depth, folder = int(given.get("fetch-depth", 1)), self.work / given.get("path", "")
        shallow = [f"--depth={depth}"] if depth else []
        subprocess.run(["git", "clone", "-q", *shallow, source.folder.as_uri(), folder], check=True)
        if "ref" in given:
            subprocess.run(["git", "checkout", "-q", given["ref"]], cwd=folder, check=True)
        return {}

    def setup_python(self, given):
        return {"python-version": given["python-version"], "python-path": self.python}

    def cache_restore(self, given):
        caches, key = self.github.caches, given["key"]
        prefixes = [key, *given["restore-keys"].split()]
        matches = ([name for name in caches if name.startswith(prefix)] for prefix in prefixes)
        near = next(filter(None, matches), [])
        if near:
            copy(caches[key if key in caches else near[-1]], self.work / given["path"])
        return {"cache-hit": str(key in caches).lower(), "cache-primary-key": key}

    def cache_save(self, given):
        folder = self.github.folder / "caches" / str(len(self.github.caches))
        copy(self.work / given["path"], self.github.caches.setdefault(given["key"], folder))
        return {}

    def upload_artifact(self, given):
        for path in given["path"].splitlines():
            copy(self.work / path, self.github.artifacts(self.github.runs) / given["name"])
        return {}

    upload_pages_artifact = upload_artifact

    def download_artifact(self, given):
        stored = self.github.artifacts(given.get("run-id", self.github.runs))
        found = [
            a for a in stored.glob("*") if fnmatch(a.name, given.get("name") or given["pattern"])
        ]
        for artifact in found:
            copy(artifact, self.work / given.get("path", "") / (artifact.name * (len(found) > 1)))
        return {} if found or "pattern" in given else None

    def deploy_pages(self, given):
        self.page = self.github.artifacts(self.github.runs) / given["artifact_name"]
        return {}

    def github_script(self, given):
        context = {"repo": {}, "payload": self.context["github"]["event"]}
        world = {"pulls": self.github.pulls, "comments": self.github.comments, "context": context}
        command, text = [need("node"), "-e", _API], json.dumps(world | given)
        done = subprocess.run(command, input=text, cwd=self.work, capture_output=True, text=True)
        self.log += done.stderr
        if done.returncode:
            return None
        self.github.comments, outputs = json.loads(done.stdout)
        return outputs


def _assignments(file):
    found = re.findall(r"^([\w-]+)(?:=(.*)|<<(\w+)\n((?:.*\n)*?)\3)$", file.read_text(), re.M)
    return {name: line or lines.rstrip("\n") for name, line, _, lines in found}
