"""The whitened design."""

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

from seesae.probes.readers import best_correlation
from seesae.sae import SAE, Settings, Whitened, fvu, train
from seesae.sae.composites import load_any

rng = np.random.default_rng(0)
ON = rng.random((6000, 1)) < 0.02
X = rng.normal(size=(6000, 24)) * np.geomspace(1, 0.1, 24) + ON * 0.8 * np.eye(24)[-1] + 7
SETTINGS = Settings.for_activations(32, k=3, n_samples=40_000)


def trained(kind=Whitened, x=X, settings=SETTINGS):
    train(sae := kind(24, settings, 0), x)
    return sae.requires_grad_(False)


def test_its_root_is_the_damped_inverse_root_of_the_covariance():
    covariance = np.cov(X.T)
    expected = fractional_matrix_power(
        24 * covariance / covariance.trace() + 0.01 * np.eye(24), -0.5
    )
    sae = trained()
    np.testing.assert_allclose(sae.root, expected, atol=1e-4)
    np.testing.assert_allclose(sae.root @ sae.inverse, np.eye(24), atol=1e-4)
    train(sae.requires_grad_(), X[:, ::-1])
    np.testing.assert_allclose(sae.root, expected, atol=1e-4)  # its weights are in those units


def test_it_finds_a_feature_in_a_quiet_direction_that_the_plain_sae_misses():
    def score(sae):
        return best_correlation(sae.encode(X[::2]), ON[::2], sae.encode(X[1::2]), ON[1::2])[0]

    assert score(trained(SAE)) < 0.3 and score(trained()) > 0.7


@pytest.mark.parametrize("n_samples", [1, 12_000, 18_000])
def test_it_takes_as_many_steps_as_the_plain_sae(n_samples):
    settings = Settings.for_activations(32, k=3, n_samples=n_samples, learning_rate=0.003)
    assert len(train(Whitened(24, settings), X)) == len(train(SAE(24, settings), X))


def test_it_learns_the_same_at_any_scale():
    small, large = (trained(x=X * scale).encode(X * scale) / scale for scale in (2.0**-10, 2.0**10))
    np.testing.assert_allclose(small, large, atol=1e-3)


def test_it_is_saved_whole(tmp_path):
    (sae := trained()).save(path := tmp_path / "sae.safetensors")
    for loaded in (Whitened.load(path), load_any(path)):
        assert type(loaded) is Whitened and loaded.settings == sae.settings
        assert fvu(loaded, X) == fvu(sae, X) < 0.9
        np.testing.assert_array_equal(loaded.encode(X).detach(), sae.encode(X))
