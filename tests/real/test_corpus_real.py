"""The suites `operators` and `models`. One run serves every test, since imports are most of it."""

import pytest
from support import ROOT, Project

pytestmark = [pytest.mark.real, pytest.mark.slow]

# Each of these is appended to a copy of its suite, to go through all of its cases in one child.
SWEEP_OPERATORS = """
from harness import case

samples = functools.cache(samples)

@case
def sweep():
    from harness.probe.authoring.cases import Skip

    skipped, trivial, unrepeatable = [], [], []
    for entry in op_db:
        try:
            built = build(f"op[{label(entry, 0)}]")
        except Skip:
            skipped.append(entry.name)
            continue
        first, second = (built.module(*(x.clone() for x in built.args)) for _ in range(2))
        if built.check_values:
            try:
                torch.testing.assert_close(first, second, equal_nan=True)
            except AssertionError:
                unrepeatable.append(entry.name)
        if built.args and max(x.numel() for x in built.args) < 2:
            trivial.append(entry.name)
    assert not unrepeatable, unrepeatable
    assert len(skipped) == 11, skipped
    assert trivial == ["item", "linspace", "logspace"], trivial  # These take only scalars.
    return Example(torch.nn.ReLU(), (torch.ones(2),))
"""
SWEEP_MODELS = """
@case
def sweep():
    for build in (mobilenet_v2, mobilenet_v3, resnet, convnext, vit, bert, gpt2, llama, whisper):
        built = build()
        assert built.module(*built.args).std() > 0.03, build.__name__
    return Example(torch.nn.ReLU(), (torch.ones(2),))

@case
def sweep_deaf_model():
    layers = torch.nn.Threshold(1e9, 0.0), torch.nn.Conv2d(3, 4, 1)  # The input is lost.
    return example(torch.nn.Sequential(*layers), images)
"""
ENTRIES = [
    "add",
    "add-2",
    "bernoulli",
    "empty_like",
    "nn.functional.bilinear",
    "nn.functional.feature_alpha_dropout.without_train",
    "sparse.mm.reduce",
]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("corpus"), HARNESS_SUITE_SAMPLES=2)
    project.pins(
        'suites = ["builtin:operators", "builtin:models", "suites"]\nflows = ["portable"]',
        stable=("2.15.0", "1.6.0"),
    )
    for source, name, more in [
        ("_common", "_common", ""),
        ("operators", "all_entries", SWEEP_OPERATORS),
        ("models", "all_networks", SWEEP_MODELS),
    ]:
        text = (ROOT / "suites" / f"{source}.py").read_text("utf-8")
        project.write(f"suites/{name}.py", text + more)
    chosen = [*(f"operators::op[{name}]" for name in ENTRIES), "models::llama", "::sweep"]
    return project.harness("run", "-k", " or ".join(chosen), "--retries", "0", code=1)


def cell(done, case):
    (found,) = [result for result in done.record["results"] if result["case"] == case]
    return found


def test_the_suites_packages_do_not_move_the_pin(done):
    pin = done.record["pins"]["stable"]
    loaded = {name: version.partition("+")[0] for name, version in pin["loaded"].items()}
    assert loaded == {"torch": "2.15.0", "executorch": "1.6.0"}
    assert {"expecttest", "torchvision", "transformers"} <= pin["packages"].keys()


def test_every_entry_is_listed_once_for_each_sample(done):
    cases = done.record["pins"]["stable"]["cases"]
    assert sum(case.startswith("operators::") for case in cases) == 2 * 703


def test_a_further_sample_is_another_sample(done):
    first, second = done.cell("op[add]"), done.cell("op[add-2]")
    assert first["outcome"] == second["outcome"] == "passed"
    assert first["digests"]["program"] != second["digests"]["program"]


@pytest.mark.parametrize(
    ("name", "values_checked"),
    [
        ("add", True),
        ("bernoulli", False),
        ("empty_like", False),
        ("nn.functional.feature_alpha_dropout.without_train", True),  # Seeded, yet not random.
    ],
)
def test_only_undefined_values_go_unchecked(done, name, values_checked):
    result = done.cell(f"op[{name}]")
    assert result["outcome"] == "passed", result
    assert ("outputs" in result["digests"]) is values_checked


def test_an_operator_that_does_not_lower_fails_and_is_named(done):
    result = done.cell("op[nn.functional.bilinear]")
    assert result["signature"] == "edge: SpecViolationError aten._trilinear"


def test_a_sparse_input_is_skipped_with_the_reason(done):
    result = done.cell("op[sparse.mm.reduce]")
    assert result["outcome"] == "skipped"
    assert "sparse" in result["message"]


@pytest.mark.parametrize("suite", ["all_entries", "all_networks"])
def test_every_case_builds_and_can_show_a_wrong_answer(done, suite):
    result = cell(done, f"{suite}::sweep")
    assert result["outcome"] == "passed", result["message"]


def test_a_model_that_ignores_its_input_is_refused(done):
    result = done.cell("sweep_deaf_model")
    assert (result["outcome"], result["stage"]) == ("failed", "build")
    assert "any backend would match" in result["message"]


def test_a_decoder_lowers_and_matches_eager(done):
    result = done.cell("llama")
    assert result["outcome"] == "passed", result
    assert result["ops"]["edge"] > 100
