"""The latent that follows a target best, found without holding every row's latents at once."""

import numpy as np


class Correlations:
    """Running sums for the correlation of each latent with each target."""

    def __init__(self, n_latents: int, n_targets: int) -> None:
        self.n_rows = 0
        self.origin = np.zeros(n_latents)
        self.sums, self.squares = np.zeros(n_latents), np.zeros(n_latents)
        self.products = np.zeros((n_latents, n_targets))

    def add(self, f: np.ndarray, y: np.ndarray) -> None:
        """Latents (batch, latents), and targets (batch, targets) standardised over all batches."""
        if not self.n_rows:
            self.origin = f[0].copy()  # keeps the sums small, and those of a constant latent at 0
        near = f - self.origin
        self.n_rows += len(f)
        self.sums += near.sum(axis=0)
        self.squares += np.einsum("ij,ij->j", near, near)
        self.products += near.T @ y

    def values(self) -> np.ndarray:
        """(latents, targets), with 0 for a latent that never varies."""
        spread = np.sqrt((self.n_rows * self.squares - self.sums**2).clip(0))
        return self.products / np.where(spread > 0, spread, np.inf)[:, None]


def best_latents(fit: Correlations, test: Correlations) -> tuple[np.ndarray, np.ndarray]:
    """For each target, the latent that correlates most on `fit`, and its correlation on `test`.

    The sign is chosen on `fit` too, so a latent may mark a feature by falling silent.
    """
    on_fit = fit.values()
    latents, targets = np.abs(on_fit).argmax(axis=0), np.arange(on_fit.shape[1])
    return latents, np.sign(on_fit[latents, targets]) * test.values()[latents, targets]


def standardised(values: np.ndarray) -> np.ndarray:
    """Each column at mean 0 and variance 1, or all 0 if it is constant."""
    near = values - values[0]
    near -= near.mean(axis=0)
    spread = near.std(axis=0)
    return near / np.where(spread > 0, spread, np.inf)
