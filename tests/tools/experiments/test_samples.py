"""The paper's human text, and its splits."""

import numpy as np
import pytest

from seesae.language.windows import layer_rows
from seesae_apps.experiments.samples import Sample, human_text

pytest.importorskip("gensim")


def test_each_seed_holds_out_other_whole_windows_whose_rows_and_words_stay_theirs(
    tiny_language_model,
):
    sample = Sample(tiny_language_model, 2, None, None, 5000, "cpu", "news", window=20)
    one, other = sample.corpus(0), sample.corpus(1)
    for corpus in (one, other):
        rows = np.vstack(list(layer_rows(corpus.network, 2, corpus.test_windows)))
        np.testing.assert_allclose(corpus.rows[corpus.test], rows, atol=1e-5)
        ids = np.concatenate([window[1:] for window in corpus.windows])
        assert corpus.tokens.tolist() == ids.tolist()
        assert corpus.words(slice(None)) == corpus.tokenizer.batch_decode(ids[:, None])
        assert (corpus.stretches[corpus.window_numbers[corpus.train]] == -1).all()
        assert set(corpus.stretches[corpus.window_numbers[corpus.test]]) == set(range(16))
        assert len(rows) == pytest.approx(5000 / 3, rel=0.05)
    assert one.words(one.test) != other.words(other.test)


@pytest.mark.slow
def test_wikipedia_is_prose():
    text = "\n".join(human_text("Wikipedia"))
    assert len(text) > 1_000_000 and sum(map(text.count, ["[[", "{{", "''", "<ref"])) < 20
