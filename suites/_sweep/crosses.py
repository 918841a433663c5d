"""Which shared values each family of operators is crossed with.

The crossing is dense where XNNPACK delegates the operator or a pass rewrites it, and a sample
elsewhere. A cross of one group puts each value in a case of its own.
"""

from _sweep import axes
from _sweep.rows import ARGUMENTS, Cross

DTYPES = axes.REAL_DTYPES  # Few kernels take complex values, so those are asked for by name.
SHAPES = tuple(axes.SHAPE)
BROADCASTS = "other_rank0 other_single other_row other_channels other_pixel1 other_higher"
SCALARS = "scalar_int scalar_float scalar_bool"
STRIDES = tuple(axes.STRIDES)
BEFORE = tuple(axes.BEFORE)
AFTER = tuple(axes.AFTER)
ACTIVATIONS = "relu_after inplace_relu_after hardtanh_after relu6_after clamp_after"
NORMS = "norm_after bare_norm_after norm_relu_after"
AMBIGUOUS = "batch1 channel1 pixel1"
CONTEXTS = (
    "channels_last dynamic_batch between_convs permute_before rank1 rank2 rank3 rank5 empty single"
)

BARE: list[Cross] = []
# For an operator that writes to its first operand, or that a pass may make do so.
ALIASED = [Cross("view_read_later base_read_later")]
SAMPLED = [Cross([*DTYPES, *CONTEXTS.split()], take=1)]
LIGHT = [Cross(DTYPES, take=1), Cross(CONTEXTS, take=1)]
LIGHT_BINARY = [
    *SAMPLED,
    Cross("scalar_int"),
    Cross(f"{BROADCASTS} constant same other_int64 other_float16", take=1),
    Cross("int32 int64 uint8 float16", f"{SCALARS} other_float32 other_rank0", take=1),
]
REDUCTION = [
    Cross("channels_last"),
    Cross(DTYPES, take=1),
    Cross("rank0 rank1 rank2 rank5 empty dynamic_batch dynamic_last permute_before", take=1),
    Cross(ARGUMENTS, "channels_last int32 dynamic_batch", take=1),
]

POINTWISE = [
    Cross("float16 channels_last"),
    Cross("between_convs between_pool_and_conv", take=1),
    Cross("bfloat16 float64 int8 int32 int64", take=1),
    Cross(SHAPES, take=1),
    Cross("conv_after dynamic_batch dynamic_ends rows_by_item rows_by_nonzero", take=1),
    Cross(ARGUMENTS, "conv_before float16", take=2),
    Cross("of_weight nhwc_before linear_before twice returned_twice residual", take=1),
]
CLAMPING = [
    *POINTWISE,
    Cross("conv_before linear_before add_before pool_before twice"),
    Cross("conv_before linear_before add_before", "input_returned"),
]

ARITHMETIC = [
    Cross("float16 bfloat16 float64 int8 uint8 int32 int64 bool"),
    Cross(tuple(axes.OTHER_DTYPE)),
    Cross(f"{SCALARS} constant parameter same scalar_size transposed other_rank0 other_channels"),
    Cross(f"{BROADCASTS} buffer unsaved_buffer literal", take=4),
    Cross("scalar_item scalar_large rank1 rank5"),
    Cross("rank0 rank7 empty channels_last first_channels_last dynamic_batch"),
    Cross("complex64 unbounded_batch"),
    Cross("number_first number_only", take=1),
    Cross("between_convs relu_after hardtanh_after"),
    Cross([*SHAPES, *AFTER, *STRIDES, "twice", "residual", "returned_twice"], take=4),
    Cross("float16 int32", "scalar_int scalar_float"),
    Cross("bfloat16 float64 int8 uint8 int64 bool", f"{SCALARS} scalar_size", take=8),
    Cross("float16 int8 int32 int64 bool", tuple(axes.OTHER_DTYPE), take=3),
    Cross("other_float64 other_int64 other_float16", "other_rank0 constant", take=2),
    Cross("swapped", "scalar_int scalar_float constant other_row", take=2),
    Cross("conv_before", "scalar_float constant other_from_conv other_channels other_row", take=4),
    Cross("between_convs channels_last", "constant", BROADCASTS, take=2),
    Cross("moved_conv_before", "parameter", "swapped"),
    Cross("transposed", "swapped"),
    Cross("between_convs relu_after", "float16 dynamic_batch", take=2),
    Cross("relu_after", "also_returned two_users", take=1),
    Cross("rows_by_item rows_by_nonzero dynamic_ends", "scalar_float other_rank0", take=1),
    Cross(ARGUMENTS, "int32 scalar_int other_int32 relu_after", take=4),
    Cross("relu_after", "scalar_float other_int32"),
]
BINARY = [
    *LIGHT_BINARY,
    Cross("float16 int32 other_int32 other_rank0 constant between_convs first_channels_last"),
    Cross("conv_before", "other_row other_channels constant", take=2),
]
HELD_OPERAND = [
    Cross(axes.HELD, [*STRIDES, "other_channels_last"], take=12),
    Cross([*axes.KIND, *STRIDES, *axes.LAYOUT]),
    Cross("constant parameter", "other_channels_last", AMBIGUOUS, take=2),
    Cross("constant parameter", "twice shared"),
    Cross("constant", [*DTYPES, "empty", "rank0", "rank5", "single"]),
    Cross("rank2 rank3 other_row", "transposed expanded"),
    Cross(axes.HELD, "rank2", "transposed"),
    Cross("input", "transposed"),
    # The first operand decides how the result lies in memory.
    Cross([*STRIDES, "other_channels_last"], "swapped"),
    Cross("buffer unsaved_buffer parameter", "transposed other_channels_last", "swapped"),
]

# What an operator needs if it names dimensions, which XNNPACK renumbers in a channels-last region.
DIMENSIONAL = [
    Cross("float16 channels_last between_convs dynamic_batch"),
    Cross("bfloat16 float64 int8 int32 int64 bool", take=2),
    Cross(SHAPES, take=3),
    Cross("conv_before conv_after between_linears permute_before dynamic_last rows_by_item"),
    Cross("several_rows_by_item rows_by_nonzero", take=1),
    Cross(ARGUMENTS, "conv_before"),
    Cross(ARGUMENTS, "channels_last dynamic_batch rank3 between_convs", take=5),
    Cross("nhwc_before of_weight complex64"),
    Cross("two_convs_after pool_after cat_after returned_twice", take=1),
    Cross("channels_last", f"{AMBIGUOUS} dynamic_batch conv_after", take=1),
    Cross("conv_before", "dynamic_batch input_returned relu_after float16", take=2),
]
JOINING = [
    Cross(tuple(axes.COUNT)),
    Cross(tuple(axes.COUNT), "float16 conv_before"),
    Cross("operands6 operands11", ARGUMENTS, take=3),
    Cross("other_float16 other_int32 constant same other_empty other_empty_vector transposed"),
    Cross("empty first_channels_last rank1 rank7 relu_after"),
    Cross(tuple(axes.DATA_DEPENDENT)),
    Cross(tuple(axes.DATA_DEPENDENT), "rank1 rank2"),
    Cross("other_from_conv moved_conv_before"),
    Cross("conv_before moved_conv_before", "parameter", "swapped"),
    Cross("other_from_conv", "conv_before between_convs"),
    Cross("other_empty other_int32 first_channels_last", "constant"),
    Cross("int32", "other_int64 other_float32 other_empty"),
    Cross("other_empty other_empty_vector same", "conv_before operands3 swapped", take=4),
]
FORMATTING = [
    Cross("channels_last residual between_convs permute_before dynamic_batch int32 rank0"),
    Cross("channels_last permute_before nhwc_before", "residual conv_after"),
    Cross(ARGUMENTS, "channels_last"),
    Cross(ARGUMENTS, "conv_before conv_after residual between_linears", take=3),
    Cross("channels_last", f"{AMBIGUOUS} dynamic_batch rank5", take=2),
]

SPATIAL = [
    Cross("float16 channels_last between_convs dynamic_batch dynamic_spatial rank3 nhwc_before"),
    Cross(f"bfloat16 float64 empty {AMBIGUOUS} relu_after flatten_after twice", take=3),
    Cross(ARGUMENTS, "conv_before", take=6),
    Cross(ARGUMENTS, "dynamic_spatial channels_last", take=4),
    Cross(ARGUMENTS, ARGUMENTS, take=8),
]
WEIGHTED = [
    Cross("float16 dynamic_batch dynamic_last channels_last batch1 twice shared"),
    Cross("relu_after hardtanh_after norm_after"),
    Cross(["bfloat16", "float64", *SHAPES, *BEFORE, *AFTER], take=5),
    Cross("norm_after relu_after", "twice shared also_returned two_users", take=3),
    Cross(ARGUMENTS, "norm_after"),
    Cross(ARGUMENTS, "relu_after float16 dynamic_batch channels_last", take=4),
    Cross(ARGUMENTS, ARGUMENTS, take=10),
]
# The layers that nearly every model is made of get all neighbours, and all uses of what is fused.
CENTRAL = [
    *WEIGHTED,
    Cross([*BEFORE, *AFTER, "residual", "returned_twice", "bfloat16", "rows_by_item"]),
    Cross("rank1 rank2 rank3 rank4 rank7 empty channel1 pixel1 dynamic_ends unbounded_batch"),
    Cross("number_first number_only"),
    Cross("norm_after relu_after", "twice shared also_returned two_users float16"),
    Cross("bias:False", "norm_after", "twice shared"),
    Cross("channels_last", f"{AMBIGUOUS} dynamic_spatial flatten_after residual norm_after"),
    Cross("conv_before relu_before pad_before", "input_returned residual", take=3),
]
WEIGHT_OPERAND = [
    Cross("input constant buffer transposed other_channels_last channels_last"),
    Cross("parameter buffer", STRIDES, take=1),
    Cross("input constant buffer other_channels_last", f"{NORMS} relu_after shared", take=3),
    # executorch copies a parameter before a backend reads it, but a buffer keeps its offset.
    Cross("parameter buffer", "offset sliced"),
]
PRODUCT = [
    *LIGHT,
    Cross("float16 dynamic_batch parameter transposed permute_before"),
    Cross("parameter", "relu_after swapped dynamic_batch float16", take=2),
    Cross("buffer", "offset"),
]
