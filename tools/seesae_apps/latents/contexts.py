"""Where in a text each latent fires."""

from typing import Any

import numpy as np
from scipy import sparse

from seesae._messages import progress
from seesae.probes.sparse import rows_at_once, sparse_latents
from seesae.sae._any_sae import AnySAE

MOST_HELD = 2**24  # activations that are not 0. Reading stops there, so memory is bounded
_N_TOP, _N_BANDS, _N_IN_BAND = 10, 4, 3  # contexts
_BEFORE, _AFTER = 20, 12  # tokens of a context, round its peak
_N_BINS, N_TOKENS = 30, 8


def firings(model: AnySAE, rows: np.ndarray) -> sparse.csc_array:
    """The activations above 0, (rows, latents), of as many of the first rows as fit."""
    step, parts, n_held = rows_at_once(model), [], 0
    for first in progress(range(0, len(rows), step), "encoding", delay=5, leave=False):
        parts.append(sparse_latents(model, rows[first : first + step]).maximum(0))
        if (n_held := n_held + parts[-1].nnz) >= MOST_HELD:
            break
    return sparse.vstack(parts, format="csr").tocsc()


def describe(
    rows: np.ndarray, values: np.ndarray, tokens: np.ndarray, words: np.ndarray, windows: np.ndarray
) -> dict[str, Any]:
    """One latent, from the ascending `rows` on which it fires, and its `values` there.

    `tokens`, `words` and `windows` have every row's text, the word that it is in, and its window. A
    context is its first row, its end, its peak's row, and the activations by their places in it.
    No two contexts share a window.
    """
    if not len(rows):
        return {"density": 0, "max": 0, "fires": [], "words": [], "top": [], "lower": []}
    shown: set[int] = set()

    def contexts(candidates: np.ndarray, count: int) -> list[Any]:
        found: list[Any] = []
        for peak in rows[candidates]:
            if len(found) == count:
                break
            if (window := windows[peak]) not in shown:
                shown.add(window)
                first, last = np.searchsorted(windows, [window, window + 1])
                start, end = int(max(first, peak - _BEFORE)), int(min(last, peak + _AFTER + 1))
                inside = range(*np.searchsorted(rows, [start, end]))
                fired = {int(rows[i]) - start: rounded(values[i]) for i in inside}
                found.append([start, end, int(peak), fired])
        return found

    def commonest(names: np.ndarray) -> list[Any]:
        distinct, which = np.unique(names[rows], return_inverse=True)
        shares = np.bincount(which, np.square(values / most)) / np.square(values / most).sum()
        largest = np.argsort(-shares, stable=True)[:N_TOKENS]
        return [[distinct[i], rounded(shares[i])] for i in largest]

    most, shuffled = values.max(), np.random.default_rng(0).permutation(len(rows))
    bands = (_N_BANDS * (1 - values[shuffled] / most)).astype(int).clip(max=_N_BANDS - 1)
    return {
        "density": rounded(len(rows) / len(words)),
        "max": rounded(most),
        "histogram": np.histogram(values, _N_BINS, (0, most))[0].tolist(),
        "fires": commonest(tokens),
        "words": commonest(words),
        "top": contexts(np.argsort(-values, kind="stable"), _N_TOP),
        "lower": [contexts(shuffled[bands == band], _N_IN_BAND) for band in range(_N_BANDS)],
    }


def rounded(value: Any) -> float:
    return float(f"{value:.3g}")
