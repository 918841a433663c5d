"""Guess from a change's own text, with no result to go by, which cells are likeliest to show it.

A wrong guess only costs time, since no cell is left out for it.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from harness import files
from harness.envs.code_change import CodeChange
from harness.plan import shares
from harness.plan.cells import Cell
from harness.plan.sample import SweepPart
from harness.probe.flows.flow import TORCH_STEPS, Flow
from harness.probe.imports import IMPORTS
from harness.results.changed_code import TEST
from harness.results.names import CaseId

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+[dD]?")
_OPERATOR = re.compile(r"\baten(?:\.|::)(\w+)")
_QUANTISING = re.compile("quant|qparam|qarg|rescale|zero_point", re.IGNORECASE)
_LONGEST_NAME = 5  # In words.
# How much it says that a name is in the title of what changed (its file, and its class or
# function), is an operator in the changed statements or around them, or is any other name there.
# A method's name says less than its class's, and the conditions of a statement as much as itself.
_TITLE, _METHOD, _EDITED_OPERATOR, _NEAR_OPERATOR, _EDITED, _NEAR = 4.0, 1.5, 5.0, 2.0, 1.0, 0.3
# A case outside the sweep takes about five times as long, so its names count for less.
_OUTSIDE_THE_SWEEP = 0.6
# Code that names more operators than this is about operators in general.
_MOST_OPERATORS = 8
# Each flow's server takes as long to start as many cells do, so the flows set out in turn.
_HEAD_START, _UNLIKELY = 10, 100
# A language model takes as long as a hundred packed cells, so it waits for so many others.
_BEFORE_AN_LLM = 600


def reaching_flows(change: CodeChange, flows: Mapping[str, Flow]) -> dict[str, Flow]:
    """Give the flows that exist to test a folder in which something changed."""
    paths = [PurePosixPath(path) for path in _installed(change)]
    return {
        name: flow
        for name, flow in flows.items()
        if any(p.is_relative_to(f"executorch/{folder}") for p in paths for folder in flow.sources)
    }


def concerned_part(change: CodeChange, flow: Flow, known: Collection[str]) -> SweepPart:
    """Give those of the `known` operators that a change in a flow's own folders is about.

    A pass names the operators that it makes too, so its title counts before its body does. Code
    that names none may concern any, and so brings the sample.
    """
    stems, found, general = {operator: _stem(operator) for operator in known}, set[str](), False
    for file, edit in change.functions:
        if not flow.is_meant_for(file.file) or (edit.passive and not edit.users):
            continue
        titled = _names(f"{PurePosixPath(file.file).stem} {edit.function.partition('.')[0]}")
        titled &= {*stems.values()}
        # In `batch_norm`, `norm` is no operator of its own.
        longest = {name for name in titled if not any(name in o for o in titled - {name})}
        edited, near = (
            {*_operators(text)} & {*stems.values()} for text in (edit.text, edit.context)
        )
        named = longest | edited if longest else edited or near
        named = named if len(named) <= _MOST_OPERATORS else longest
        found, general = found | named, general or not (named or file.kind == TEST)
    operators = frozenset(operator for operator, stem in stems.items() if stem in found)
    return SweepPart(sample=general or not operators, operators=operators)


def telling_first(
    cells: Sequence[Cell], flows: Mapping[str, Flow], change: CodeChange | None, baseline: str
) -> dict[tuple[str, str], int]:
    """Number the candidate's cases and flows from 0, the likeliest to show a change first.

    In each flow, cases that share names with the change alternate with a broad choice of all. A
    language model goes early only if a folder of the change is named for it.
    """
    by_flow: dict[str, dict[str, Collection[str]]] = defaultdict(dict)
    # The baseline says what each case runs, since the change may break the candidate's answer.
    sound = next((cell.pin for cell in cells if cell.id.pin == baseline), None)
    operators = sound.operators() if sound and change else {}
    folders = _names(" ".join(path.rpartition("/")[0] for path in _installed(change)))
    places: dict[tuple[str, str], float] = {}
    for cell in (cell for cell in cells if cell.id.pin != baseline):
        if cell.suite.is_llm:
            shared = len(_names(cell.id.case) & folders)
            places[cell.id.case, cell.id.flow] = 1 / shared if shared else _BEFORE_AN_LLM
        else:
            by_flow[cell.id.flow][cell.id.case] = operators.get(cell.id.case, ())
    weights, likely = _weights(change), _likeliest_flows({f: flows[f] for f in by_flow}, change)
    modules = {_module(path) for path in _installed(change)}
    for flow, cases in by_flow.items():
        turn = likely.index(flow) if flow in likely else _UNLIKELY
        # A new release may break any flow, but a change's later flows mostly repeat its first.
        wait = (turn + 1) ** 2 if change else 1
        broad = _spread(dict.fromkeys(cases, 1.0))
        alike = _spread(_scores(cases, weights)) if weights else {}
        for case in cases:
            place = min(broad[case] + 0.5, alike.get(case, math.inf)) + 1 + turn * _HEAD_START
            places[case, flow] = 0 if CaseId.parse(case).name in modules else place * wait
    return {cell: number for number, cell in enumerate(sorted(places, key=places.__getitem__))}


def _installed(change: CodeChange | None) -> list[str]:
    changed = change.files if change else []
    return [path for file in changed if file.kind != TEST for path in file.installed]


def _module(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _likeliest_flows(flows: Mapping[str, Flow], change: CodeChange | None) -> list[str]:
    """List the flows that are likely to meet a change. Cheap ones that give answers go first."""
    paths, meant = _installed(change), reaching_flows(change, flows) if change else {}
    if meant and all(path.startswith("executorch/backends/") for path in paths):
        flows = meant
    elif change and change.alone and all(path.startswith("executorch/") for path in paths):
        flows = {name: flow for name, flow in flows.items() if flow.steps != TORCH_STEPS}
    edits = [edit for _, edit in change.functions] if change else []
    quantising = _QUANTISING.search(" ".join([*paths, *(f"{e.function} {e.text}" for e in edits)]))

    def cost(name: str) -> tuple[int, ...]:
        flow, suits = flows[name], "int8" in name or not quantising
        answers = flow.runs and name != IMPORTS
        sampled = bool(flow.operators), name in shares.ADDED
        return name not in meant, not answers, not suits, *sampled, len(flow.steps)

    return sorted(flows, key=cost)


def _weights(change: CodeChange | None) -> Counter[str]:
    """Weigh each name in a change by where it stands. The highest weight counts."""
    weights: Counter[str] = Counter()
    for file in change.files if change else []:
        found: list[tuple[Iterable[str], float]] = [(_names(PurePosixPath(file.file).stem), _TITLE)]
        for edit in file.edits:
            found += [
                (_names(edit.function.partition(".")[0]), _TITLE),
                (_names(edit.function), _METHOD),
                (_operators(f"{edit.text} {edit.conditions}"), _EDITED_OPERATOR),
                (_operators(edit.context), _NEAR_OPERATOR),
                (_names(f"{edit.text} {edit.conditions}"), _EDITED),
                (_names(edit.context), _NEAR),
            ]
        for names, weight in found:
            weights |= Counter(dict.fromkeys(names, weight))
    return weights


def _scores(cases: Mapping[str, Collection[str]], weights: Mapping[str, float]) -> dict[str, float]:
    """Score cases by the names that they share with a change. A rare name counts for more."""
    shared = {
        case: (_names(case) | {*map(_stem, operators)}) & weights.keys()
        for case, operators in cases.items()
    }
    counts = Counter(name for names in shared.values() for name in names)
    worth = {name: weights[name] * math.log(len(cases) / n) for name, n in counts.items()}
    # Squares, so that one strong match outweighs many that a long name has by chance.
    scores = {
        case: math.hypot(*(worth[n] for n in sorted(names))) for case, names in shared.items()
    }
    return {
        case: score * (1 if cases[case] else _OUTSIDE_THE_SWEEP)
        for case, score in scores.items()
        if score
    }


def _spread(scores: Mapping[str, float]) -> dict[str, int]:
    """Number cases by score, so that each further case of one function or operator counts less."""
    taken: Counter[str] = Counter()
    places = {}
    for case in sorted(scores, key=lambda case: (-scores[case], len(case), case)):
        taken[family := case.partition("[")[0]] += 1
        # A hash mixes the suites, and keeps the modules of one package together for their pack.
        mixed = files.key(family.rpartition(".")[0] or family)
        places[case] = -scores[case] / math.sqrt(taken[family]), mixed, case
    return {case: number for number, case in enumerate(sorted(places, key=places.__getitem__))}


def _names(text: str) -> set[str]:
    """Give each run of words within an identifier, joined: `MaxPool2d` has `maxpool` and `pool`."""
    found = set()
    for identifier in set(re.findall(r"\w+", text)):
        words = [word.lower() for word in _WORD.findall(identifier)]
        for start in range(len(words)):
            found |= {"".join(words[start : start + n + 1]) for n in range(_LONGEST_NAME)}
    return {name for name in found if len(name) > 1 and not name.isdigit()}


def _operators(text: str) -> list[str]:
    return [_stem(f"aten.{name}") for name in _OPERATOR.findall(text)]


def _stem(operator: str) -> str:
    """Reduce an operator to what its spellings share: `aten.native_group_norm_` is `groupnorm`."""
    name = [*operator.split("."), ""][1].strip("_").removesuffix("_copy").removeprefix("native_")
    return name.replace("_", "").lower()
