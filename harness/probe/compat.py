"""Every difference between versions of torch and executorch. Most are chosen by feature."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.probe.authoring.cases import skip


@dataclass(frozen=True)
class Identity:
    """The version, folder and commit of an imported package."""

    version: str
    path: str
    commit: str | None


def has_module(name: str) -> bool:
    parent = name.rpartition(".")[0]
    return (not parent or has_module(parent)) and importlib.util.find_spec(name) is not None


def identify(name: str) -> Identity | None:
    """Import a package and say which one it is. Only executorch may be absent."""
    if name != "torch" and not has_module(name):
        return None
    path = next(iter(importlib.import_module(name).__path__))
    if not has_module(f"{name}.version"):  # An editable executorch has no version.py.
        return Identity(importlib.metadata.version(name), path, None)
    version = importlib.import_module(f"{name}.version")
    return Identity(str(version.__version__), path, getattr(version, "git_version", None))


def predates(since: Mapping[str, str]) -> str | None:
    """Say which package is older than the first release that had something.

    This goes by version: by feature, a release that lost something would skip, not fail.
    """
    for name, first in since.items():
        loaded = identify(name) if name in ("torch", "executorch") else None
        version = loaded.version if loaded else importlib.metadata.version(name)
        if _release(version) < _release(first):
            return f"{name} {version} is older than {first}"
    return None


def _release(version: str) -> list[int]:
    """Give a version's three numbers. A nightly counts as the release that it leads to."""
    numbers = re.split(r"[^\d.]", version)[0].strip(".").split(".")
    return [*map(int, numbers), 0, 0][:3]


def xnnpack_quantizer_module() -> str:
    """Name the module of XNNPACK's quantizer, which moved from torch to executorch in 0.6.0."""
    own = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
    return own if has_module(own) else "torch.ao.quantization.quantizer.xnnpack_quantizer"


def xnnpack_guide_has_passes() -> bool:
    """Say whether XNNPACK's guide runs passes before partitioning, as it does from 1.5 on.

    A commit has the version of the wheel beneath it, so there its example tells. This leaves
    `exir` unimported, so that a script can quote an import that fails.
    """
    exir = importlib.util.find_spec("executorch.exir")
    if not (exir and exir.origin and predates({"executorch": "1.5"})):
        return True
    example = Path(exir.origin).parents[1] / "examples" / "xnnpack" / "aot_compiler.py"
    return example.is_file() and b"get_transform_passes" in example.read_bytes()


def cortex_m_has_config() -> bool:
    """Say whether Cortex-M has an edge config of its own. Its guide for 1.4 spells one out."""
    return has_module("executorch.backends.cortex_m.edge_compile_config")


def cortex_m_passes_are_a_transform() -> bool:
    """Say whether `CortexMPassManager` can be given as `transform_passes`, as in 1.6."""
    from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager

    program = inspect.signature(CortexMPassManager).parameters.get("exported_program")
    return program is None or program.default is None


def tosa_serializer() -> Any:
    """Give the class that the Arm backend's visitors write to. In 1.6 it is the backend's own."""
    pool = "executorch.backends.arm.tosa.constant_pool"
    if has_module(pool):
        return importlib.import_module(pool).TosaSerializerWithConstantPool
    return importlib.import_module("tosa_serializer").TosaSerializer


def vulkan_guide_uses_to_backend() -> bool:
    """Say whether Vulkan's guide calls `to_edge` and then `to_backend`, as it does before 1.0.1."""
    return bool(predates({"executorch": "1.0.1"}))


def vulkan_operators() -> list[Any]:
    """Give the keys of Vulkan's table of operators, which moved in 0.5.0."""
    if has_module(registry := "executorch.backends.vulkan.op_registry"):
        return list(importlib.import_module(registry).vulkan_supported_ops)
    table = importlib.import_module("executorch.backends.vulkan.partitioner.supported_ops")
    return list(table.enumerate_supported_ops()._ops)


def pt2e(quantizer: Any) -> Any:
    """Give the module of the prepare and convert that go with a quantizer.

    executorch's quantizers moved from torch's classes onto torchao's in 0.7.0.
    """
    on_torchao = any(base.__module__.startswith("torchao.") for base in type(quantizer).__mro__)
    home = "torchao.quantization.pt2e" if on_torchao else "torch.ao.quantization"
    return importlib.import_module(f"{home}.quantize_pt2e")


def export_for_pt2e() -> Any:
    """Give the export whose graph PT2E works on, or None where that is the ordinary one."""
    import torch

    return getattr(torch.export, "export_for_training", None)


def guards_optional() -> bool:
    """Say whether `ExportedProgram.module` takes `check_guards`, as it does from torch 2.9 on."""
    import torch

    return "check_guards" in inspect.signature(torch.export.ExportedProgram.module).parameters


def initialises_buffers() -> bool:
    """Say whether a pass can keep the initial values of mutable buffers, as from 0.6.0 on."""
    return has_module("executorch.exir.passes.init_mutable_pass")


def registered_backends() -> set[str] | None:
    """Name the runtime's backends, or give None where it cannot list them, as before 0.6.0."""
    from executorch.runtime import Runtime

    registry = getattr(Runtime.get(), "backend_registry", None)
    return None if registry is None else set(registry.registered_backend_names)


def loads_data() -> bool:
    """Say whether `Runtime` takes a `.ptd` file."""
    from executorch.runtime import Runtime

    return "data_path" in inspect.signature(Runtime.load_program).parameters


def maps_initial_state() -> bool:
    """Say whether the runtime can read a mutable buffer's initial value from a mapped file.

    Before 0.7.0 `MmapDataLoader` has no `load_into`. Nothing in Python shows that but the version.
    """
    return not predates({"executorch": "0.7"})


def loads_every_method() -> bool:
    """Say whether `Runtime` loads all methods as it opens a program, as it does before 1.0."""
    from executorch.extension.pybindings import portable_lib

    return not hasattr(portable_lib, "_load_program")


def load_methods(
    source: Path | bytes, data: Path | None, names: list[str], shared_memory: bool
) -> dict[str, Any]:
    """Give, for each method of a `.pte` file, a function from its inputs to its outputs.

    The C++ `Module` that apps use gives each method its own memory, unless it is asked to share.
    A Python `Program` has one arena for all its methods, so each method gets its own `Program`.
    From 1.0 to 1.4 only the binding of `Module` takes a `.ptd` file, and before that none does.
    """
    from executorch.runtime import Runtime

    if data and not loads_data():
        from executorch.extension.pybindings.portable_lib import _load_for_executorch

        if "data_path" not in str(_load_for_executorch.__doc__):
            skip("this release's Python runtime cannot load a .ptd file")
        module = _load_for_executorch(str(source), data_path=str(data))
        return {name: partial(module.run_method, name) for name in names}

    def execute(method: Any, _keep_alive: Any, inputs: list[Any]) -> Any:
        return method.execute(inputs)

    load = partial(Runtime.get().load_program, source, **({"data_path": data} if data else {}))
    programs = dict.fromkeys(names, load()) if shared_memory else {name: load() for name in names}
    return {name: partial(execute, each.load_method(name), each) for name, each in programs.items()}
