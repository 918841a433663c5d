"""The measures that the built-in flows give. A flow may add others of its own."""

TIMED = ("latency", "lowering_time")
"""In seconds. These are measured only where they have a budget."""
SIZES = ("program_size", "planned_memory")
"""In bytes. These belong to a whole program, so a member of a pack has neither."""
LESS_IS_WORSE = ("snr_db", "delegated", "quantized_tensors")

BUILT_IN = (*SIZES, "undelegated", *TIMED, *LESS_IS_WORSE)

PERCENTAGE = r"^[+-]?([0-9]{1,9}(\.[0-9]{0,9})?|\.[0-9]{1,9})%$"
"""How a budget is written as a share of the baseline's figure."""
