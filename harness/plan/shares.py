"""The share of `sweep` and `programs` that a default bump runs in each flow.

A case goes to the flows whose code it can tell something about, going by its name. Where a share
has only one in so many cases, a hash chooses them, so a new case displaces no other from it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

from harness import files

SUITES = ("sweep", "programs")


@dataclass(frozen=True)
class Part:
    """One in so many of the cases whose ids match `pattern`."""

    pattern: str
    one_in: int = 1

    def has(self, case: str, flow: str) -> bool:
        matches = re.search(self.pattern, case) is not None
        return matches and int(files.key(flow, case)[:8], 16) % self.one_in == 0


def _rows(names: str, labels: str = "") -> str:
    """Match the sweep's cases of these rows that have one of these labels, if any are given."""
    having = rf"\[(.*-)?({'|'.join(labels.split())})[-\]]" if labels else r"(\[|$)"
    return f"^sweep::({'|'.join(names.split())}){having}"


def _plain(names: str) -> str:
    return f"^sweep::({'|'.join(names.split())})$"


def _themes(names: str) -> str:
    return rf"^programs::({'|'.join(names.split())})\["


_ANY = r"\w+"
_HELD = "constant buffer unsaved_buffer parameter literal of_weight"
_STRIDED = "transposed expanded sliced offset"
_SIZES = r"dynamic_\w+ unbounded_batch \w*rows_by_\w+ scalar_item"
_ALIASES = "view_read_later base_read_later"
_FACTORIES = r"full\w* zeros_like ones_like new_\w+ arange linspace eye fill scalar_tensor"
_OF_WEIGHTS = r"weight_\w+ equal_\w+"
_LINEAR = r"linear\w* functional_linear"
_CONVOLUTIONS = r"conv[123]d\w* conv_transpose\dd functional_conv\w+"
_PRODUCTS = r"mm bmm addmm matmul\w* \w*attention"
# The quantiser gives these the scale of their input.
_MOVING = (
    "relu hardtanh clamp max_pool2d avg_pool2d adaptive_avg_pool2d mean mean_kept permute "
    "transpose reshape flatten squeeze unsqueeze slice dropout clone"
)
_STATEFUL = r"writes\w* twins buffers several_buffers written_as_output"
_LAYERED = "dense images conv_blocks between_convs sequences reused_layers reused_blocks"

ADDED = {
    "portable-reinplace": [
        Part(_rows(r"index_put index_add index_copy set_index set_mask")),
        Part(_rows(_ANY, _ALIASES)),
        Part(_themes("indexed_writes")),
        # Where one write is reinplaced and another is to an input, 1.6 mixes up the outputs.
        Part(_themes("several_buffers")),
    ],
    "portable-const-prop": [
        Part(_rows(f"{_OF_WEIGHTS} rand randn random_dropout")),
        Part(_rows(_FACTORIES), 2),
        Part(_rows(_ANY, "of_weight")),
        Part(_rows(_ANY, f"{_HELD} {_STRIDED}"), 6),
        Part(_themes("constants constant_output no_input")),
        Part(_themes(f"{_STATEFUL} cond"), 5),
    ],
    "portable-external": [
        Part(_rows(_OF_WEIGHTS), 2),
        Part(_rows(_ANY, f"{_HELD} {_STRIDED}"), 5),
        Part(_themes("constants buffers several_buffers reused_layers"), 3),
    ],
    "portable-naive": [
        Part(_rows(_ANY, f"{_SIZES} {_ALIASES} returned_twice also_returned"), 8),
        Part("^programs::", 12),
    ],
    "portable-no-dim-order": [
        Part(_rows(f"clone to_format to_dtype contiguous {_FACTORIES}"), 3),
        Part(_rows(_ANY, "nhwc_before permute_before"), 4),
    ],
    "portable-saved": [Part(_plain(_ANY), 3), Part("^sweep::", 60), Part("^programs::", 16)],
    "xnnpack-per-op": [
        Part(_plain(f"{_LINEAR} {_PRODUCTS} conv2d conv1d batch_norm2d cat prelu")),
        Part(_rows("linear conv2d add", "relu_after norm_after twice shared"), 4),
    ],
    "xnnpack-to-backend": [
        Part(_plain(f"{_LINEAR} {_PRODUCTS} {_CONVOLUTIONS} {_MOVING} bilinear prelu")),
        Part(_rows(f"{_LINEAR} {_PRODUCTS}"), 4),
        Part(_rows("clone to_format bilinear prelu"), 5),
    ],
    "xnnpack-int8": [
        Part(_plain(f"{_LINEAR} {_CONVOLUTIONS} add mul cat adaptive_avg_pool2d")),
        Part(r"^sweep::(linear|conv2d|add|mul|cat)\[(bfloat16|relu_after|pad_before)\]"),
        Part(r"^sweep::(linear|conv2d)\[(norm_after|same:even|bias:False)\]"),
        Part(r"^sweep::(add|mul)\[(int32-|int64-|bool-)?scalar_(int|float|large)(-relu_after)?\]"),
        Part(r"^sweep::(add|mul)\[(int32|other_int32(-relu_after)?)\]"),
        Part(_rows(f"{_LINEAR} {_CONVOLUTIONS}", _STRIDED), 3),
        Part(_rows(f"{_LINEAR} {_CONVOLUTIONS} add mul cat"), 10),
        Part(rf"^sweep::({'|'.join(_MOVING.split())})\[(conv_before|between_convs)\]"),
        Part(_rows("cat", "conv_before moved_conv_before"), 3),
        Part(_themes(_LAYERED), 20),
    ],
    "xnnpack-dynamic-int8": [
        Part(_plain(f"{_LINEAR} {_CONVOLUTIONS}")),
        Part(r"^sweep::(linear|conv2d)\[(bfloat16|relu_after|residual)\]"),
        Part(_rows(_LINEAR), 3),
        Part(_rows(_CONVOLUTIONS), 12),
        Part(_themes("dense reused_layers"), 8),
    ],
}
"""What runs in each flow that sets an option or quantises."""

# In 1.6 many cases with these labels fail in such a flow, each for one of a few causes.
_UNQUANTISED = r"float16 \w*channels_last twice shared empty input scalar_size other_(rank0|single)"
_LEFT_OUT = {
    "xnnpack-int8": [Part(_rows(_ANY, rf"{_UNQUANTISED} \w+_norm_after norm_relu_after"))],
    "xnnpack-dynamic-int8": [Part(_rows(_ANY, rf"{_UNQUANTISED} \w+_norm_after"))],
    "portable-no-dim-order": [Part(_rows(_ANY, "memory_format:channels_last format_before"))],
}

# These neighbours are there for the sake of XNNPACK's fusions and layouts.
_FOR_XNNPACK = _rows(
    _ANY,
    r"\w*(conv|convs|linear|pool|relu|relu6|hardtanh|clamp|clamps|norm|undelegated)_(before|after) "
    r"between_\w+ other_from_conv",
)
SPARED = {
    # `portable` exports and decomposes too, so a plain case is enough to tell torch's faults apart.
    "aten": [Part(r"^sweep::\w+\["), Part(r"^programs::\w+\[(?!0\])")],
    "portable": [Part(_FOR_XNNPACK)],
}
"""What is left out of a default flow. `xnnpack` runs all of these cases."""


def added(cases: Collection[str], flow: str) -> set[str]:
    """Give those of the cases that are in the share of a flow which a bump adds."""
    return _among(cases, ADDED[flow], flow) - _among(cases, _LEFT_OUT.get(flow, []), flow)


def spared(cases: Collection[str], flow: str) -> set[str]:
    """Give those of the cases that a default flow does without.

    In `portable` an operator keeps each of its other labels, since only that flow runs its kernel.
    """
    found = _among(cases, SPARED[flow], flow)
    if flow == "portable":
        kept = {label for case in cases if case not in found for label in _own_labels(case)}
        for case in sorted(found, key=lambda case: (len(case), case)):
            if lacking := _own_labels(case) - kept:
                kept |= lacking
                found.remove(case)
    return found


def _own_labels(case: str) -> set[tuple[str, str]]:
    row, *labels = re.split(r"[\[-]", case.removesuffix("]"))
    return {(row, label) for label in labels if not re.search(_FOR_XNNPACK, f"{row}[{label}]")}


def _among(cases: Collection[str], parts: list[Part], flow: str) -> set[str]:
    return {case for case in cases if any(part.has(case, flow) for part in parts)}
