"""Each analysis, on a planted representation: a strong feature, a weak one, and faint noise."""

import numpy as np
import pytest
import torch
from scipy.stats import ortho_group
from torch import nn

from seesae.bias.analyses import flip_rates, keep_top, mean_difference, principal_components, rsa
from seesae.bias.layers import collect_activations, run_edited

RNG = np.random.default_rng(0)
STRONG, WEAK = np.tile([0, 0, 1, 1], 50), np.tile([0, 1, 0, 1], 50)
AXES = ortho_group.rvs(6, random_state=0)
REP = np.c_[10 * STRONG, WEAK, RNG.normal(0, 0.01, (200, 4))] @ AXES


def readout(rep):
    return rep @ AXES[:2].T - [5, 0.5]


def test_steering_flips_one_feature_past_half_its_difference():
    push = mean_difference(REP, WEAK)
    np.testing.assert_allclose(push, AXES[1], atol=0.01)
    assert flip_rates(readout, REP, WEAK, 0.4 * push).tolist() == [0, 0]
    assert flip_rates(readout, REP, WEAK, 0.6 * push).tolist() == [0, 1]
    assert flip_rates(readout, REP, WEAK, AXES[3]).tolist() == [0, 0]
    assert flip_rates(readout, REP, STRONG, AXES[0]).tolist() == [0, 0]  # as long, and too short
    with pytest.raises(ValueError, match="both 0 and 1"):
        mean_difference(REP, 0 * WEAK)


def test_the_weak_feature_needs_the_second_component():
    pca = principal_components(REP)
    right = [(readout(keep_top(pca, REP, k)) > 0) == np.c_[STRONG, WEAK] for k in (1, 2)]
    assert right[0][:, 0].all() and right[0][:, 1].mean() < 0.7
    assert right[1].all()
    np.testing.assert_allclose(keep_top(pca, REP, 6), REP, atol=1e-9)


def test_rsa_ignores_rotation_and_follows_the_strong_feature():
    assert rsa(REP, 3 * REP @ ortho_group.rvs(6, random_state=1) + 7) == pytest.approx(1)
    assert rsa(REP, STRONG) > 0.99
    assert abs(rsa(REP, WEAK)) < 0.1
    assert rsa([0, 1, 3], [0, 2, 3]) == pytest.approx(np.corrcoef([1, 3, 2], [2, 3, 1])[0, 1])
    with pytest.raises(ValueError, match="distances differ"):
        rsa(REP, 0 * REP)


@pytest.fixture
def model():
    layers = [nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Dropout(), nn.BatchNorm1d(4)]
    model = nn.Sequential(*layers, nn.Linear(4, 2))
    model[3].eval()
    return model


def untouched(model):
    hooks = any(module._forward_hooks for module in model.modules())
    return not hooks and [layer.training for layer in model] == [True, True, True, False, True]


def test_collecting_in_batches_gives_the_layers_own_output(model):
    x = torch.randn(10, 3)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x), batch_size=4)
    for inputs in (x, loader, [{"input": x}]):
        torch.testing.assert_close(collect_activations(model, "0", inputs, 3), model[0](x))
    torch.testing.assert_close(collect_activations(model, "2", x), model[0](x).relu())
    assert untouched(model)


def test_a_failure_leaves_no_hook_behind(model):
    with pytest.raises(RuntimeError):
        collect_activations(model, "0", torch.ones(2, 9))
    with pytest.raises(ValueError, match="unknown layer 'last'; choose from 0, 1"):
        collect_activations(model, "last", torch.ones(2, 3))
    assert untouched(model)
    shared = nn.ReLU()
    with pytest.raises(ValueError, match="runs 2 times"):
        collect_activations(nn.Sequential(shared, shared), "0", torch.ones(2, 3))


def test_editing_a_layer_changes_what_follows(model):
    output = run_edited(model, "3", torch.randn(5, 3), torch.zeros_like)
    torch.testing.assert_close(output, model[4].bias.expand(5, 2))
    assert untouched(model)
