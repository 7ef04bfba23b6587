"""One recipe's floors and costs, for one seed."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from seesae.files import file_hash
from seesae.language._mapped import mapped
from seesae.language.corpus import Corpus, read_layer
from seesae.language.documents import documents
from seesae.language.floor import FOUND, Floor, measure_floor, rarest_frequency, reader_floor
from seesae.language.models import fetch_models, load_tokenizer
from seesae.language.own import own_features, own_floor, presence
from seesae.language.splicing import splice
from seesae.language.texts import sources_of
from seesae.probes.sparse import LinearReader
from seesae.sae import fvu
from seesae.sae._any_sae import AnySAE
from seesae.sae._rows import pieces, sample_of

_N_DOCUMENTS = 640  # that the model writes, if there is no text


@dataclass(frozen=True)
class Reading:
    """What to read. A process reads it once, and a replay not at all."""

    model: str
    text: str | None
    field: str | None
    layer: int
    max_tokens: int | None
    window: int
    device: str

    def corpus(self) -> Corpus:
        files = [] if self.text is None else sources_of(self.text)
        hashes = [file_hash(file) for file in files if isinstance(file, Path)]
        return _read(self, *fetch_models([self.model]).commit, *hashes)


@lru_cache(1)
def _read(reading: Reading, *contents: str) -> Corpus:
    options = vars(reading).copy()
    if reading.text is None:
        written = documents(reading.model, _N_DOCUMENTS, reading.device)[:, 1:]
        options["text"] = load_tokenizer(reading.model).batch_decode(written)
    return read_layer(**options)


def measure_recipe(
    corpus: Corpus, recipe: Callable[..., Any], seed: int, n_spliced: int
) -> pd.DataFrame:
    """A row for each planted frequency. The seed also orders the rows, for a recipe with none.

    The KL is measured on about `n_spliced` of the held-out windows.
    """
    own_features(corpus)  # which refuses a text that is too short
    order = np.random.default_rng([seed, 8]).permutation(corpus.train.stop)
    shape = len(order), corpus.rows.shape[1]
    x_train = mapped((corpus.rows[rows] for rows in pieces(order)), shape, None)
    x_test, seconds = corpus.rows[corpus.test], []

    def fit(rows: np.ndarray) -> Any:
        states = random.getstate(), np.random.get_state()  # noqa: NPY002
        with torch.random.fork_rng(devices=[]):
            for seeder in (random.seed, np.random.seed, torch.manual_seed):
                seeder(seed)
            start = time.perf_counter()
            sae = recipe(rows, **({"seed": seed} if "seed" in signature(recipe).parameters else {}))
            seconds.append(time.perf_counter() - start)
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002
        return sae

    planted = measure_floor(fit, x_train, x_test, frequency=_frequencies(corpus), seed=seed)
    sae, windows = fit(x_train), corpus.test_windows
    latents = AnySAE(sae, x_test)(sample_of(x_test)[:1024])[1]
    costs = {"fvu": fvu(sae, x_test), "l0": np.count_nonzero(latents) / len(latents)}
    spread = windows[:: max(1, len(windows) // n_spliced)]
    costs["kl"] = splice(corpus.network, corpus.layer, sae, spread).kl
    return _rows(planted, sae, corpus).assign(**costs, seconds=seconds[-1])  # after any compiling


def measure_reader(corpus: Corpus, seed: int) -> pd.DataFrame:
    """The same floors, of a `LinearReader` that is given the labels of the training rows."""
    x_train, x_test = corpus.rows[corpus.train], corpus.rows[corpus.test]
    reader = LinearReader(x_train, presence(corpus, own_features(corpus), corpus.train))
    return _rows(
        reader_floor(x_train, x_test, frequency=_frequencies(corpus), seed=seed), reader, corpus
    )


def _frequencies(corpus: Corpus) -> list[float]:
    return [0.1, rarest_frequency(len(corpus.rows[corpus.test]))]


def _rows(planted: Floor, sae: Any, corpus: Corpus) -> pd.DataFrame:
    own = own_floor(sae, corpus)
    found, is_token = own.table.score >= FOUND, own.table.kind == "token"
    table = planted.frequencies[["frequency", "floor", "low", "high", "is_bound"]]
    table.columns = pd.Index(["frequency", "floor", "floor_low", "floor_high", "floor_is_bound"])
    return table.assign(
        own_floor=own.floor,
        own_floor_low=own.low,
        own_floor_high=own.high,
        own_floor_is_bound=own.low == 0 or own.high == np.inf,
        own_found=found.mean(),
        context_found=found[~is_token].mean(),
    )
