"""From an SAE to cluster labels. `x` is the embedded points: (points, anchors)."""

import numpy as np
import torch

from seesae.checks import as_array, check_choice
from seesae.sae import SAE

RULES = ("encoder", "adjoint")


@torch.no_grad()
def activations(sae: SAE, x: np.ndarray) -> np.ndarray:
    """(points, features)"""
    return as_array(sae.encode(torch.as_tensor(x, dtype=sae.b_dec.dtype, device=sae.b_dec.device)))


def assign_labels(sae: SAE, x: np.ndarray, assign: str = "encoder") -> np.ndarray:
    """Each point's cluster, by one of the post's two rules.

    "encoder": the feature that fires most, or cluster 0 where none fires.
    "adjoint": argmax(W_dec x), on the raw decoder and with no bias taken off.
    """
    check_choice("assign", assign, RULES)
    scores = activations(sae, x) if assign == "encoder" else x @ as_array(sae.W_dec).T
    return scores.argmax(axis=1)
