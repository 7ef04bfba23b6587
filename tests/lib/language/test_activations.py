"""From texts to activations, against each model's own forward pass on its tokenizer's output."""

import warnings

import pytest
import torch

from seesae.bias.layers import collect_activations
from seesae.language.activations import blocks_of, run_blocks
from seesae.language.models import load_language_model
from seesae.language.tokens import tokenize
from seesae_apps.probing.layers import all_layers, is_causal
from tests.tiny_models import CAUSAL, ENCODERS, START, TEXTS, tiny_model, tiny_tokenizer


def close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>", "<s> <lang> $A", "$A </s>", "$A"])
@pytest.mark.parametrize("causal", [True, False])
def test_a_text_gets_its_tokenizers_tokens_and_one_start(template, causal):
    tokenizer = tiny_tokenizer(template)
    added = [START] if causal and not template.startswith("<s>") else []
    head, bodies, tail = tokenize(tokenizer, TEXTS, causal)
    assert [head + body + tail for body in bodies] == [added + tokenizer.encode(t) for t in TEXTS]
    marked = [f"{tokenizer.decode(head)} {text}" for text in TEXTS]
    assert tokenize(tokenizer, marked, causal) == (head, bodies, tail)


def test_only_unknown_tokens_get_a_warning():
    with warnings.catch_warnings(action="error"):
        tokenize(tiny_tokenizer(), TEXTS, True)
    with pytest.warns(UserWarning, match="37.5% of the tokens are unknown .* 2 of 3 texts"):
        tokenize(tiny_tokenizer(), ["a 猫 b", "猫 狗", "a b c"], True)


@pytest.mark.parametrize("kind", [*CAUSAL, *ENCODERS])
def test_layers_are_the_embedding_and_each_block(kind):
    model, tokenizer = tiny_model(kind), tiny_tokenizer()
    assert is_causal(model) == (kind in CAUSAL)
    head, (body,), tail = tokenize(tokenizer, ["a b c d"], kind in CAUSAL)
    ids = torch.tensor([head + body + tail])
    layers = all_layers(model, ids)
    own = model(tokenizer("a b c d", return_tensors="pt").input_ids, output_hidden_states=True)
    wanted = list(own.hidden_states)
    if kind in ("Mamba", "Rwkv"):
        wanted = [model.embeddings(ids), *wanted[:2], own.last_hidden_state]
    assert len(layers) == 4
    close(layers, wanted)
    if kind in CAUSAL:
        close(run_blocks(model, ids, 2)[1], wanted[1:3])
        close(model(ids).last_hidden_state, wanted[3])  # no hook is left to stop it


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", [*CAUSAL, *ENCODERS])
def test_a_padded_row_is_as_if_it_ran_alone(kind, side):
    model, tokenizer = tiny_model(kind), tiny_tokenizer(padding_side=side)
    layer = next(name for name, m in model.named_modules() if m is blocks_of(model)[1])
    alone = [all_layers(model, torch.tensor([tokenizer.encode(t)]))[2][0] for t in TEXTS]
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    whole = collect_activations(model, layer, batch, batch_size=3)
    close(whole[batch.attention_mask == 1], torch.cat(alone))
    last = collect_activations(model, layer, batch, pool="last")
    close(last, torch.stack([rows[-1] for rows in alone]))


def test_a_wrappers_own_layer_still_sees_the_padding_where_it_was():
    class Last(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.head = tiny_model("Llama"), torch.nn.Linear(8, 2)

        def forward(self, **batch):
            return self.head(self.body(**batch).last_hidden_state[:, -1])

    model = Last()
    batch = tiny_tokenizer(padding_side="left")(TEXTS, padding=True, return_tensors="pt")
    close(collect_activations(model, "head", batch), model(**batch))


@pytest.mark.parametrize("quiet", [True, False])
def test_loading_leaves_the_logging_as_it_was(tiny_language_model, quiet):
    from huggingface_hub import utils as hub
    from transformers import logging

    def state():
        bars = logging.is_progress_bar_enabled(), hub.are_progress_bars_disabled()
        return logging.get_verbosity(), bars

    logging.set_verbosity_warning()
    (logging.disable_progress_bar if quiet else logging.enable_progress_bar)()
    before = state()
    load_language_model(tiny_language_model)
    with pytest.raises(ValueError, match="there is no folder /"):
        load_language_model("no/such/folder")
    assert state() == before
