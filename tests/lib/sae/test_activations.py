"""An SAE for a network's activations: standard units, the AuxK loss, and what it is asked after."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

from seesae import SAE, Settings, train
from seesae.sae import dead_latents, fvu, losses, top_examples


def mixtures(n_rows, n_directions=256, n_units=64, n_active=4):
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(n_directions, n_units))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    on = rng.random((n_rows, n_directions)).argpartition(n_active, axis=1)[:, :n_active]
    return (rng.uniform(0.5, 1.5, (*on.shape, 1)) * directions[on]).sum(1), directions


def as_they_come(x):
    return (300 * x + 500 + 40_000 * np.eye(x.shape[1])[3]).astype(np.float32)


def small(**options):
    defaults = {"n_samples": 1000, "batch_size": 20, "dead_after": 20, "aux_k": 2}
    sae = SAE(8, Settings.for_activations(30, k=2, **defaults | options)).double()
    return sae, mixtures(100, 10, 8, 2)[0]


def test_known_directions_are_found_far_from_the_origin_beside_a_massive_unit():
    x, directions = mixtures(24_000)
    x, sae = as_they_come(x), SAE(64, Settings.for_activations(512, k=4))
    with warnings.catch_warnings(action="error"):
        train(sae, x[:20_000])
    nearest = (sae.decoder.detach().numpy() @ directions.T).max(axis=0)
    assert (nearest > 0.9).mean() > 0.95
    error = sae(x[20_000:])[0].detach().numpy() - x[20_000:]
    assert np.square(error).mean() / x[20_000:].var(axis=0, dtype=float).mean() < 0.12


def test_training_that_ends_no_better_than_the_mean_warns():
    x = as_they_come(mixtures(1000)[0])
    with pytest.warns(UserWarning, match="no better than the mean.*for_activations"):
        train(SAE(64, Settings(32, k=4, n_samples=5000)), x)


@pytest.mark.parametrize("trainer", ["plain", "fused"])
@pytest.mark.parametrize("scale", [1e-6, 1e4])
def test_the_units_of_the_input_change_only_the_units_of_the_result(scale, trainer):
    (one, x), (other, _) = small(), small()
    moved = scale * (x + np.arange(8))
    for _ in range(2):  # the second goes on from the first
        history = train(one, x, trainer=trainer), train(other, moved, trainer=trainer)
        np.testing.assert_allclose(history[1].loss, scale**2 * history[0].loss, rtol=1e-6)
    torch.testing.assert_close(other.decoder, one.decoder)
    torch.testing.assert_close(other(moved)[0] / scale - torch.arange(8), one(x)[0])


def test_more_training_starts_where_the_last_ended():
    sae, x = small(batch_size=100)
    train(sae, x := 50 * x + 1000)
    before = losses.reconstruction_loss(torch.tensor(x), sae(x)[0]).item()
    assert train(sae, x).loss[0] == pytest.approx(before)


def test_a_frozen_bias_stays_as_it_is():
    sae, x = small()
    sae.b_dec.requires_grad_(False)
    train(sae, x + 0.1)
    assert not sae.b_dec.any() and sae.b_enc.any()


def test_a_design_is_standardised_only_if_that_keeps_its_meaning():
    class Capped(SAE):
        def activate(self, z):
            return z.clamp(0, 1)

    class Dense(SAE):
        def activate(self, z):
            return z.relu()

    sae, x = small()
    with pytest.raises(ValueError, match="Capped has a scale"):
        train(Capped(8, sae.settings), x)
    train(dense := Dense(8, replace(sae.settings, n_samples=5000)), 100 * x + 1000)
    assert fvu(dense, 100 * x + 1000) < 0.1


@pytest.mark.parametrize("k", [1, 2])
def test_mapped_rows_are_standardised_in_pieces(k, tmp_path, monkeypatch):
    sae, x = small()
    whole = SAE(8, replace(sae.settings, k=k, aux_weight=0))
    pieces = copy.deepcopy(whole)
    np.save(tmp_path / "x.npy", x + 5)
    history = train(whole, x + 5)
    monkeypatch.setattr("seesae_fast.sae.run.PIECE", 8 * 40)
    assert train(pieces, np.load(tmp_path / "x.npy", mmap_mode="r")).equals(history)


def test_the_aux_loss_by_hand():
    """Feature 0 is alive. Of the dead ones, 1 is the strongest and 3 is below 0."""
    error, z = torch.tensor([[3.0, 4.0]]), torch.tensor([[9.0, 2.0, 1.0, -5.0]])
    decoder = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    dead = torch.tensor([False, True, True, True])
    assert losses.aux_loss(error, z, decoder, dead, 1) == 1**2 + 4**2
    assert losses.aux_loss(error, z, decoder, dead, 50) == 1**2 + 3**2


def test_the_aux_loss_revives_features():
    x, dead = mixtures(2000, 64, 16, 2)[0], []
    for weight in (0, 1 / 32):
        options = {"n_samples": 100_000, "dead_after": 2000, "aux_weight": weight, "aux_k": 4}
        sae = SAE(16, Settings.for_activations(64, k=2, **options))
        sae.W_enc.data[:32] *= 0.01  # these never win
        train(sae, x)
        dead.append(len(dead_latents(sae, x)))
    assert dead[0] > 20 and dead[1] < 10


def test_the_diagnostics_in_batches_are_those_of_the_whole(monkeypatch):
    monkeypatch.setattr("seesae.sae.diagnostics._BATCH", 30 * 7)
    sae, x = small()
    sae.b_dec.data += 1e7
    sae.b_enc.data[5] = -9
    x += 1e7
    x_hat, f = (part.detach().numpy() for part in sae(x))
    assert fvu(sae, x) == pytest.approx(np.square(x - x_hat).mean() / x.var(axis=0).mean())
    assert 5 in dead_latents(sae, x)
    assert list(dead_latents(sae, x)) == [j for j in range(30) if not f[:, j].any()]
    table = top_examples(sae, x, 3)
    for j in range(30):
        found, rows = table[table.latent == j], [i for i in np.argsort(-f[:, j])[:3] if f[i, j]]
        assert list(found.row) == rows and list(found["rank"]) == [1, 2, 3][: len(rows)]
        np.testing.assert_allclose(found.activation, f[rows, j])
    with pytest.raises(ValueError, match="same in every row"):
        fvu(sae, 0 * x)
