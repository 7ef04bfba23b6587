"""No design is handed the planted features: untrained, it finds none of them."""

import numpy as np
import pytest

from seesae.language.floor import FOUND, measure_floor
from seesae.language.planting import plant
from seesae.probes.readers import best_correlation
from seesae.sae import SAE, BatchTopK, JumpReLU, Matryoshka, ResidualPair, Settings, Whitened
from seesae_apps.comparing.recipes import Design, untrained

DESIGNS = [SAE, BatchTopK, JumpReLU, Matryoshka, ResidualPair, Whitened]
SETTINGS = Settings.for_activations(64, k=4)
NOISE = list(np.random.default_rng(99).normal(size=(2, 2000, 256)).astype("f4"))


def untrained_scores(sae, seed):
    x, y = plant(NOISE, [0.004] * 4, 0.02, seed)
    fit, test = (sae.encode(part - x[0].mean(0)).detach() for part in x)
    return best_correlation(fit, y[0], test, y[1])


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("design", DESIGNS)
def test_an_untrained_design_finds_no_planted_feature(design, seed):
    assert untrained_scores(design(256, SETTINGS, seed), seed).max() < FOUND


def test_that_control_exposes_an_sae_that_shares_the_features_stream():
    pair = ResidualPair(256, SETTINGS, seed=3)
    pair.second = SAE(256, pair.second.settings, 3 + 2**32)
    assert untrained_scores(pair, 3).min() > FOUND


@pytest.mark.parametrize("design", DESIGNS)
def test_nor_does_it_find_those_of_measure_floor(design):
    floor = measure_floor(lambda _: design(256, SETTINGS, 0).eval(), *NOISE)
    assert floor.floor > 5 / 256  # random latents catch only what is several directions large


@pytest.mark.parametrize("design", DESIGNS)
def test_the_control_of_a_design_is_its_own_start_about_the_rows_centre(design):
    x = NOISE[0] + 50
    start, control = design(256, SETTINGS, 3), untrained(Design(design, SETTINGS), x, 3)
    weights = [
        (a, b)
        for (n, a), b in zip(start.named_parameters(), control.parameters(), strict=True)
        if "W_" in n
    ]
    assert weights and all(np.allclose(a.detach(), b.detach()) for a, b in weights)
    assert np.abs(control.b_dec.detach().numpy() - 50).max() < 0.2


def test_the_two_of_a_pair_start_apart_and_differ_between_seeds():
    pairs = [ResidualPair(256, SETTINGS, seed) for seed in (0, 1)]
    rows = np.vstack([pair.decoder.detach() for pair in pairs])
    assert np.abs(rows @ rows.T - np.eye(len(rows))).max() < 0.4
