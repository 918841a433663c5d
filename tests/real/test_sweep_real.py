"""The suite `sweep` as two real pins see it. One case surveys all the others, in a single child."""

import json
import re
import shutil

import pytest
from support import ROOT, Project

pytestmark = [pytest.mark.real, pytest.mark.slow]

SURVEY = """
import hashlib, json, pathlib

from _sweep import axes, cover, listing
from _sweep.build import build
from _sweep.recipe import split
from _sweep.tables import ROWS


def bits(name):
    example = build(name)
    held = [vars(module).get("value") for module in example.module.modules()]
    tensors = [*sum(example.more_args, example.args), *example.module.state_dict().values()]
    tensors += [tensor for tensor in held if tensor is not None]
    tensors = map(torch.as_tensor, tensors)  # An input may be a number.
    seen = [(t.dtype, t.shape, t.numel() and t.stride(), t.tolist()) for t in tensors]
    return hashlib.sha256(repr(seen).encode()).hexdigest()


class Together(torch.nn.Module):
    def __init__(self, examples):
        super().__init__()
        self.members = torch.nn.ModuleList(example.module for example in examples)

    def forward(self, arguments):
        return [member(*args) for member, args in zip(self.members, arguments)]


def unreached(names):
    # Arguments and scalars decide which overload a row calls. Export one case for each choice.
    deciding = lambda label: ":" in label or label.startswith(("scalar", "swapped"))
    own = [n for n in names if all(map(deciding, split(n)[1]))]
    examples, reached = [], set()
    for name in own:
        example = build(name)
        with Operators() as seen:
            example.module(*example.args)
        if (key := frozenset(seen.found)) not in reached:
            reached.add(key)
            examples.append(build(name))
    exported = torch.export.export(Together(examples), ([e.args for e in examples],))
    nodes = [*exported.graph.nodes, *exported.run_decompositions().graph.nodes]
    found = {str(node.target) for node in nodes} | set(map(str, set().union(*reached)))
    core = set()
    for name in torch._C._dispatch_get_all_op_names():
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::"):
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in operator.tags and str(operator) not in found:
                core.add(name.removeprefix("aten::"))
    return sorted(core)


class Operators(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.found.add(operator)
        return operator(*args, **(kwargs or {}))


def asked_for(row):
    works = lambda labels: listing.runs_in_eager(row, labels)
    return [sorted(labels) for cross in row.crosses for labels in cover.wanted(row, cross, works)]


@case
def survey():
    names, newest = list(listing.names()), torch.__version__.startswith("2.15")
    # The pins build in opposite orders, so a case that depends on another one shows.
    torch.manual_seed(1)
    found = {"names": names, "bits": {name: bits(name) for name in names[:: 1 if newest else -1]}}
    if newest:
        torch.manual_seed(2)
        found["reseeded"] = bits("conv2d")
        found["unreached"] = unreached(names)
        found["asked_for"] = {name: asked_for(row) for name, row in ROWS.items()}
        found["arguments"] = {name: list(row.arguments()) for name, row in ROWS.items()}
        found["shared"] = list(axes.AXIS_OF)
    pathlib.Path(FOLDER, "new.json" if newest else "old.json").write_text(json.dumps(found))
    return build("conv2d[norm_after-twice]")
"""

# The core ATen operators that no case calls, exports or decomposes to, by the reason.
UNREACHED = {
    "only a module in training mode needs it": "_embedding_bag _native_batch_norm_legit",
    "export makes the call functional": "atan2.out resize_",
    "it follows from the sizes": "sym_is_contiguous sym_numel sym_storage_offset sym_stride.int",
}
# These say how two other values meet, so they mean nothing alone.
NEVER_ALONE = {
    "other_float32",
    "swapped",
    "two_users",
    "also_returned",
    "input_returned",
}


@pytest.fixture(scope="module")
def surveys(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sweep"))
    project.pins(
        'suites = ["suites"]\nflows = ["aten"]', new=("2.15.0", "1.6.0"), old=("2.7.0", "0.6.0")
    )
    project.suite(f"FOLDER = {str(project.folder)!r}\n{SURVEY}")
    shutil.copy(ROOT / "suites" / "_common.py", project.folder / "suites")
    shutil.copytree(ROOT / "suites" / "_sweep", project.folder / "suites" / "_sweep")
    project.harness("run", "--retries", "0", code=0)
    return [json.loads(project.read(f"{pin}.json")) for pin in ("new", "old")]


@pytest.fixture(scope="module")
def cases(surveys):
    """The labels of each case, by row."""
    found = {}
    for name in surveys[0]["names"]:
        row, *labels = re.split(r"[\[-]", name.removesuffix("]"))
        found.setdefault(row, []).append(set(labels))
    return found


def test_names_are_unique_and_fit_for_selecting(surveys):
    names = surveys[0]["names"]
    assert 2400 <= len(names) == len(set(names)) <= 3000
    assert [name for name in names if not re.fullmatch(r"\w+(\[[\w.:+-]+\])?", name)] == []


def test_pins_have_the_same_names(surveys):
    new, old = surveys
    assert old["names"] == new["names"]


def test_pins_have_the_same_inputs_and_weights(surveys):
    new, old = surveys
    assert [name for name, bits in old["bits"].items() if bits != new["bits"][name]] == []


def test_another_seed_gives_other_values(surveys):
    assert surveys[0]["reseeded"] != surveys[0]["bits"]["conv2d"]


def test_every_core_operator_is_reached_or_has_a_reason(surveys):
    assert surveys[0]["unreached"] == sorted(" ".join(UNREACHED.values()).split())


def test_each_row_has_its_plain_case_and_each_argument_value_alone(surveys, cases):
    # A mistake in a table looks like a refusal by eager, and would lose cases without a word.
    for row, labels in surveys[0]["arguments"].items():
        for wanted in [set(), *({label} for label in labels)]:
            assert wanted in cases.get(row, []), (row, wanted)


def test_each_shared_value_has_a_case_of_its_own(surveys, cases):
    everything = [labels for row in cases.values() for labels in row]
    assert set().union(*everything) >= set(surveys[0]["shared"])
    assert {label for label in surveys[0]["shared"] if {label} not in everything} == NEVER_ALONE


def test_what_a_cross_asks_for_is_in_a_case_of_few_values(surveys, cases):
    for row, combinations in surveys[0]["asked_for"].items():
        assert max(map(len, cases[row])) <= 3
        for wanted in map(set, combinations):
            among = [labels for labels in cases[row] if len(wanted) > 1 or len(labels) == 1]
            assert any(wanted <= labels for labels in among), (row, wanted)
