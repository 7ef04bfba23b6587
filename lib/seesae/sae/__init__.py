"""The sparse autoencoder. It knows only vectors.

Read `model.py`, `losses.py` and `plain.py`, in that order: they are the whole method, and an edit
to them always takes effect. `settings.py` has the options, and `training.py` the function to call.
`designs.py` and `composites.py` hold other kinds of SAE, and `diagnostics.py` measures any.
"""

from seesae.sae.composites import InMetric, ResidualPair, Whitened
from seesae.sae.designs import BatchTopK, JumpReLU, Matryoshka
from seesae.sae.diagnostics import dead_latents, fvu, top_examples
from seesae.sae.model import SAE
from seesae.sae.settings import Settings
from seesae.sae.training import train, train_in_metric

__all__ = [
    "SAE", "BatchTopK", "InMetric", "JumpReLU", "Matryoshka", "ResidualPair", "Settings",
    "Whitened", "dead_latents", "fvu", "top_examples", "train", "train_in_metric",
]  # fmt: skip
