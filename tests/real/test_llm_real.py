"""`builtin:llm`: its decoders agree with eager at every step, and a lost cache write fails them."""

import re

import pytest
from support import ROOT, Project

pytestmark = pytest.mark.real

# These cases are appended to a copy of the suite. The values of the third single token, which is
# the fourth call, never reach the cache.
PLANTED = """
import dataclasses
from unittest import mock

def losing_a_write():
    from executorch.examples.models.llama.attention import KVCache
    from executorch.examples.models.llama.source_transformation.custom_kv_cache import CustomKVCache

    def forgetful(update):
        return lambda self, at, k, v: update(self, at, k, v * (at != PROMPT + 2))

    for cache in (KVCache, CustomKVCache):
        mock.patch.object(cache, "update", forgetful(cache.update)).start()

def in_the_program(example):
    def lower(module, args):
        losing_a_write()
        program = example.lower(module, args)
        mock.patch.stopall()  # The comparison runs eager again.
        return program

    return dataclasses.replace(example, lower=lower)

@case
def lost_in_float():
    return in_the_program(llama_float())

@case
def lost_in_4_bits():
    return in_the_program(llama_8da4w())

@case
def lost_in_eager_too():
    losing_a_write()
    return llama_float()
"""


def run_copy(folder, chosen):
    """Run cases of the suite without transformers, so in an environment that other tests have."""
    project = Project(folder)
    project.pins('suites = ["suites"]', stable=("2.15.0", "1.6.0"))
    text = (ROOT / "suites" / "llm.py").read_text("utf-8")
    project.write("suites/llm.py", re.sub(r"(?m)^needs\(.*", "", text) + PLANTED)
    return project.harness("run", "-k", " or ".join(chosen), "--retries", 0, "--workers", 1, code=1)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    chosen = ["llama_float", "lost_in_float", "lost_in_eager_too", "embedding_int32[4]"]
    return run_copy(tmp_path_factory.mktemp("llm"), chosen)


def assert_decodes(result):
    """The case has passed, with the logits of a prompt of four tokens and of eight steps."""
    assert result["outcome"] == "passed", result["message"]
    outputs = [each for each in result["answers"]["values"] if each["name"].startswith("output")]
    assert [each["shape"] for each in outputs] == [[1, 4, 96]] + [[1, 1, 96]] * 8


def assert_fails_from_the_lost_write(result):
    assert result["signature"] == "compare: values", result["message"]
    assert "output 0 of call 4 " in result["message"]


def test_a_float_decoder_agrees_with_eager_for_eight_steps(done):
    assert_decodes(done.cell("llama_float"))


def test_a_write_that_the_program_loses_fails_at_that_step(done):
    assert_fails_from_the_lost_write(done.cell("lost_in_float"))


def test_a_write_that_eager_loses_too_fails_against_the_model_without_a_cache(done):
    result = done.cell("lost_in_eager_too")
    assert result["signature"] == "build: ValueError"
    assert "without a cache" in result["message"]


def test_an_embedding_runs_as_one_quantised_kernel(done):
    assert done.cell("embedding_int32[4]")["outcome"] == "passed"


@pytest.mark.slow
def test_a_4_bit_decoder_agrees_with_eager_unless_it_loses_a_write(tmp_path):
    done = run_copy(tmp_path, ["llama_8da4w", "lost_in_4_bits"])
    assert_decodes(done.cell("llama_8da4w"))
    assert done.cell("llama_8da4w")["delegated"] > 0
    assert_fails_from_the_lost_write(done.cell("lost_in_4_bits"))


@pytest.mark.slow
def test_the_whole_suite_passes_and_an_old_release_skips_it(real_project):
    real_project.pins('suites = ["builtin:llm"]', old=("2.7.0", "0.6.0"), new=("2.15.0", "1.6.0"))
    new = real_project.harness("run", "--pin", "new", code=0).record["results"]
    assert [each["outcome"] for each in new] == ["passed"] * 9
    old = real_project.harness("run", "--pin", "old", code=3).record["results"]
    assert ["is older than" in each["message"] for each in old] == [True] * 9, old
