"""The sparse autoencoder, its losses and its two trainers. It knows only vectors."""

from seesae.sae.model import SAE
from seesae.sae.settings import Settings
from seesae.sae.training import train, train_stacked

__all__ = ["SAE", "Settings", "train", "train_stacked"]
