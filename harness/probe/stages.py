"""The stages of a cell, in order. A flow may leave some out, and add others of its own."""

BUILDING = ("build", "eager")
"""Only the case's own code runs in these."""
LOWERING = ("export", "decompose", "edge", "program")
"""Each of these makes a graph, which a case's `checks` can look at."""
RUNTIME = ("load", "run")
"""Native code runs in these, and prints the reason for an error in place of raising it."""

AFTER_LOWERING = (*RUNTIME, "compare")

STAGES = (*BUILDING, *LOWERING, *AFTER_LOWERING)

GUARD = "aten._assert_tensor_metadata.default"
"""The operator that export puts before a conversion. Results count it at every stage."""
DELEGATE_CALL = "executorch_call_delegate"
"""The operator that stands for the part of a graph that a backend has taken."""
