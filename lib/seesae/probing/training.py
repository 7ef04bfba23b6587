"""Training an SAE once, for all the cells and notebooks that ask for the same one."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from seesae.sae import SAE, training
from seesae.support._live import UnreadableError, live_hash
from seesae.support._messages import say_once
from seesae.support.cache import cached


def train_cached(sae: SAE, x: np.ndarray, seed: int, device: str = "cpu") -> SAE:
    """`train`, or the weights of an identical run. Returns `sae`, trained in place.

    The key holds the data, the seed, and the model and the training code as they are in memory.
    """
    compute = partial(_weights, sae, x, seed, device)
    try:
        key = live_hash(training, sae, torch.tensor(x), int(seed), device)
    except UnreadableError as error:
        say_once(f"This SAE is not cached, because it holds what cannot be compared: {error}")
        compute()
    else:
        sae.load_state_dict(cached(key, compute))
    return sae


def _weights(sae: SAE, x: np.ndarray, seed: int, device: str) -> dict[str, Tensor]:
    training.train(sae, x, seed, device=device)
    return dict(sae.state_dict())
