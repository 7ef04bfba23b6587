"""SAEs you can see, and the features that networks hide. The core is `sae/` and `metrics.py`."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from seesae._aliases import AliasFinder, submodule
from seesae._edited_files import LoadWatcher

sys.meta_path[:0] = [AliasFinder(), LoadWatcher()]

from seesae.metrics import cluster_entropy, variance_explained  # noqa: E402

if TYPE_CHECKING:
    from seesae.sae import SAE, Settings, train
    from seesae_apps.clustering.estimator import SAEClustering

__all__ = ["SAE", "SAEClustering", "Settings", "cluster_entropy", "train", "variance_explained"]


def __getattr__(name: str) -> Any:
    """What needs torch is imported on first use, so that the measures load without it."""
    if name in ("SAE", "Settings", "train"):
        return getattr(import_module("seesae.sae"), name)
    if name == "SAEClustering":
        return import_module("seesae.clustering.estimator").SAEClustering
    return submodule(__name__, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
