"""Texts, models and labels that could give a wrong number in silence."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import f_oneway

from seesae.language.models import load_language_model
from seesae_apps.probing.inputs import feature_classes, read_activations
from seesae_apps.probing.report import probe_features
from seesae_apps.probing.text import pool_texts, probe_layers, split_texts
from seesae_apps.tables import read_table
from tests.tiny_models import TEXTS, tiny_model, tiny_tokenizer


@torch.no_grad()
def last_layer(model, rows, skip=0):
    return [model(torch.tensor([row])).last_hidden_state[0, skip:].mean(0) for row in rows]


@pytest.mark.parametrize(
    ("template", "start"), [("<s> $A </s>", ""), ("<s> <lang> $A", ""), ("<s> $A", "<s> ")]
)
def test_special_tokens_are_the_tokenizers_own(template, start):
    model, tokenizer = tiny_model("GPT2"), tiny_tokenizer(template)
    found = pool_texts(model, tokenizer, [start + text for text in TEXTS]).layers[-1]
    np.testing.assert_allclose(found, last_layer(model, tokenizer(TEXTS).input_ids, 1), atol=1e-5)


@pytest.mark.parametrize(("side", "lost"), [("left", "start"), ("right", "end")])
@pytest.mark.parametrize("kind", ["GPT2", "Bert"])
def test_a_text_is_cut_on_the_tokenizers_side(kind, side, lost):
    model, tokenizer = tiny_model(kind), tiny_tokenizer(truncation_side=side)
    with pytest.warns(UserWarning, match=f"2 of the texts were cut to 4 tokens, .* their {lost}"):
        found = pool_texts(model, tokenizer, TEXTS, max_tokens=4)
    rows = tokenizer(TEXTS, truncation=True, max_length=4).input_ids
    wanted = last_layer(model, rows, int(kind == "GPT2"))
    np.testing.assert_allclose(found.layers[-1], wanted, atol=1e-5)


def test_texts_in_a_script_that_the_tokenizer_lacks():
    with pytest.warns(UserWarning, match="100% of the tokens are unknown"):
        pool_texts(tiny_model("T5Encoder"), tiny_tokenizer("$A </s>"), ["汤 很好", "太 咸 了"] * 12)


@pytest.mark.parametrize("kind", ["T5Encoder", "UMT5Encoder"])
def test_a_checkpoint_of_an_encoder_alone(kind, tmp_path):
    model, tokenizer = tiny_model(kind), tiny_tokenizer("$A </s>")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    found = pool_texts(*load_language_model(tmp_path), TEXTS).layers
    np.testing.assert_allclose(found[-1], last_layer(model, tokenizer(TEXTS).input_ids), atol=1e-5)
    random = pool_texts(*load_language_model(tmp_path, random_seed=1), TEXTS).layers
    assert random.shape == found.shape and not np.allclose(random, found)


@pytest.mark.parametrize("kind", ["Mamba", "Rwkv"])
def test_layer_0_is_the_embedding(kind):
    model, tokenizer = tiny_model(kind), tiny_tokenizer("$A")
    wanted = model.embeddings.weight[[tokenizer.encode(text)[-1] for text in TEXTS]].detach()
    np.testing.assert_allclose(pool_texts(model, tokenizer, TEXTS, "last").layers[0], wanted)


@pytest.mark.parametrize("n_rows", [20, 28])
@pytest.mark.parametrize(
    ("probe", "shape"), [(probe_layers, (2, 24, 5)), (probe_features, (24, 5))]
)
def test_counts_of_rows_that_differ(probe, shape, n_rows):
    with pytest.raises(ValueError, match=f"24 rows but the features have {n_rows}"):
        probe(
            np.random.default_rng(0).normal(size=shape), pd.DataFrame({"y": [0, 1] * 14})[:n_rows]
        )


def test_a_small_share_in_few_texts_is_unbiased():
    """Each of the layers is another draw."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame({"faint": np.arange(100) % 2, "absent": np.arange(100) // 2 % 5})
    layers = rng.normal(0, np.sqrt(0.97 / 30), (40, 100, 30))
    layers[:, :, 0] += np.sqrt(0.03) * (2 * features.faint.to_numpy() - 1)
    report = probe_layers(layers, features).set_index("feature")
    assert report.share["faint"].mean() == pytest.approx(0.03, abs=0.002)
    assert report.share["absent"].mean() == pytest.approx(0, abs=0.002)
    beyond = (report.share > report.shuffled).groupby("feature").mean()
    assert beyond["faint"] == 1 and beyond["absent"] < 0.2

    f = f_oneway(*(layers[0, features.faint == y, 0] for y in (0, 1))).statistic
    share = probe_layers(layers[:1, :, :1], features).share[0]
    assert share == pytest.approx((f - 1) / (f + 98))  # Kelley's ε²


@pytest.mark.parametrize(
    ("labels", "odd", "quoted"),
    [
        (["glad", "cross"], "GLAD", r"'GLAD' \(1\)"),
        (["glad", "cross"], "glad.", r"'glad\.' \(1\)"),
        (["0", "1"], "11", r" 11 \(1\)"),
    ],
)
def test_a_mistyped_label_is_quoted(labels, odd, quoted):
    table = pd.DataFrame({"mood": labels * 100})
    with warnings.catch_warnings(action="error"):
        feature_classes(table, 200)
    table.loc[7, "mood"] = odd
    with pytest.warns(UserWarning, match=quoted):
        feature_classes(table, 200)


@pytest.mark.parametrize("row", ["{}, {}", "{},{} ", '{}, "{}"', "{},\u00a0{}"])
def test_spaces_round_a_text(row, tmp_path):
    texts = [f"The soup was fine on day {i}" for i in range(24)]
    lines = [row.format(["glad", "cross"][i % 2], text) for i, text in enumerate(texts)]
    (path := tmp_path / "t.csv").write_text("\n".join(["mood,text", *lines]), encoding="utf-8")
    assert split_texts(read_table(path), "text")[0] == texts


@pytest.mark.parametrize("read", [read_table, read_activations])
def test_a_missing_file_says_where_it_was_looked_for(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=f"there is no file 'x.npy' in {tmp_path}"):
        read("x.npy")
