"""Subsets, weights and losses change training as they say."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from seesae.bias.analyses import flip_length
from seesae.bias.bits import EASY, XOR, bit_task
from seesae.bias.mlp import mlp
from seesae.bias.run import train_network
from seesae.bias.training import Training, _batches, example_losses

TASK = bit_task({"easy": EASY, "hard": XOR}, 0, n_train=256, n_test=128)
BRIEF = Training(stop_loss=0, max_steps=10)


def train(task=TASK, **changes):
    return train_network(lambda t: mlp(t, [16]), task, 0, replace(BRIEF, **changes))


def weights(run):
    return torch.cat([p.detach().flatten() for p in run.network.parameters()])


def test_a_subset_keeps_rows_together_and_trains_for_equal_steps():
    chosen = TASK.train.weighted(np.arange(256)).subset(TASK.train["hard"] == 1)
    assert chosen["hard"].all() and set(chosen["hard.pattern"].tolist()) == {1, 2}
    assert torch.equal(chosen.x, TASK.train.x[chosen.weights.long()])
    assert train(replace(TASK, train=chosen)).steps == train().steps == 10
    with pytest.raises(ValueError, match="one or more rows"):
        TASK.train.subset([])


def test_examples_are_drawn_by_their_weights_and_the_cache_knows():
    weighted = TASK.train.weighted([0] * 128 + [1] * 64 + [3] * 64)
    batches = _batches(weighted, 256, 0, torch.device("cpu"))
    drawn = torch.cat([next(batches) for _ in range(40)])
    assert drawn.min() >= 128 and (drawn >= 192).double().mean() == pytest.approx(0.75, abs=0.02)
    assert not torch.equal(weights(train()), weights(train(replace(TASK, train=weighted))))


@pytest.mark.parametrize("bad", [[1] * 3, [0] * 256, [-1] + [1] * 255, [np.nan] * 256])
def test_bad_weights_are_refused(bad):
    with pytest.raises(ValueError, match="weights"):
        TASK.train.weighted(bad)


def test_loss_weights_in_the_fast_steps_are_a_weighted_loss_in_autograd():
    factors = torch.tensor([{"easy": 0.1, "hard": 1}[name] for name in TASK.features])

    def weighted(logits, y):
        return factors * binary_cross_entropy_with_logits(logits, y.float(), reduction="none")

    by_name = weights(train(loss_weights={"easy": 0.1}))
    torch.testing.assert_close(by_name, weights(train(loss=weighted)))
    assert not torch.allclose(by_name, weights(train()))
    with pytest.raises(ValueError, match="unknown feature 'esy'"):
        train(loss_weights={"esy": 1})


def test_the_first_stage_ends_at_its_own_loss():
    history = train(first=("easy",), first_loss=0.4, max_steps=400, check_every=4).history
    first = history[(history.stage == 0) & (history.feature == "easy")].loss
    assert first.iloc[-1] <= 0.4 < first.iloc[-2]


def test_each_examples_loss_by_hand():
    network = train().network
    signs = torch.stack([2 * TASK.test[name] - 1 for name in TASK.features], 1)
    expected = softplus(-signs * network(TASK.test.x)).detach()
    torch.testing.assert_close(example_losses(network, TASK.test), expected)


def test_the_length_that_flips_half_is_the_median_distance_to_the_border():
    margins = np.linspace(1, 3, 200)
    rep, labels = np.c_[np.r_[margins, -margins], np.zeros(400)], np.repeat([1, 0], 200)
    assert flip_length(lambda r: r, rep, labels, [4, 0], 0) == pytest.approx(2, abs=0.02)
    assert flip_length(lambda r: r, rep, labels, [0, 4], 0) == np.inf
