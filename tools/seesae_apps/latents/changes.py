"""Where a tuned model departs from its base."""

import numpy as np
import pandas as pd
import torch

from seesae.language.corpus import Corpus
from seesae.language.splicing import kl_divergence, log_probabilities
from seesae.language.windows import batches
from seesae.sae._rows import pieces

_CONTEXT = 60  # characters before a token


def most_moved(corpus: Corpus, count: int) -> np.ndarray:
    """The numbers of the windows that hold the largest differences in the layer."""
    lengths = np.concatenate([np.linalg.norm(rows, axis=1) for rows in pieces(corpus.rows)])
    return np.sort(pd.Series(lengths).groupby(corpus.window_numbers).max().nlargest(count).index)


@torch.no_grad()
def changed_predictions(corpus: Corpus, numbers: np.ndarray) -> pd.DataFrame:
    """For each of these windows, the token after which the two models disagree most, by KL."""
    rows, decode = [], corpus.tokenizer.decode
    for ids, has_row in batches([corpus.windows[number] for number in numbers], "comparing"):
        tuned, base = (
            log_probabilities(network, corpus.layer, lambda x: x, ids, has_row).cpu()
            for network in (corpus.network, corpus.base)
        )
        kl, (window, place) = kl_divergence(tuned, base), has_row.nonzero().T
        for i in pd.Series(kl).groupby(window.numpy()).idxmax():
            context = decode(ids[window[i], 1 : place[i] + 1])[-_CONTEXT:]
            row = {"context": context, "kl": float(kl[i])}
            for name, log_p in {"base": base[i], "tuned": tuned[i]}.items():
                row[f"{name} predicts"] = f"{decode(log_p.argmax())!r} ({log_p.max().exp():.0%})"
            rows.append(row)
    return pd.DataFrame(rows).sort_values("kl", ascending=False, ignore_index=True)
