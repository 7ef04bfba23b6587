"""Sampled documents, the residual stream, and the features of tokens."""

import numpy as np
import pytest
import torch

from seesae.language.documents import LENGTH, documents, residual_stream
from seesae.language.models import load_language_model
from seesae_apps.experiments.splits import split_documents
from seesae_apps.latents.token_features import token_features


def test_the_committed_documents_need_no_model():
    tokens = documents("distilbert/distilgpt2", 10_624)
    assert tokens.shape == (10_624, 1 + LENGTH) and len(tokens.unique(dim=0)) > 10_500
    is_break = tokens == 198
    assert is_break.float().mean() < 0.03 and not (is_break[:, 1:] & is_break[:, :-1]).any()
    assert (tokens[:, 0] == 50256).all() and (tokens[:, 1:] < 50256).all()


def test_each_token_is_drawn_from_what_a_whole_forward_pass_predicts(tiny_language_model):
    tokens = documents(tiny_language_model, 3)
    model, tokenizer = load_language_model(tiny_language_model, with_head=True)
    logits = model(tokens[:, :-1]).logits.detach()
    logits[..., tokenizer.eos_token_id] = -torch.inf
    (line_break,) = tokenizer.encode("\n")
    begins_line = (tokens[:, :-1] == line_break) | (torch.arange(LENGTH) == 0)
    logits[..., line_break][begins_line] = -torch.inf
    shares = logits.softmax(-1)
    high, own = (t.gather(-1, tokens[:, 1:, None])[..., 0] for t in (shares.cumsum(-1), shares))
    draws = torch.rand(3, LENGTH, generator=torch.Generator().manual_seed(0))
    assert ((high - own - 1e-5 < draws) & (draws < high + 1e-5)).all()


def test_a_text_is_cut_into_whole_documents(tiny_language_model):
    texts = ["a" * (LENGTH + 5), "b" * 3, "c" * 2 * LENGTH]
    tokens = documents(tiny_language_model, 3, text=texts)
    decoded = load_language_model(tiny_language_model)[1].batch_decode(tokens)
    assert decoded == ["<|endoftext|>" + letter * LENGTH for letter in "acc"]
    with pytest.raises(ValueError, match="it makes 3 documents of 64 tokens, and 4 are needed"):
        documents(tiny_language_model, 4, text=texts)


def test_the_stream_is_the_hidden_state_less_its_first_position(tiny_language_model):
    tokens = torch.randint(256, (20, 9), generator=torch.Generator().manual_seed(0))
    states = load_language_model(tiny_language_model)[0](tokens, output_hidden_states=True)
    for layer, rows in [(1, slice(20)), (4, slice(20)), (4, slice(5, 20)), (4, slice(20))]:
        wanted = states.hidden_states[layer][rows, 1:].detach()
        found = residual_stream(tiny_language_model, tokens[rows], layer)
        np.testing.assert_allclose(found, wanted, atol=1e-5)
    with pytest.raises(ValueError, match="layer"):
        residual_stream(tiny_language_model, tokens, 7)


def test_no_document_is_in_two_parts():
    numbers = np.repeat(np.arange(32), 5).reshape(32, 5, 1)
    parts = [set(part[:, 0]) for part in split_documents(numbers, 0)]
    assert list(map(len, parts)) == [20, 6, 6] and len(set.union(*parts)) == 32
    assert parts[0] != set(split_documents(numbers, 1)[0][:, 0])


def test_features_of_tokens_by_hand():
    words = ["<s>", " The", " cat", " (", " 12", ")", ' "', " cat", "s", '"', " walked"]

    class Tokenizer:
        def decode(self, ids, **options):
            return "".join(words[i] for i in ids)

    table = token_features(Tokenizer(), torch.arange(len(words)).repeat(2, 1))
    wanted = {
        "capital letter": [0],
        "number": [3],
        "punctuation": [2, 4, 5, 8],
        "continues a word": [7],
        "ends in -ed": [9],
        "inside brackets": [3, 4],
        "inside quotes": [6, 7, 8],
        "repeated word": [6],
        "is ' cat'": [1, 6],
        "follows ' cat'": [2, 7],
        "follows ' walked'": [],
    }
    for name, places in wanted.items():
        assert list(np.flatnonzero(table[name])) == places + [10 + i for i in places], name
