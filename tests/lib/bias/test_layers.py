"""`collect_activations` on models and inputs as people hold them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from seesae.bias.layers import collect_activations

torch.manual_seed(0)
LENGTHS = [2, 5, 3, 1]
TEXTS = [torch.randint(1, 9, (n,)) for n in LENGTHS]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(3, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.gru(x.transpose(0, 1))[0])


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(9, 4)

    def forward(self, input_ids, attention_mask=None):
        return self.embed(input_ids)


class Returns(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.forward = wrap


def padded(texts, side="right"):
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True, padding_side=side)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


@pytest.mark.parametrize(("n", "steps"), [(7, 5), (5, 5), (2, 2), (1, 2), (6, 3)])
def test_a_layer_that_puts_time_first_gives_a_row_for_each_example(n, steps):
    model, x = Recurrent(), torch.randn(n, steps, 3)
    expected = model(x).transpose(0, 1)
    torch.testing.assert_close(collect_activations(model, "head", x, batch_size=5), expected)
    assert collect_activations(model, "gru", x, batch_size=5).shape == (n, steps, 4)


def test_rows_that_are_steps_are_refused():
    with pytest.raises(ValueError, match="first axis of its input as time"):
        collect_activations(nn.Sequential(nn.GRU(3, 4)), "0", torch.randn(5, 7, 3))
    with pytest.raises(ValueError, match="no axis for them"):
        collect_activations(nn.Sequential(nn.Flatten(0, 1)), "0", torch.randn(5, 7, 3))


def test_a_mask_that_does_not_reach_the_model_is_told_and_labels_are_not():
    with pytest.warns(UserWarning, match="only the first item"):
        collect_activations(Reader(), "embed", [tuple(padded(TEXTS).values())])
    with warnings.catch_warnings(action="error"):
        collect_activations(Recurrent(), "head", [(torch.randn(4, 5, 3), torch.ones(4))])


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_is_left_out(side):
    model, batches = Reader(), [padded(TEXTS[:2], side), padded(TEXTS[2:], side)]
    alone = [model(text) for text in TEXTS]
    expected = {
        "mean": torch.stack([rows.mean(0) for rows in alone]),
        "max": torch.stack([rows.amax(0) for rows in alone]),
        "first": torch.stack([rows[0] for rows in alone]),
        "last": torch.stack([rows[-1] for rows in alone]),
        "tokens": torch.cat(alone),
    }
    for pool, rows in expected.items():
        torch.testing.assert_close(collect_activations(model, "embed", batches, pool=pool), rows)
    whole = collect_activations(model, "embed", batches)
    assert whole.shape == (4, 5, 4)
    torch.testing.assert_close(whole.nanmean(1), expected["mean"])


@pytest.mark.parametrize("form", [torch.clone, np.asarray, torch.Tensor.tolist])
def test_a_tokenizers_output_is_split_into_batches(form):
    model, batch = Reader(), padded(TEXTS)
    found = collect_activations(model, "embed", {k: form(v) for k, v in batch.items()}, 3)
    torch.testing.assert_close(found, model(**batch))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("form", [np.asarray, np.float16, pd.DataFrame, lambda x: [x[:1], x[1:]]])
def test_arrays_take_the_models_precision(form, dtype):
    model, x = nn.Sequential(nn.Linear(3, 2)).to(dtype), np.arange(12.0).reshape(4, 3)[::-1]
    expected = model(torch.tensor(x.copy()).to(dtype))
    torch.testing.assert_close(collect_activations(model, "0", form(x), 3), expected)


def test_a_batch_with_no_tensor_goes_to_the_model_as_it_is():
    class Counts(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.Identity()

        def forward(self, texts):
            return self.out(torch.tensor([[len(text)] for text in texts]))

    assert collect_activations(Counts(), "out", [{"texts": ["a", "bc"]}]).tolist() == [[1], [2]]


def test_a_compiled_model_keeps_its_plain_names():
    model, x = nn.Sequential(nn.Linear(3, 2), nn.ReLU()), torch.randn(4, 3)
    compiled = torch.compile(model, backend="eager")
    with torch.no_grad():
        compiled.eval()(x)  # compiled with no hook
    for wrapped, name in [
        (compiled, "0"),
        (compiled, "_orig_mod.0"),
        (nn.Sequential(compiled), "0.0"),
    ]:
        torch.testing.assert_close(collect_activations(wrapped, name, x), model[0](x))


def test_a_layer_that_returns_no_plain_tensor():
    x, model = torch.randn(4, 3), nn.Sequential(Returns(lambda x: {"a": x, "b": 2 * x}))
    with pytest.raises(ValueError, match="a dict of a, b: pass `pick`"):
        collect_activations(model, "0", x)
    assert collect_activations(model, "0", x, pick=lambda output: output["b"]).equal(2 * x)
    for wrap in (lambda x: {"a": x}, lambda x: [x, None], torch.Tensor.to_sparse):
        assert collect_activations(nn.Sequential(Returns(wrap)), "0", x).equal(x)
