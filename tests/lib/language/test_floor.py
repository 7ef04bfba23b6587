"""Planted features, their readers, the floor, and the cache of SAEs."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression

from seesae import SAE, Settings, train, variance_explained
from seesae.language.floor import measured_floor
from seesae.language.planting import plant
from seesae.probes import readers
from seesae.sae import losses
from seesae_fast.cache import remembered
from seesae_lab.paths import build_dir


def noise(n_rows=20_000, n_units=8, seed=0):
    return list(5 + 3 * np.random.default_rng(seed).standard_normal((2, n_rows, n_units)))


def test_a_planted_feature_holds_the_share_that_was_asked_for():
    shares = [0.01, 0.1, 0.3]
    (fit, test), (y_fit, y_test) = plant(noise(), shares, 0.2, seed=0)
    pooled = [variance_explained(fit, y_fit[:, i], test, y_test[:, i]) for i in range(3)]
    np.testing.assert_allclose(pooled, shares, rtol=0.15)
    np.testing.assert_allclose(readers.variance_shares(fit, y_fit, test, y_test), shares, rtol=0.15)
    np.testing.assert_allclose(y_test.mean(axis=0), 0.2, atol=0.01)


def test_planted_directions_are_not_those_that_an_sae_of_the_same_seed_starts_with():
    parts = noise(100, 400)
    (x, _), (y, _) = plant(parts, [0.1], 0.5, seed=3)
    direction = (x - parts[0])[y[:, 0]][0]
    cosines = SAE(400, Settings(10), 3).decoder.detach().numpy() @ direction
    assert np.abs(cosines).max() < 0.3 * np.linalg.norm(direction)


@pytest.mark.parametrize("shares, frequency", [([0.6, 0.4], 0.1), ([0.0], 0.1), ([0.1], 1.0)])
def test_what_cannot_be_planted_is_refused(shares, frequency):
    with pytest.raises(ValueError, match="must"):
        plant(noise(10), shares, frequency, 0)


def test_the_share_of_an_absent_feature_has_no_bias():
    fit, test = noise(100, 50)
    y_fit, y_test = np.random.default_rng(1).random((2, 100, 400)) < 0.5
    assert abs(readers.variance_shares(fit, y_fit, test, y_test).mean()) < 5e-4  # R² is -0.03


def test_the_best_unit_is_picked_on_one_set_and_scored_on_the_other():
    y = np.tile([[0.0], [1.0]], (50, 1))
    (fit, test), constant = noise(100, 1), np.full((100, 1), 0.1)
    r = readers.best_correlation(np.c_[constant, fit, -y], y, np.c_[constant, y, test], y)
    assert r == pytest.approx([-np.corrcoef(test[:, 0], y[:, 0])[0, 1]])
    assert readers.best_correlation(constant, y, constant, y) == 0


def test_with_many_rows_the_ridge_readers_are_least_squares():
    (fit, test), (y_fit, y_test) = plant(noise(4000), [0.05, 0.5], 0.5, seed=0)
    predicted = LinearRegression().fit(fit, y_fit).predict(test)
    wanted = [np.corrcoef(predicted[:, i], y_test[:, i])[0, 1] for i in range(2)]
    assert readers.ridge_correlation(fit, y_fit, test, y_test) == pytest.approx(wanted, abs=0.005)
    found = readers.ridge_accuracy(fit, pd.DataFrame(y_fit), test, pd.DataFrame(y_test))
    assert list(found.values()) == pytest.approx(((predicted > 0.5) == y_test).mean(0), abs=0.01)


@pytest.mark.parametrize(
    "correlations, floor",
    [
        ([0, 0, 1, 1], 8),
        ([0, 0.5, 1, 1], 4),
        ([0, 1, 0, 1], 8),
        ([1, 1, 1, 1], 0.5),
        ([0, 0, 0, -0.1], 128),
    ],
)
def test_the_floor_lies_between_the_missed_and_the_found(correlations, floor):
    assert measured_floor([1, 4, 16, 64], correlations) == pytest.approx(floor)


def test_an_uneven_ladder_is_refused():
    with pytest.raises(ValueError, match="constant factor"):
        measured_floor([1, 2, 3], [0, 1, 1])


def train_cached(sae, x, seed):
    def weights():
        train(sae, x, seed)
        return dict(sae.state_dict())

    sae.load_state_dict(remembered(weights))
    return sae


def test_a_cached_sae_is_the_trained_one_and_any_change_trains_again(monkeypatch):
    def new(**options):
        return SAE(8, Settings(6, 2, n_samples=2000, learning_rate=0.01, **options))

    def n_entries():
        return len(list((build_dir() / "cache").glob("*.entry")))

    x, direct = noise(200)[0] - 5, new()
    train(direct, x, 0)
    for _ in range(2):
        assert torch.equal(train_cached(new(), x, 0).W_dec, direct.W_dec)
    assert n_entries() == 1

    frozen = new()
    frozen.W_enc.requires_grad_(False)
    changed = [(new(), x, 1), (new(), 2 * x, 0), (new(l1=0.1), x, 0), (frozen, x, 0)]
    weights = [train_cached(*arguments).W_dec for arguments in changed]
    monkeypatch.setattr(losses, "reconstruction_loss", lambda x, y: (x - y).abs().sum(-1).mean(-1))
    weights.append(train_cached(new(), x, 0).W_dec)
    assert not any(torch.equal(w, direct.W_dec) for w in weights)
