"""Training an SAE once, for all the runs and notebooks that ask for the same one."""

from functools import partial

import numpy as np
from torch import Tensor

from seesae.sae import SAE, training
from seesae_fast.cache import remembered


def train_cached(sae: SAE, x: np.ndarray, seed: int, device: str = "cpu") -> SAE:
    """`train`, or the weights of an identical run. Returns `sae`, trained in place."""
    sae.load_state_dict(remembered(partial(_weights, sae, x, int(seed), device)))
    return sae


def _weights(sae: SAE, x: np.ndarray, seed: int, device: str) -> dict[str, Tensor]:
    training.train(sae, x, seed, device=device)
    return dict(sae.state_dict())
