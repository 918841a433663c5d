"""No secret and no private path reaches a report, the record or known-failures.toml."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from standin_index import package_files, write_wheel

from harness import credentials

KEY = "-----BEGIN KEY-----\nQWxwaGFCZXRhR2FtbWE1\nRGVsdGFFcHNpbG9uMTIz\n-----END KEY-----"
SECRETS = {
    "SSH_PRIVATE_KEY": KEY,
    "DB_PASS": "back\\slash'quoted\"zq7",
    "OPENAI_APIKEY": "sk-unicodé/zq7+zq7zq7",
    "HF_TOKEN": "hf_" + "zq7" * 20,
}


def everything_written(project, *arguments):
    reports = [f"--{kind}=out/{kind}" for kind in ("markdown", "junit", "html", "trace")]
    done = project.harness(*arguments, "--retries=0", "-v", *reports, code=1)
    written = [*project.folder.glob("out/*"), *project.folder.glob(".harness/runs/*.json")]
    assert len(written) >= 5
    return done, "\n".join([done.out, *(path.read_text("utf-8") for path in written)])


def test_a_secret_is_hidden_in_every_spelling_and_where_it_straddles_a_cut(project):
    project.variables |= SECRETS
    project.suite(f"""
        import json, textwrap, urllib.parse
        VALUES = [os.environ[name] for name in {list(SECRETS)}]
        SPELLINGS = dict(
            plain=str, repr=repr, json=json.dumps, quoted=urllib.parse.quote,
            bytes=lambda v: str(v.encode()), twice=lambda v: repr(json.dumps(v)),
            indented=lambda v: textwrap.indent(v, "> "),
        )

        @case(spell=SPELLINGS)
        def raises(spell):
            raise ValueError(" ".join(map(spell, VALUES)))

        @case
        def long_message():
            raise ValueError("." * 15_970 + VALUES[-1] + "." * 15_970)

        @case
        def long_output():
            print(VALUES[-1] + "." * 7_970, file=sys.stderr)
            os.abort()
    """)
    _, written = everything_written(project, "run")
    project.harness("accept", "--reason", "old", code=0)
    written += project.read("known-failures.toml")
    assert "***" in written
    assert [part for part in ("zq7", "QWxwaGFC", "RGVsdGFF", "slash") if part in written] == []


@pytest.mark.parametrize("name", ["PWD", "OLDPWD", "TOKENIZERS_PARALLELISM", "SSH_AUTH_SOCK"])
def test_an_ordinary_variable_stays_readable(monkeypatch, name):
    monkeypatch.setenv(name, "/some/folder-1")
    assert credentials.redact("/some/folder-1") == "/some/folder-1"


def test_no_report_holds_the_home_folder(project, tmp_path):
    project.variables["HOME"] = str(tmp_path)
    project.pins(old=("10.0.0", "20.0.0"), new=("10.0.0", "20.0.0"))
    suite = project.suite("""
        @case
        def missing():
            open(os.path.dirname(__file__) + "/weights")

        @case
        def in_torch():
            print(torch.__file__, os.path.expanduser("~/notes"))
            return Example(None, (1.0,))

        @case
        def crashes():
            os.abort()
    """)
    done, written = everything_written(project, "run", "--suite", suite)
    assert str(tmp_path) not in written
    assert "'./suites/weights'" in done.cell("missing", "old")["message"]
    assert done.cell("in_torch", "old")["stdout"] == "site-packages/torch/__init__.py ~/notes\n"
    assert 'File "harness/probe/cell.py"' in done.cell("in_torch", "old")["traceback"]


def test_a_crash_quotes_its_own_reason_and_no_earlier_warning(project):
    project.suite("""
        import signal, warnings

        @case
        def silent():
            warnings.warn("this call may fail in a later release")
            os.abort()

        @case
        def segfault():
            print("error: an optional plugin is missing", file=sys.stderr)
            signal.raise_signal(signal.SIGSEGV)

        @case
        def explained():
            print("assert failed (size > 0)", file=sys.stderr)
            os.abort()
    """)
    done = project.harness("run", "--retries=0", code=1)
    messages = {name: done.cell(name)["message"] for name in ("silent", "segfault", "explained")}
    assert messages["silent"].startswith("the process was ended by SIGABRT in silent (./suites/")
    assert messages["segfault"].startswith("the process was ended by SIGSEGV in segfault (")
    assert messages["explained"] == "the process was ended by SIGABRT: assert failed (size > 0)"


def test_a_script_names_a_wheel_without_the_home_folder_and_uv_still_finds_it(project, tmp_path):
    project.variables["HOME"] = str(tmp_path)
    contents = package_files("executorch", "20.9.0", EMITS_MUL=False)
    wheel = write_wheel(tmp_path / "wheels", "executorch", "20.9.0", contents)
    project.pins(old=("10.0.0", f'{{wheel = "{wheel}"}}'))
    project.harness("repro", "cases::mul", "--script", "script.py", code=1)
    assert str(tmp_path) not in project.read("script.py")
    command = [Path(sys.executable).with_name("uv"), "run", "--script", "script.py"]
    variables = os.environ | project.variables
    done = subprocess.run(command, cwd=project.folder, env=variables, capture_output=True)
    assert b"Missing out variants" in done.stderr


def test_a_secret_that_the_suite_puts_into_the_environment_is_hidden(monkeypatch):
    """As `load_dotenv` does, after a warning at import has been redacted."""
    credentials.redact("a warning")
    monkeypatch.setenv("LATE_API_KEY", "sk-zq7zq7zq7")
    assert credentials.redact("bad key sk-zq7zq7zq7") == "bad key ***"


def test_a_printed_command_that_starts_its_paths_with_a_tilde_runs(project, tmp_path):
    project.variables["HOME"] = str(tmp_path)
    pins = project.folder / "pins.toml"
    project.folder = tmp_path / "some" / "other" / "folder"
    project.folder.mkdir(parents=True)
    done = project.harness("bump", "executorch=20.2.0", "-k", "mul", "--pins", pins, code=1)
    (line,) = [line for line in done.out.splitlines() if "$ harness repro" in line]
    assert "--pins '~/" in line
    assert "as in the record" in project.harness(*shlex.split(line)[2:], code=1).out
