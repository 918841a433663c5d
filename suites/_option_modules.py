"""Modules of many small parts, for the `options` suite. One lowering pays for all the parts."""

from typing import Any

import torch
from torch import Tensor, nn


class Writes(nn.Module):
    """Results that may take the memory of an operand, beside those that must not."""

    def __init__(self) -> None:
        super().__init__()
        self.cache = nn.parameter.Buffer(torch.randn(4, 3))
        self.total = nn.parameter.Buffer(torch.randn(4, 3))
        self.table = nn.parameter.Buffer(torch.randn(4, 3))

    def inputs(self) -> tuple[Tensor, ...]:
        return torch.randn(4, 3), torch.randperm(4)[:2], torch.randn(2, 3)

    def forward(self, x: Tensor, where: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        self.cache.index_put_((where,), rows)
        before = self.total * 2
        self.total.add_(x)
        read_later, put_later, viewed = x + 1, rows + 2, x + 3
        return (
            self.cache + 1,
            before,
            (x * 2).index_put((where,), rows).index_put((where,), rows, accumulate=True),
            read_later.index_put((where,), rows) - read_later,
            put_later.index_put((where % 2,), rows[0]),
            x.index_put((where,), put_later),  # An input is not the program's to overwrite,
            self.table.index_put((where,), rows),  # and nor is a constant.
            viewed.view(2, 6) * 2 + viewed.index_put((where,), rows).view(2, 6),
        )


class Cache(nn.Module):
    """State that is last used early, so its memory looks free for the values that follow."""

    def __init__(self) -> None:
        super().__init__()
        self.cache = nn.parameter.Buffer(torch.randn(4, 3))

    def inputs(self) -> tuple[Tensor, ...]:
        return torch.randn(4, 3), torch.randperm(4)[:1], torch.randn(1, 3)

    def forward(self, x: Tensor, where: Tensor, row: Tensor) -> Tensor:
        scores = self.cache.index_put_((where,), row) * x
        return (scores.sin() + scores.cos()) * scores.tanh() + x


class Constants(nn.Module):
    """Values that can be folded, merged or stored apart, and some that only look so."""

    def __init__(self) -> None:
        super().__init__()
        long = torch.randn(4, 100)
        self.long = nn.Parameter(long)
        self.same = nn.Parameter(long.clone())
        self.nearly = nn.Parameter(torch.cat([long[:3], long[3:].flip(1)]))
        self.row = nn.Parameter(torch.randn(1, 4))
        self.turned = nn.Parameter(torch.randn(4, 3).t())
        self.image = nn.Parameter(torch.randn(1, 3, 2, 2).to(memory_format=torch.channels_last))
        self.zeros = nn.parameter.Buffer(torch.zeros(3, 4))
        self.whole_zeros = nn.parameter.Buffer(torch.zeros(4, 3, dtype=torch.int32))
        self.coarse = nn.parameter.Buffer(torch.randn(4).bfloat16())
        self.mask = nn.parameter.Buffer(torch.tensor([True, False, False, True]))
        self.nothing = nn.parameter.Buffer(torch.zeros(0, 4))
        self.count = nn.parameter.Buffer(torch.ones(1))
        self.plain = torch.randn(4)

    def inputs(self) -> tuple[Tensor, ...]:
        return (torch.randn(3, 4),)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        self.count.add_(1)
        return (
            x @ self.long + x @ self.same * 2 - x @ self.nearly,
            x + self.row.expand(3, 4),
            x @ self.turned.t() + (x * self.turned).sum(),
            x.view(1, 3, 2, 2) + self.image.contiguous(),
            x + self.zeros + self.whole_zeros.t(),
            torch.where(self.mask, x * self.coarse.float(), self.plain.exp()),
            torch.cat([self.nothing, x]) + torch.arange(4) + torch.full((3, 1), 0.5),
            x * (self.count * 2),
            self.row * 3,  # An output that is wholly constant.
            x * self.row.max(1)[0],
        )


class Views(nn.Module):
    """Values that share memory or outlive their neighbours, with a dynamic first size."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(24))
        self.norm = nn.LayerNorm(6)

    def inputs(self, rows: int = 3) -> tuple[Tensor, ...]:
        return torch.randn(rows, 4, 6), torch.randn(2, 6)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        early = (x + 1).view(-1, 24)
        left, right = self.norm(y).split(3, 1)
        branch = torch.cond(y.sum() > 0, lambda v: (v * 2).sin(), lambda v: v.cos() + v, (y + 1,))
        return (
            y.view(3, 4),
            (y * 2).view(12).view(4, 3),
            (left * right).flatten(),
            x * self.weight.view(4, 6),
            x.transpose(1, 2).contiguous().view(-1, 24),
            y.to(torch.float64),
            branch + 1,
            early * self.weight,
        )


class Layers(nn.Module):
    """What XNNPACK takes and its quantizer annotates, with weights that are shared or equal."""

    def __init__(self) -> None:
        super().__init__()
        norm: Any = nn.BatchNorm2d(4)
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), norm, nn.ReLU())
        self.depthwise = nn.Conv2d(4, 4, 3, groups=4, bias=False)
        self.joined = nn.Conv2d(6, 2, 1)
        self.up = nn.ConvTranspose2d(3, 2, 2, stride=2)
        self.line = nn.Conv1d(3, 4, 3)
        self.query, self.key = nn.Linear(8, 8), nn.Linear(8, 8, bias=False)
        self.key.weight.data.copy_(self.query.weight.data)
        self.token = nn.Parameter(torch.randn(1, 1, 4))
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)

    def inputs(self) -> tuple[Tensor, ...]:
        return torch.randn(1, 3, 6, 6), torch.randn(2, 3, 8)

    def forward(self, image: Tensor, words: Tensor) -> tuple[Tensor, ...]:
        features, query = self.stem(image), self.query(words)
        return (
            self.depthwise(features),
            torch.cat([self.token, features.flatten(2).transpose(1, 2)], 1),
            self.joined(torch.cat([image, image.flip(2)], 1)),
            self.up(image),
            self.line(words),
            (query + self.key(words)).relu(),
        )


class Attention(nn.Module):
    """Linear layers that share an input, side by side and at several depths."""

    def __init__(self) -> None:
        super().__init__()
        self.queries, self.keys, self.values = (
            nn.ModuleList(nn.Linear(8, 8, bias=bool(depth)) for depth in range(2)) for _ in range(3)
        )
        self.norm = nn.LayerNorm(8)

    def inputs(self) -> tuple[Tensor, ...]:
        return torch.randn(2, 3, 8), torch.randn(2, 5, 8)

    def forward(self, words: Tensor, context: Tensor) -> Tensor:
        for query, key, value in zip(self.queries, self.keys, self.values, strict=True):
            weights = (query(words) @ key(context).mT).softmax(-1)
            words = self.norm(words + weights @ value(context))
        return words


class Decoder(nn.Module):
    """Methods that share weights and state. `forward` sets all the state, and the others use it."""

    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Linear(8, 8).requires_grad_(False)
        self.cache = nn.parameter.Buffer(torch.zeros(4, 8))
        self.position = nn.parameter.Buffer(torch.zeros(1, dtype=torch.int64))

    def forward(self, prompt: Tensor) -> Any:
        self.position.fill_(1)
        return self.cache.copy_(self.project(prompt)).sum(0)

    def step(self, word: Tensor) -> Any:
        self.cache.index_put_((self.position,), self.project(word.repeat(9, 1).mean(0, True)))
        self.position.add_(1)
        return self.cache.sum(0)

    def read(self, word: Tensor) -> Any:
        return self.cache * word, self.position + 1


class Moves(nn.Module):
    """Permutes, views and copies that a pass may cancel, merge or move, and some it may not."""

    def __init__(self) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.randn(1, 1, 1, 4))

    def inputs(self) -> tuple[Tensor, ...]:
        return torch.randn(2, 4, 4, 3), torch.randn(2, 4, 4, 3), torch.randn(3, 1, 3)

    def forward(self, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, ...]:
        last, first = (0, 2, 3, 1), (0, 3, 1, 2)
        left, right = x.permute(last), y.permute(last)
        return (
            ((left + right).relu() * 2).permute(first) + 1,
            (left + self.bias).permute(first) - 1,
            torch.cat([left, right], 3).mean(1, True).permute(first) * 3,
            left[:, 1:].tanh().permute(last) * 4,
            y.permute(last).permute(last).transpose(1, 2) * 5,
            torch.cat([x.view(8, 12), y.view(8, 12)], 1).view(-1).abs().view(4, 48) * 6,
            z.permute(1, 0, 2).squeeze(0).unsqueeze(2).clone() * 7,
            z.permute(2, 1, 0).squeeze(1) * 8,
            z.cos().view(3, 3).view(9) * 9,
            z.exp().permute(1, 2, 0).view(3, 3) * 10,
            x.cos().permute(last).permute(first) * 11,
            torch.cat(x.split(2, 1), 1) - torch.cat(y.split(2, 1)[::-1], 1),
            x.sin() * 2 + x.sin() * 3 + y.sum(1, True) * y.sum(2, True),
        )


class Precisions(nn.Module):
    """Layers in bfloat16, which XNNPACK takes only if it is asked to."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 4)
        self.to(torch.bfloat16)

    def inputs(self) -> tuple[Tensor, ...]:
        return (torch.randn(3, 8).bfloat16(),)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.norm(self.first(x)), self.last(x), x + x


class PerToken(nn.Module):
    """A linear layer that rounds each token itself, and has 4-bit weights in groups of 32."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.parameter.Buffer(torch.randint(-8, 8, (16, 64), dtype=torch.int8))
        self.scales = nn.parameter.Buffer(2.0 ** torch.randint(-6, -3, (16, 2)))
        self.zeros = nn.parameter.Buffer(torch.zeros(16, 2, dtype=torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        ops = torch.ops.quantized_decomposed
        limits = (*ops.choose_qparams_per_token_asymmetric(x, torch.int8), -128, 127, torch.int8)
        x = ops.dequantize_per_token(ops.quantize_per_token(x, *limits), *limits, x.dtype)
        groups = (self.scales, self.zeros, -8, 7, torch.int8, 32, x.dtype)
        return nn.functional.linear(x, ops.dequantize_per_channel_group(self.weight, *groups))
