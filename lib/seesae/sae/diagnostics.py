"""How a trained SAE does on some rows. They are read a batch at a time, and may be mapped."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from seesae._messages import progress
from seesae.checks import as_array, check_count
from seesae.sae._rows import Rows
from seesae.sae.losses import _fvu
from seesae.sae.model import SAE

_BATCH = 2**22  # activations that are held at once


def fvu(sae: SAE, x: Any) -> float:
    """The fraction of variance unexplained: 0 is exact, and 1 is no better than the mean of `x`."""
    share = float(_fvu((batch, x_hat) for batch, x_hat, _ in _batches(sae, x)))
    if not math.isfinite(share) and not np.ptp(as_array(x), axis=0).any():
        raise ValueError("x is the same in every row, so it has no variance to explain")
    return share


def dead_latents(sae: SAE, x: Any) -> np.ndarray:
    """The numbers of the latents that fire on no row of `x`."""
    fired = torch.zeros(len(sae.b_enc), dtype=torch.bool)
    for _, _, f in _batches(sae, x):
        fired |= (f > 0).any(0)
    return np.flatnonzero(~fired.numpy())


def top_examples(sae: SAE, x: Any, n: int = 10) -> pd.DataFrame:
    """For each `latent`, the `n` rows of `x` that fire it most: `rank`, `row` and `activation`.

    A latent that fires on fewer rows lists fewer. Of equal rows, the earlier comes first.
    """
    check_count("n", n)
    best = torch.zeros((0, len(sae.b_enc)), dtype=torch.float64)  # (at most n, latents)
    rows, n_seen = best.long(), 0
    for _, _, f in _batches(sae, x):
        numbers = torch.arange(n_seen, n_seen + len(f))[:, None].expand_as(f)
        best, places = torch.cat([best, f]).sort(dim=0, descending=True, stable=True)
        best, rows = best[:n], torch.cat([rows, numbers]).gather(0, places[:n])
        n_seen += len(f)
    latent, rank = (best.T > 0).nonzero().numpy().T
    found = {"row": rows.numpy()[rank, latent], "activation": best.numpy()[rank, latent]}
    return pd.DataFrame({"latent": latent, "rank": rank + 1} | found)


def _batches(sae: SAE, x: Any) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """The rows, their reconstruction and their activations, on the CPU."""
    rows = Rows(x, len(sae.b_dec), sae.b_dec.dtype, sae.b_dec.device)
    batches = torch.arange(len(rows)).split(max(1, _BATCH // max(sae.W_dec.shape)))
    for numbers in progress(batches, "reading", delay=10, leave=False):
        batch = rows[numbers]
        with torch.no_grad():
            x_hat, f = sae(batch)
        yield batch.cpu(), x_hat.cpu(), f.cpu()
