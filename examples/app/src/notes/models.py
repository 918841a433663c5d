"""The app's three models, loaded by name from Hugging Face, and the inputs that each takes."""

import torch
from transformers import (
    AutoFeatureExtractor,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
)
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

SEARCH = "sentence-transformers/all-MiniLM-L6-v2"
DICTATION = "openai/whisper-tiny"
WRITER = "distilbert/distilgpt2"
QUERY_TOKENS, CONTEXT_TOKENS, SAMPLE_RATE = 32, 128, 16_000


class Search(torch.nn.Module):
    """Turns a text into a vector of length 1, so that a dot product ranks notes."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(SEARCH)
        self.eval()

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(input_ids=tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1))

    @staticmethod
    def inputs(text: str) -> tuple[torch.Tensor, torch.Tensor]:
        fixed = {"padding": "max_length", "truncation": True, "max_length": QUERY_TOKENS}
        encoded = AutoTokenizer.from_pretrained(SEARCH)(text, return_tensors="pt", **fixed)
        return encoded.input_ids, encoded.attention_mask


class Dictation(torch.nn.Module):
    """Whisper's encoder, which takes the spectrogram of 30 seconds of sound."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(DICTATION).encoder
        self.eval()

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        return self.encoder(spectrogram).last_hidden_state

    @staticmethod
    def inputs(sound: torch.Tensor) -> tuple[torch.Tensor]:
        extract = AutoFeatureExtractor.from_pretrained(DICTATION)
        features = extract(sound.numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return (features.input_features.contiguous(),)


class Writer(torch.nn.Module):
    """A language model that takes one token and its position, and keeps the rest in a KV cache."""

    def __init__(self) -> None:
        super().__init__()
        model = AutoModelForCausalLM.from_pretrained(WRITER, dtype=torch.float32)
        model.generation_config = GenerationConfig(use_cache=True, cache_implementation="static")
        self.decoder = TorchExportableModuleWithStaticCache(model, 1, CONTEXT_TOKENS)
        self.eval()

    def forward(self, token: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.decoder(input_ids=token, cache_position=position)[:, -1]

    @staticmethod
    def steps(text: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Give the inputs of the calls that read a text, a token at a time."""
        tokens = AutoTokenizer.from_pretrained(WRITER).encode(text)
        return [(torch.tensor([[token]]), torch.tensor([n])) for n, token in enumerate(tokens)]
