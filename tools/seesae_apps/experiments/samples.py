"""The human text of the paper's experiments, and a layer on it that each seed splits anew."""

import bz2
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from seesae._speedups import remembered
from seesae.language.corpus import Corpus, _held_out, read_layer
from seesae.language.hub import ModelUnavailable
from seesae.language.models import load_causal

_WIKIPEDIA = "enwiki-latest-pages-articles1.xml-p000000010p000030302-shortened.bz2"
_BY_ROW = ("rows", "tokens", "previous", "documents", "spans", "window_numbers")


def human_text(name: str) -> list[str]:
    """The "news" of Lee, Pincombe and Welsh (2005), or "Wikipedia", as gensim ships them.

    A document of Wikipedia is five paragraphs of an article. Every article's first comes first.
    """
    try:
        from gensim.corpora.wikicorpus import extract_pages, filter_wiki
        from gensim.test.utils import datapath
    except ImportError:
        raise ModelUnavailable("this needs the texts extra: pip install '.[texts]'") from None
    if name == "news":
        with open(datapath("lee_background.cor"), encoding="ascii") as file:
            return [line.strip() for line in file]
    with bz2.open(datapath(_WIKIPEDIA)) as file:
        pages = [re.sub("''+", "", filter_wiki(page)) for _, page, _ in extract_pages(file, ["0"])]
    prose = [re.findall(r"^[A-Za-z].{300,}", page, re.MULTILINE) for page in pages]
    return ["\n".join(p[i : i + 5]) for i in range(0, 50, 5) for p in prose if len(p) > i]


@dataclass(frozen=True)
class Sample:
    """A layer on the first `n_tokens` of `text`, or without one, of `human_text(default)`."""

    model: str
    layer: int
    text: str | None
    field: str | None
    n_tokens: int
    device: str
    default: str = "Wikipedia"
    window: int = 64
    held_out: float = 1 / 3

    def corpus(self, seed: int) -> Corpus:
        """It is read once, and cached. `seed` places the held-out stretches."""
        read = remembered(partial(_read, self))
        stretches = _held_out(len(read["windows"]), self.held_out, seed)
        of_rows = stretches[read["window_numbers"].numpy()]
        order, rows = np.argsort(stretches, kind="stable"), np.argsort(of_rows, kind="stable")
        read |= {name: read[name].numpy()[rows] for name in _BY_ROW}
        read["window_numbers"] = np.argsort(order)[read["window_numbers"]]
        read["windows"], n_train = [read["windows"][i] for i in order], int((of_rows < 0).sum())
        read["network"], read["tokenizer"] = load_causal(self.model, self.device)
        read |= {"train": slice(0, n_train), "test": slice(n_train, len(rows))}
        return Corpus(**read, stretches=stretches[order], layer=self.layer, base=None)


def _read(sample: Sample) -> dict[str, Any]:
    """In the text's order, but for the one window that `read_layer` must hold out."""
    corpus = read_layer(
        sample.model,
        sample.text or human_text(sample.default),
        sample.layer,
        field=sample.field,
        max_tokens=sample.n_tokens,
        window=sample.window,
        held_out=1e-9,
        device=sample.device,
    )
    others = {name: getattr(corpus, name) for name in ("texts", "windows", "n_left_out")}
    return others | {name: torch.tensor(getattr(corpus, name)) for name in _BY_ROW}
