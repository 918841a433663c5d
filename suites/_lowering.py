"""Make the pin's own lowering options, and skip a case where the release lacks one."""

import importlib
import importlib.util
import inspect
from typing import Any

from harness import skip


class Lowering:
    """The options of a case that belongs in one flow. Only a case may import executorch."""

    def __init__(self, flow: str) -> None:
        self.flow = flow

    def find(self, module: str, name: str) -> Any:
        """Give something of the executorch package."""
        parts = ["executorch", *module.split(".")]
        paths = [".".join(parts[: count + 1]) for count in range(len(parts))]
        loaded = all(map(importlib.util.find_spec, paths)) and importlib.import_module(paths[-1])
        if not hasattr(loaded, name):
            skip(f"this pin has no {paths[-1]}.{name}", flows=[self.flow])
        return getattr(loaded, name)

    def make(self, module: str, name: str, /, **settings: Any) -> Any:
        maker = self.find(module, name)
        for setting in settings:
            if setting not in inspect.signature(maker).parameters:
                skip(f"{name} has no {setting} on this pin", flows=[self.flow])
        return maker(**settings)

    def backend(self, **settings: Any) -> Any:
        return self.make("exir", "ExecutorchBackendConfig", **settings)

    def planning(self, **settings: Any) -> Any:
        planner = self.make("exir.passes", "MemoryPlanningPass", **settings)
        return self.backend(memory_planning_pass=planner)

    def delegated_weights(self, program: Any) -> list[Any]:
        """Give the tensors that the delegates of a program hold."""
        find = self.find("exir.lowered_backend_module", "get_lowered_backend_modules")
        held = [each.original_module for each in find(program.graph_module)]
        return [weight for each in held for weight in (each.state_dict | each.constants).values()]

    def quantizer(self, **settings: Any) -> Any:
        home = "backends.xnnpack.quantizer.xnnpack_quantizer"
        config = self.make(home, "get_symmetric_quantization_config", **settings)
        return self.make(home, "XNNPACKQuantizer").set_global(config)


PORTABLE = Lowering("portable")
XNNPACK = Lowering("xnnpack")
OWN = Lowering("own")
