"""Tiny decoders with random weights, which read a prompt and then take a token at a time.

Every step's logits are compared. Nothing is downloaded. Only a case may import executorch or
transformers, and it skips by version alone, so that a name which a new release moves is a failure.
"""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from harness import Example, case, needs, skip
from harness.probe import compat

needs(packages=["transformers"])

WORDS, WIDTH, HEADS, GROUP = 96, 64, 4, 32
PROMPT, STEPS, CONTEXT = 4, 8, 16
# How close a decoder must be to one that is in float and has no cache, in dB. Over 25 seeds,
# rounding random weights to 4 bits left 8 to 13.
IN_FLOAT, IN_4_BITS = 60, 5

Step = tuple[torch.Tensor, torch.Tensor]
"""The tokens of one call, and the position of the first of them."""


def since(flow: str, what: str, **first: str) -> None:
    """Skip the case on releases from before `first`, the versions that brought `what`."""
    if reason := compat.predates(first):
        skip(f"{reason}, the first to have {what}", flows=[flow])


def initialise(model: torch.nn.Module) -> None:
    """Keep activations near 1, so that a wrong or lost key moves the logits."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() > 1:
                parameter.normal_(std=parameter.shape[1] ** -0.5)
            else:
                parameter.uniform_(0.5, 1.5)
    model.eval()


def decoding() -> list[Step]:
    """Draw a prompt and then single tokens. They are not sampled, so every pin gets the same."""
    pieces = torch.randint(WORDS, (1, PROMPT + STEPS)).split([PROMPT] + [1] * STEPS, dim=1)
    starts = [0, *range(PROMPT, PROMPT + STEPS)]
    return [(x.clone(), torch.tensor([start])) for x, start in zip(pieces, starts, strict=True)]


def check_cache(
    decoder: torch.nn.Module,
    calls: list[Any],
    uncached: Callable[[torch.Tensor], torch.Tensor],
    floor: float,
) -> None:
    """Raise unless eager's steps give what `uncached` does for the whole text at once.

    The program is made from the same Python as eager, so a write that this lost would be lost in
    both, and they would agree.
    """
    decoder = copy.deepcopy(decoder)
    with torch.no_grad():
        got = torch.cat([decoder(*args) for args in calls], dim=1)
        want = uncached(torch.cat([tokens for tokens, _ in calls], dim=1))
    decibels = 20 * (want.norm() / (got - want).norm()).log10().item()
    if not decibels >= floor:
        raise ValueError(
            f"in eager, decoding step by step has {decibels:.1f} dB against the float model "
            f"without a cache, and needs {floor}"
        )


def llama(custom_ops: bool, quantization: dict[str, Any] | None = None, **limits: Any) -> Example:
    """Write a checkpoint, and have executorch's LLM export load, transform and lower it.

    Only a quantised model goes to XNNPACK, which takes most of the time.
    """
    since("own", "an LLM export that runs from its wheel", executorch="1.0")
    from executorch.examples.models.llama.export_llama_lib import export_llama, get_llama_model
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.extension.llm.export.config import llm_config as configs

    sizes = {"dim": WIDTH, "hidden_dim": WIDTH, "vocab_size": WORDS, "n_layers": 1}
    sizes |= {"n_heads": HEADS, "n_kv_heads": HEADS // 2}
    lengths = {"max_seq_len": CONTEXT, "max_context_len": CONTEXT}
    uncached = construct_transformer(ModelArgs(**sizes, **lengths, generate_full_logits=True))
    initialise(uncached)
    params, checkpoint = Path("params.json").absolute(), Path("weights.pth").absolute()
    params.write_text(json.dumps(sizes), "utf-8")
    torch.save(uncached.state_dict(), checkpoint)

    xnnpack = configs.XNNPackConfig(enabled=bool(quantization), extended_ops=True)
    config = configs.LlmConfig(
        base=configs.BaseConfig(params=str(params), checkpoint=str(checkpoint)),
        model=configs.ModelConfig(use_kv_cache=True, use_sdpa_with_kv_cache=custom_ops),
        export=configs.ExportConfig(max_seq_length=CONTEXT, max_context_length=CONTEXT),
        quantization=configs.QuantizationConfig(**quantization or {}),
        backend=configs.BackendConfig(xnnpack=xnnpack),
        # The last token's logits alone would not show a wrong causal mask.
        debug=configs.DebugConfig(generate_full_logits=True),
    )
    decoder = get_llama_model(config)[0].cpu()
    calls = [(tokens, {"input_pos": start}) for tokens, start in decoding()]
    check_cache(decoder, calls, uncached, IN_4_BITS if quantization else IN_FLOAT)
    return Example(
        decoder,
        calls[0],
        more_args=calls[1:],
        lower=lambda module, args: export_llama(config),  # It loads the checkpoint itself.
        constant_methods={
            "get_max_seq_len": CONTEXT,
            "get_vocab_size": WORDS,
            "use_kv_cache": True,
            "use_sdpa_with_kv_cache": custom_ops,
        },
        **limits,
    )


@case
def llama_float() -> Example:
    """A cache and attention in ATen operators, at a position that is an input."""
    return llama(custom_ops=False)


@case
def llama_custom_ops() -> Example:
    """The same with the operators `llama.update_cache` and `llama.custom_sdpa`."""
    return llama(custom_ops=True)


@case
def llama_8da4w() -> Example:
    """The usual recipe for phones: 8-bit activations, and 4-bit weights and embeddings."""
    quantization = {"qmode": "8da4w", "group_size": GROUP, "embedding_quantize": f"4,{GROUP}"}
    # An activation may round the other way, in XNNPACK or in another pin's eager.
    return llama(custom_ops=True, quantization=quantization, atol=0.2, min_snr_db=25)


def embedding(bits: int, index: torch.dtype) -> Example:
    """Have torchao quantise an embedding, which `to_executorch` must fuse into one kernel."""
    since("portable", "the fusion of quantised embeddings", executorch="1.0")
    from executorch.exir import ExecutorchBackendConfig
    from torchao.quantization.granularity import PerGroup
    from torchao.quantization.quant_api import IntxWeightOnlyConfig, quantize_

    table = torch.nn.Sequential(torch.nn.Embedding(WORDS, WIDTH))
    config = IntxWeightOnlyConfig(getattr(torch, f"int{bits}"), PerGroup(GROUP))
    quantize_(table, config, lambda module, name: isinstance(module, torch.nn.Embedding))
    kernel = "embedding_byte" if bits == 8 else f"embedding_{bits}bit"

    def is_fused(program: Any) -> None:
        if not any(kernel in str(node.target) for node in program.graph.nodes):
            raise AssertionError(f"the program does not call {kernel}")

    prompt, ends = torch.randint(WORDS, (1, PROMPT)), torch.tensor([[0, WORDS - 1]])
    return Example(
        table,
        (prompt.to(index),),
        more_args=[(ends.to(index),)],
        dynamic_shapes=({1: torch.export.Dim("tokens", max=CONTEXT)},),
        backend_config=ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True),
        checks={"program": is_fused},
        flows=["portable"],
    )


@case(bits=[8, 4, 2])
def embedding_int64(bits: int) -> Example:
    return embedding(bits, torch.int64)


@case(bits=[4, 2])
def embedding_int32(bits: int) -> Example:
    """The 8-bit kernel is left out: in every release it takes only int64, and aborts otherwise."""
    since("portable", "int32 indices in these kernels", executorch="1.1")
    return embedding(bits, torch.int32)


class Stepping(torch.nn.Module):
    """A transformers decoder that takes a `Step`, as executorch's own does."""

    def __init__(self, decoder: torch.nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, tokens: torch.Tensor, start: torch.Tensor) -> Any:
        positions = start + torch.arange(tokens.shape[1])
        return self.decoder(input_ids=tokens, cache_position=positions)


@case
def transformers_static_cache() -> Example:
    """transformers' Llama, in the wrapper with a static cache that it has for executorch."""
    if not compat.has_module("transformers"):  # Nothing is installed into a user's interpreter.
        skip("this pin has no transformers", flows=["xnnpack"])
    since("xnnpack", "a static cache that exports a prompt of any length", transformers="4.56")
    from transformers import GenerationConfig, LlamaConfig, LlamaForCausalLM
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    config = LlamaConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=HEADS,
        num_key_value_heads=HEADS // 2,
        max_position_embeddings=CONTEXT,
    )
    model = LlamaForCausalLM(config)
    initialise(model)
    model.generation_config = GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": CONTEXT},
    )
    decoder, calls = Stepping(TorchExportableModuleWithStaticCache(model)), decoding()
    check_cache(decoder, calls, lambda text: model(text, use_cache=False).logits, IN_FLOAT)
    return Example(
        decoder,
        calls[0],
        more_args=calls[1:],
        dynamic_shapes=({1: torch.export.Dim("tokens", max=CONTEXT - 1)}, None),
        strict=True,
        constant_methods={"get_max_seq_len": CONTEXT, "get_eos_ids": [2, 3], "use_kv_cache": True},
        flows=["xnnpack"],
    )
