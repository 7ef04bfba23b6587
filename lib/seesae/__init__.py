"""SAEs you can see, and the features that networks hide."""

from seesae.metrics import cluster_entropy, variance_explained

__all__ = ["cluster_entropy", "variance_explained"]
