"""Steps of SGD or Adam on `Transformer`, by the layers of `tape.py`."""

import copy
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array
from scipy.special import softmax
from torch import Tensor, nn

from seesae.bias.transformer import Transformer, _LayerWithoutSkip
from seesae_fast.compiling import Kernel
from seesae_fast.networks.tape import Tape, Value
from seesae_fast.simd import LANES
from seesae_fast.threads import one_thread
from seesae_fast.vectors import adam, adam_rates, zeros

# What the layers' options must be. The trial batch would not show each of them.
OPTIONS = {"p": 0, "norm_first": False, "activation": nn.functional.relu, "batch_first": True}
OPTIONS |= {"max_norm": None, "padding_idx": None, "scale_grad_by_freq": False, "dropout": 0}
OPTIONS |= {"add_zero_attn": False, "elementwise_affine": True, "_qkv_same_embed_dim": True}
SCORED_AT_ONCE = 128  # rows, which then stay in the cache


@Kernel
def adam_step(state: Array, learning_rate: float, step: int) -> None:
    adam(state[0], state[1], state[2], state[3], adam_rates(learning_rate, 0.0, False, step))


class TransformerSteps:
    """Called as the plain steps are. The network holds the weights between calls."""

    KINDS = (
        nn.TransformerEncoderLayer,
        nn.TransformerDecoderLayer,
        nn.MultiheadAttention,
        nn.Embedding,
        nn.Linear,
        nn.LayerNorm,
        nn.Dropout,
        nn.Identity,
        nn.Sequential,
        nn.ModuleList,
        Transformer,
        _LayerWithoutSkip,
    )

    def __init__(
        self, network: Any, x: Tensor, y: Tensor, optimiser: Any, rate: float, seed: int
    ) -> None:
        self.network, self.x, self.y, self.rate = network, x.numpy(), y.numpy(), float(rate)
        self.adam = adam_step.current() if optimiser.__name__ == "Adam" else None
        parameters, self.n_steps = list(network.parameters()), 0
        ends = np.cumsum([p.numel() for p in parameters])
        # The weights, their gradient, and Adam's two moments.
        self.state = zeros((4, ends[-1]), parameters[0].detach().numpy().dtype)
        weights, grads = (
            {p: a.reshape(p.shape) for p, a in zip(parameters, np.split(row, ends), strict=False)}
            for row in self.state[:2]
        )
        self.tape = Tape(weights, grads)

    def __call__(self, batches: Iterable[Tensor], shares: Tensor) -> None:
        self._read_weights()
        with one_thread(), np.errstate(all="ignore"):  # a network may diverge
            for rows in batches:
                self._gradients(rows.numpy(), shares.numpy())
                self.n_steps += 1
                if self.adam:
                    self.adam(self.state, self.rate, self.n_steps)
                else:
                    self.state[0] -= self.rate * self.state[1]
        for parameter, ours in self.tape.weights.items():
            parameter.detach().numpy()[:] = ours

    def logits(self, x: Tensor) -> Tensor:
        """What the network gives: (examples, features, classes)."""
        self._read_weights()
        pieces, tape = [], copy.copy(self.tape)
        tape.record = deque(maxlen=0)  # nothing goes back, so nothing need be kept
        with one_thread(), np.errstate(all="ignore"):
            for rows in x.split(SCORED_AT_ONCE):
                pieces.append(self._forward(rows.numpy(), tape).data.T[: len(rows)])
        return torch.from_numpy(np.concatenate(pieces))

    @classmethod
    def mismatch(cls, network: Any, x: Tensor, y: Tensor) -> str | None:
        for name, part in network.named_modules():
            options = {key: vars(part).get(key, value) for key, value in OPTIONS.items()}
            if options != OPTIONS:
                return f"its layer {name!r} is not one that the faster steps know"
        try:
            with torch.no_grad():  # a token or a class out of range fails here as in training
                for extreme in (torch.amin, torch.amax):
                    logits = network.eval()(extreme(x, 0, keepdim=True))
                    nn.functional.cross_entropy(logits.mT, extreme(y, 0, keepdim=True))
            cls(network, x[:1], y[:1], torch.optim.SGD, 0, 0)([torch.arange(1)], y[0].float())
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            return "its layers and its inputs are not arranged as the faster steps expect"
        return None

    def _read_weights(self) -> None:
        for parameter, ours in self.tape.weights.items():
            ours[:] = parameter.detach().numpy()

    def _gradients(self, rows: Array, shares: Array) -> None:
        logits, n = self._forward(self.x[rows], self.tape), len(rows)
        is_true = np.equal.outer(np.arange(len(logits.data)), self.y[rows].T)
        logits.grad = np.zeros_like(logits.data)  # and so it stays for the padding
        logits.grad[..., :n] = (softmax(logits.data[..., :n], 0) - is_true) * shares[:, None] / n
        self.tape.backward()

    def _forward(self, x: Array, tape: Tape) -> Value:
        """`Transformer.forward`: (classes, features, the batch padded to whole vectors)."""
        net: Any = self.network
        n = net.n_letters
        tokens = np.zeros((x.shape[1], len(x) + -len(x) % LANES), x.dtype)
        tokens[:, : len(x)] = x.T

        def feed_forward(layer: Any, h: Value) -> Value:
            hidden = tape.linear(h, layer.linear1.weight, layer.linear1.bias, relu=True)
            return tape.linear(hidden, layer.linear2.weight, layer.linear2.bias)

        memory = tape.embed(tokens[:n], net.letters.weight, net.positions, slice(n))
        for layer in net.encoder:
            skip = None if isinstance(layer, _LayerWithoutSkip) else memory
            h = tape.norm(layer.norm1, tape.attend(layer.self_attn, memory, memory, False), skip)
            memory = tape.norm(layer.norm2, feed_forward(layer, h), h)
        h = tape.embed(tokens[n:], net.answers.weight, net.positions, slice(n, None))
        for layer in net.decoder:
            h = tape.norm(layer.norm1, tape.attend(layer.self_attn, h, h, True), h)
            h = tape.norm(layer.norm2, tape.attend(layer.multihead_attn, h, memory, False), h)
            h = tape.norm(layer.norm3, feed_forward(layer, h), h)
        return tape.linear(h, net.output.weight, net.output.bias)
