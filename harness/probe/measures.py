"""The measures that the built-in flows give. A flow may add others of its own."""

TIMED = ("latency", "lowering_time")
"""In seconds. These are measured only where they have a budget."""
SIZES = ("program_size", "planned_memory")
"""These belong to a whole program, so a member of a pack has neither."""
BYTES = (*SIZES, "data_size")
LESS_IS_WORSE = ("snr_db", "delegated", "quantized_tensors")
UNREACHED = "unreached"
"""Names the budget for changed functions that did not run, which belongs to no one cell."""

BUILT_IN = (*BYTES, "undelegated", *TIMED, *LESS_IS_WORSE)

PERCENTAGE = r"^[+-]?([0-9]{1,9}(\.[0-9]{0,9})?|\.[0-9]{1,9})%$"
"""How a budget is written as a share of the baseline's figure."""
