"""The network of the string task."""

from typing import Any

import torch
from torch import Tensor, nn

from seesae.bias.strings import ALPHABET, START
from seesae.bias.task import Task
from seesae.checks import check_count

HEADS = 4


class Transformer(nn.Module):
    """An encoder-decoder that reads a string and writes one token, yes or no, for each feature.

    "representation" is the encoder's output at every position. Without `input_residual`, the
    first attention has no skip connection, so the input reaches the output only through it.
    Without `position_table`, the decoder's positions share one vector, so it must count its steps.
    """

    def __init__(
        self,
        task: Task,
        width: int = 48,
        depth: int = 2,
        input_residual: bool = True,
        position_table: bool = True,
    ) -> None:
        super().__init__()
        check_count("depth", depth)
        check_count("width", width)
        if width % HEADS:
            raise ValueError(f"width must be a multiple of the {HEADS} heads; got {width}")
        n_answers = len(task.features)
        self.n_letters = task.train.x.shape[1] - n_answers
        self.letters = nn.Embedding(len(ALPHABET), width)
        self.answers = nn.Embedding(START + 1, width)
        n_places = self.n_letters + (n_answers if position_table else 1)
        self.positions = nn.Parameter(torch.randn(n_places, width))

        size: dict[str, Any] = {"d_model": width, "nhead": HEADS, "dim_feedforward": 2 * width}
        size |= {"dropout": 0.0, "batch_first": True}
        first = nn.TransformerEncoderLayer if input_residual else _LayerWithoutSkip
        self.encoder = nn.Sequential(first(**size))
        for _ in range(depth - 1):
            self.encoder.append(nn.TransformerEncoderLayer(**size))
        self.representation = nn.Identity()
        self.decoder = nn.ModuleList(nn.TransformerDecoderLayer(**size) for _ in range(depth))
        self.output = nn.Linear(width, 2)

    def forward(self, x: Tensor) -> Tensor:
        """(examples, letters + features) -> (examples, features, 2)"""
        n = self.n_letters
        memory = self.representation(self.encoder(self.letters(x[:, :n]) + self.positions[:n]))
        state = self.answers(x[:, n:]) + self.positions[n:]
        causal = nn.Transformer.generate_square_subsequent_mask(state.shape[1], x.device)
        for layer in self.decoder:
            state = layer(state, memory, tgt_mask=causal, tgt_is_causal=True)
        return self.output(state)


class _LayerWithoutSkip(nn.TransformerEncoderLayer):
    def forward(self, src: Tensor, *_: Any, **__: Any) -> Tensor:
        x = self.norm1(self.self_attn(src, src, src, need_weights=False)[0])
        return self.norm2(x + self.linear2(self.activation(self.linear1(x))))
