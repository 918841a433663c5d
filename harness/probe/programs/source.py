"""Write a program as plain torch source, and make a case of such source inside a pin."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from harness.probe.authoring.cases import Example, skip
from harness.probe.flows.trial import run_source
from harness.probe.programs.model import Dynamic, Layer, Leaf, Program, Step

CASE = "example"
_SCAN = "torch._higher_order_ops.scan"
# By the text that needs each, in the order in which they are written.
_IMPORTS = {
    "torch": "import torch",
    "F.": "import torch.nn.functional as F",
    "control_flow.": "from functorch.experimental import control_flow",
    "nn.": "from torch import nn",
    "scan(": f"from {_SCAN} import scan",
    "while_loop(": "from torch._higher_order_ops.while_loop import while_loop",
    "Dim(": "from torch.export import Dim",
}
_SAMPLE = '''
def sample(name, shape, dtype=torch.float32, low=-2, high=2):
    """Draw the same values on every version of torch. Every dtype holds them exactly."""
    rng, steps = random.Random("{seed} " + name), 64 if dtype.is_floating_point else 1
    whole = [rng.randint(int(low * steps), int(high * steps)) for _ in range(math.prod(shape))]
    return (torch.tensor(whole, dtype=torch.float32) / steps).to(dtype).reshape(shape)
'''
_SEEDED = """
def seeded(name, layer):
    for key, weight in layer.state_dict().items():
        if weight.is_floating_point():
            values = sample(f"{name}.{key}", weight.shape, low=0.5 if key == "running_var" else -2)
            weight.copy_(values / 2 ** (math.prod(weight.shape[1:]).bit_length() // 2))
    return layer
"""
# The tolerance of a program that rounds to one of these dtypes, whatever the dtype of its outputs.
_TOLERANCES = {"bfloat16": 0.25, "float16": 0.04, "float32": 1e-4}


def render(program: Program, is_suite: bool = False) -> str:
    """Write a program as Python source, in which the function `CASE` returns its `Example`.

    With `is_suite`, the source registers that function as a case.
    """
    parts = [_SAMPLE.format(seed=program.seed)] if program.leaves or program.layers else []
    parts += [_SEEDED] if program.layers else []
    parts.append("\n".join(_module(program)))
    parts.append("@case\n" * is_suite + "\n".join(_case(program)))
    code = "\n\n\n".join(part.strip() for part in parts)
    imports = ["import math\nimport random\n"] if "sample(" in code else []
    imports += [line for text, line in _IMPORTS.items() if text in code or text == "torch"]
    imports.append(f"\nfrom harness import Example{', case' * is_suite}")
    return "\n".join(imports) + f"\n\n\n{code}\n"


def load(source: str) -> Example:
    """Execute the source that `render` wrote, and give its `Example`.

    The source gets a module and a file name of its own, as tracers expect.
    """
    name = f"program_{hashlib.sha256(source.encode()).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    try:
        run_source(source, f"{name}.py", vars(module))
    except ModuleNotFoundError as error:
        if error.name == _SCAN:
            skip("this torch has no scan")
        raise
    example: Example = vars(module)[CASE]()
    return example


def module_source(nn: str, held: list[str], inputs: list[str], forward: list[str]) -> list[str]:
    """Write the class `Model`, from the lines of its `__init__` and of its `forward`.

    `nn` is how the source spells `torch.nn`.
    """
    init = ["def __init__(self):", *_indented(["super().__init__()", *held]), ""] if held else []
    methods = [*init, f"def forward({', '.join(['self', *inputs])}):", *_indented(forward)]
    return [f"class Model({nn}.Module):", *_indented(methods)]


def holding(nn: str, attribute: str, kind: str, value: str) -> str:
    """Write the line of `__init__` that stores a parameter, a buffer or a plain attribute."""
    if kind == "buffer":
        return f'self.register_buffer("{attribute.removeprefix("self.")}", {value})'
    return f"{attribute} = {f'{nn}.Parameter({value})' if kind == 'parameter' else value}"


def tuple_source(items: Sequence[str], width: int) -> str:
    """Write a tuple of expressions, on one line if that fits in `width`."""
    line = f"({', '.join(items)}{',' * (len(items) == 1)})"
    return line if len(line) <= width else "(\n" + "".join(f"    {i},\n" for i in items) + ")"


def _module(program: Program) -> list[str]:
    held = [line for layer in program.layers for line in _layer(layer)]
    state = [leaf for leaf in program.leaves if not leaf.is_input]
    held += [holding("nn", leaf.value.name, leaf.kind, _tensor(leaf, 0)) for leaf in state]
    inputs = [leaf.value.name for leaf in program.leaves if leaf.is_input]
    return module_source("nn", held, inputs, _statements(program.steps, ", ".join(program.outputs)))


def _statements(steps: Sequence[Step], returns: str) -> list[str]:
    lines = []
    for step in steps:
        for body in step.bodies:
            lines.append(f"def {body.name}({', '.join(map(str, body.parameters))}):")
            lines += [*_indented(_statements(body.steps, body.returns)), ""]
        lines += step.code.splitlines()
    return [*lines, f"return {returns}"]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def _layer(layer: Layer) -> Iterator[str]:
    code = f'seeded("{layer.name.removeprefix("self.")}", {layer.code})'
    code += f".to(torch.{layer.dtype})" * (layer.dtype != "float32")
    yield f"{layer.name} = {code}{'.to(memory_format=torch.channels_last)' * layer.channels_last}"
    if layer.tied_to:
        yield f"{layer.name}.weight = {layer.tied_to}.weight"


def _tensor(leaf: Leaf, call: int) -> str:
    value = leaf.value
    low, high = leaf.ranges[call % len(leaf.ranges)]
    if leaf.kind == "number":
        return repr(low)
    shape = [size if isinstance(size, int) else size.sizes[call] for size in value.shape]
    if leaf.layout == "transposed":
        shape[-2:] = shape[-1], shape[-2]
    name = f"{value.name}/{call}" if leaf.is_input else value.name.removeprefix("self.")
    arguments = [f'"{name}"', str(tuple(shape))]
    arguments += [f"torch.{value.dtype}"] * (value.dtype != "float32")
    arguments += [f"low={low}, high={high}"] * ((low, high) != (-2, 2))
    layouts = {"channels_last": ".to(memory_format=torch.channels_last)", "transposed": ".mT"}
    return f"sample({', '.join(arguments)}){layouts.get(leaf.layout, '')}"


def _case(program: Program) -> Iterator[str]:
    inputs = [leaf for leaf in program.leaves if leaf.is_input]
    yield f"def {CASE}():"
    options = []
    for call in range(program.calls):
        yield from _indented(_assigned(f"call{call}", [_tensor(leaf, call) for leaf in inputs]))
    if program.calls > 1:
        options.append(f"more_args=[{', '.join(f'call{n}' for n in range(1, program.calls))}]")
    dynamic = [
        {axis: size for axis, size in enumerate(leaf.value.shape) if isinstance(size, Dynamic)}
        for leaf in inputs
    ]
    for size in dict.fromkeys(size for axes in dynamic for size in axes.values()):
        yield f'    {size.name} = Dim("{size.name}", min={min(size.sizes)}, max={max(size.sizes)})'
    if any(dynamic):
        specs = [", ".join(f"{n}: {size.name}" for n, size in axes.items()) for axes in dynamic]
        yield from _indented(_assigned("shapes", [f"{{{s}}}" if s else "None" for s in specs]))
        options.append("dynamic_shapes=shapes")
    dtypes = {value.dtype for value in program.values.values() if value.floating}
    if dtypes - {"float32"} and (coarse := [t for d, t in _TOLERANCES.items() if d in dtypes]):
        options.append(f"atol={coarse[0]}, rtol={coarse[0]}")
    options += ["alone=True"] * program.alone
    yield f"    return Example({', '.join(['Model().eval()', 'call0', *options])})"


def _assigned(name: str, items: Sequence[str]) -> list[str]:
    return f"{name} = {tuple_source(items, 93 - len(name))}".splitlines()
