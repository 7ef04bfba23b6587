"""Rows that dwarf the rest are in no measure."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from seesae.language.corpus import read_layer
from seesae.language.documents import documents
from seesae.language.floor import measure_floor
from seesae.language.gradients import gradient_covariance
from seesae.language.models import load_language_model
from seesae.language.splicing import splice
from seesae.outliers import ordinary_rows
from seesae.sae import SAE, Settings, train
from seesae_apps.auditing.audit import audit_sae
from seesae_apps.experiments.splits import ordinary_stream
from seesae_apps.probing.report import probe_features


def with_sinks(every=64):
    rng = np.random.default_rng(0)
    x, has = rng.normal(size=(3200, 16)).astype("f4"), rng.random(3200) < 0.2
    x[:, 0] += 3 * has
    is_sink = np.arange(len(x)) % every == 0
    x[is_sink, 5] += 3000
    return x, has, is_sink


def fit(rows):
    sae = SAE(16, Settings.for_activations(32, 2, n_samples=20_000, learning_rate=0.01))
    train(sae, rows)
    return sae


@pytest.fixture(scope="module")
def sinking(tiny_language_model, tmp_path_factory):
    """A model whose end-of-text token is huge."""
    network, tokenizer = load_language_model(tiny_language_model, with_head=True)
    with torch.no_grad():
        network.transformer.wte.weight[256] *= 300
    network.save_pretrained(folder := tmp_path_factory.mktemp("sinking"))
    tokenizer.save_pretrained(folder)
    return str(folder), ["Some words, and then the end of them all.<|endoftext|>" * 30]


def test_the_rule_does_not_depend_on_the_order_and_says_its_count(capsys):
    x, _, is_sink = with_sinks(16)
    order = np.random.default_rng(1).permutation(len(x))
    assert (ordinary_rows(x) == ~is_sink).all() and (
        ordinary_rows(x[order]) == ~is_sink[order]
    ).all()
    assert "200 of 3,200 rows dwarf the rest" in capsys.readouterr().err


def test_a_class_is_no_outlier_however_far_it_lies():
    with pytest.warns(UserWarning, match="too many for outliers"):
        assert ordinary_rows(with_sinks(5)[0]).all()
    assert ordinary_rows(np.eye(100)[:, :2]).all()


def test_an_audit_and_a_probe_give_what_they_do_without_those_rows():
    x, has, is_sink = with_sinks()
    sae, groups = fit(x[~is_sink]), np.arange(len(x)) // 64
    found = audit_sae(x, {"f": has}, sae, groups=groups)
    wanted = audit_sae(x[~is_sink], {"f": has[~is_sink]}, sae, groups=groups[~is_sink])
    pd.testing.assert_frame_equal(found.report, wanted.report)
    assert (found.fvu, found.n_left_out) == (wanted.fvu, 50)
    share = 9 * 0.16 / (16 + 9 * 0.16)
    assert probe_features(x, pd.DataFrame({"f": has})).variance[0] == pytest.approx(share, rel=0.2)


def test_the_floor_is_that_of_the_other_rows():
    x, _, is_sink = with_sinks()
    clean = x[~is_sink]
    found = measure_floor(fit, x[:1920], x[1920:])
    assert found.floor == pytest.approx(measure_floor(fit, clean[:1890], clean[1890:]).floor)


def test_a_text_s_huge_tokens_have_no_row_and_pass_through_a_splice(sinking):
    model, text = sinking
    corpus = read_layer(model, text, 2, window=32)
    assert corpus.n_left_out == 30 and 256 not in corpus.tokens and abs(corpus.rows).max() < 1
    assert corpus.words(slice(None)) == corpus.tokenizer.batch_decode(corpus.tokens[:, None])
    clipping = SimpleNamespace(encode=lambda x: x.clip(-1, 1), decode=lambda f: f)
    assert splice(corpus.network, 2, clipping, corpus.windows).kl == pytest.approx(0, abs=1e-6)
    assert np.isfinite(gradient_covariance(corpus.network, 2, corpus.windows)).all()


def test_an_experiment_refuses_such_a_layer(sinking):
    model, text = sinking
    with pytest.raises(ValueError, match="a few tokens dwarf the rest"):
        ordinary_stream(model, documents(model, 8, text=text), 2)
