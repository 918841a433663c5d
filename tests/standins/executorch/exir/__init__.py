"""A stand-in for executorch's lowering. Its "program" is the pickled module."""

import pickle
from types import SimpleNamespace

from torch.export import ExportedProgram

REMOVES_GUARD = False
EMITS_MUL = True
PLANNED_BYTES = 100  # For each operator.


class SpecViolationError(Exception):
    pass


class Manager:
    def __init__(self, program):
        self._program = program

    def exported_program(self):
        return self._program

    def to_executorch(self):
        if "mul" in self._program.ops and not EMITS_MUL:
            raise RuntimeError("Missing out variants: {'aten::mul'}")
        self.buffer = pickle.dumps(self._program.eager)
        plan = SimpleNamespace(non_const_buffer_sizes=[0, PLANNED_BYTES * len(self._program.ops)])
        self.executorch_program = SimpleNamespace(execution_plan=[plan])
        return self


def to_edge(program):
    ops = [op for op in program.ops if not (REMOVES_GUARD and op == "_assert_tensor_metadata")]
    for op in ops:
        if op in ("_assert_tensor_metadata", "unfold"):
            raise SpecViolationError(f"Operator torch._ops.aten.{op}.default is not canonical")
    return Manager(ExportedProgram(program.eager, ops))


def to_edge_transform_and_lower(program, partitioner, transform_passes=None):
    return to_edge(program)
