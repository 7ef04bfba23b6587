import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mutual_info_score, r2_score

from seesae import cluster_entropy, variance_explained
from seesae.metrics import KINDS, sparsity


def planted(n_classes=2, n=400, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(0, n_classes, 2 * n)
    rep = rng.normal(size=(n_classes, 5))[y] + rng.normal(size=(2 * n, 5)) * [1, 2, 3, 0.5, 1]
    return rep[:n], y[:n], rep[n:], y[n:]


def test_entropy_by_hand():
    # One cluster of four is half and half, and one of two is pure.
    assert cluster_entropy([0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 1]) == pytest.approx(
        np.log(2) * 4 / 6
    )
    assert cluster_entropy([0, 0, 1], [5, 5, 9]) == 0


@pytest.mark.parametrize("seed", range(5))
def test_entropy_is_what_mutual_information_leaves(seed):
    true, pred = np.random.default_rng(seed).integers(0, [[4], [7]], (2, 90))
    expected = entropy(np.bincount(true)) - mutual_info_score(true, pred)
    assert cluster_entropy(true, pred) == pytest.approx(expected)


@pytest.mark.parametrize("ids", [[0, 7, -1], ["x", "y", "z"], [1, "1", 2.5]])
def test_entropy_ignores_what_the_labels_are_called(ids):
    true, pred = np.random.default_rng(0).integers(0, 3, (2, 60))
    renamed = [[ids[i] for i in labels] for labels in (true, pred)]
    assert cluster_entropy(*renamed) == pytest.approx(cluster_entropy(true, pred))


@pytest.mark.parametrize(
    ("true", "pred", "message"),
    [([0, 1], [0], "2 rows .* 1"), ([], [], "one label"), (["a", np.nan], [0, 1], "row 1")],
)
def test_entropy_refuses_bad_labels(true, pred, message):
    with pytest.raises(ValueError, match=message):
        cluster_entropy(true, pred)


def test_the_three_kinds_by_hand():
    fit, test = [[0, 0], [2, 0]], [[0, 1], [2, -1], [-1, 0], [3, 0]]
    data = (fit, [0, 1], test, [0, 1, 0, 1])
    # Errors: (0,1) (0,-1) (-1,0) (1,0). About the mean (1,0): (-1,1) (1,-1) (-2,0) (2,0).
    assert variance_explained(*data) == pytest.approx(1 - 4 / 12)
    assert variance_explained(*data, "per_unit") == pytest.approx((1 - 2 / 10 + 0) / 2)
    assert variance_explained(*data, "per_example") == pytest.approx((1 / 2 + 3 / 4) / 2)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    ("kind", "average"), [("pooled", "variance_weighted"), ("per_unit", "uniform_average")]
)
def test_it_agrees_with_scikit_learn(n_classes, kind, average):
    fit, y_fit, test, y_test = data = planted(n_classes)
    one_hot = np.eye(n_classes)
    predicted = LinearRegression().fit(one_hot[y_fit], fit).predict(one_hot[y_test])
    expected = r2_score(test, predicted, multioutput=average)
    assert variance_explained(*data, kind) == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_tensors_tables_and_text_give_the_same(kind):
    fit, y_fit, test, y_test = data = planted(3)
    names = np.array(["cat", "dog", "eel"])
    mixed = (torch.tensor(fit, requires_grad=True), pd.Series(names[y_fit]), pd.DataFrame(test))
    expected = pytest.approx(variance_explained(*data, kind))
    assert variance_explained(*mixed, list(names[y_test]), kind) == expected
    assert variance_explained(*map(torch.tensor, data), kind) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_mean_explains_nothing(kind):
    rng = np.random.default_rng(0)
    rep, y = 100 + rng.normal(size=(2, 2000, 8)), rng.integers(0, 2, (2, 2000))
    assert abs(variance_explained(rep[0], y[0], rep[1], y[1], kind)) < 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_dead_units_and_scale_change_nothing(kind, scale):
    fit, y_fit, test, y_test = data = planted()
    fit, test = (np.c_[r, np.zeros(len(r)), np.full(len(r), 0.1)] * scale for r in (fit, test))
    expected = variance_explained(*data, kind)
    assert variance_explained(fit, y_fit, test, y_test, kind) == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_reference_sets_the_scale(kind):
    data = planted()
    quarter = variance_explained(*data, kind) / 4
    assert variance_explained(*data, kind, reference=2 * data[2]) == pytest.approx(quarter)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (1, np.ones(400), "feature_fit is constant"),
        (3, np.full(400, 2), "class 2, which feature_fit lacks"),
        (2, np.full((400, 5), 0.1), "no variance"),
        (0, np.full((400, 5), np.nan), "rep_fit has NaN or infinity in row 0"),
        (0, np.ones((399, 5)), "399 rows .* 400"),
        (2, np.ones((400, 4)), "5 units .* 4"),
    ],
)
def test_what_cannot_be_measured_is_an_error(position, value, message):
    data = list(planted())
    data[position] = value
    with pytest.raises(ValueError, match=message):
        variance_explained(*data)


def test_sparsity_by_hand():
    assert sparsity([0, -3, 0, 0]) == 1
    assert sparsity([2, -2, 2, 2]) == 0
    assert sparsity([[3, 4, 0, 0], [0, 0, 0, 0]]) == pytest.approx(2 - 7 / 5)
    with pytest.raises(ValueError, match="not all zeros"):
        sparsity([0, 0])
