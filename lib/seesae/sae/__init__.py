"""The sparse autoencoder. It knows only vectors.

Read `model.py`, `losses.py` and `plain.py`, in that order: they are the whole method, and an edit
to them always takes effect. `settings.py` has the options, and `training.py` the function to call.
`diagnostics.py` measures a trained one.
"""

from seesae.sae.diagnostics import dead_latents, fvu, top_examples
from seesae.sae.model import SAE
from seesae.sae.settings import Settings
from seesae.sae.training import train, train_stacked

__all__ = ["SAE", "Settings", "dead_latents", "fvu", "top_examples", "train", "train_stacked"]
