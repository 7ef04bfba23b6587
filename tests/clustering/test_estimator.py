"""The estimator's contract, and awkward arrays."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_wine, make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from seesae import SAEClustering

pytestmark = pytest.mark.filterwarnings("ignore:no feature fires")

G = np.repeat([0.0, 1, 2, 40, 41, 42], 5)
HALVES = np.repeat([0, 1], 15)
BLOBS = make_blobs(300, centers=[(0, 0), (8, 0), (0, 8)], random_state=0)[0]
MOONS = make_moons(300, noise=0.05, random_state=0)[0]
CASES = {
    "blobs": (BLOBS, {"n_clusters": 3}),
    "graph": (MOONS, {"n_clusters": 2}),
    "paper": (BLOBS, {"n_clusters": 3, "recipe": "paper"}),
}
both_recipes = pytest.mark.parametrize("recipe", ["adaptive", "paper"])


def fit(X, n_clusters=2, **settings):
    return SAEClustering(n_clusters, random_state=0, **settings).fit(X)


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    X, settings = CASES[request.param]
    X = (100 * X).round().astype(np.float32)
    model = fit(X, **settings)
    assert model.embedding_ == request.param
    return model, X


@parametrize_with_checks([SAEClustering(), SAEClustering(3), SAEClustering(3, recipe="paper")])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_the_package_loads_without_torch():
    code = "import sys, seesae; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_in_a_pipeline_with_data_frames():
    X, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), SAEClustering(3, random_state=0))
    out = pipeline.set_output(transform="pandas").fit_transform(X)
    assert list(out) == ["saeclustering0", "saeclustering1", "saeclustering2"]
    assert adjusted_rand_score(y, pipeline.predict(X)) > 0.8


def test_everything_comes_from_the_sae(fitted):
    model, X = fitted
    X = np.vstack([X, 1.5 * X[:20]])
    x = torch.from_numpy(model.embed(X))
    x_hat, f = (tensor.detach() for tensor in model.sae_(x))
    np.testing.assert_allclose(model.transform(X), f, atol=1e-9)
    np.testing.assert_allclose(model.outlier_score(X), (x_hat - x).square().sum(1), atol=1e-9)
    np.testing.assert_array_equal(model.predict(X), f.argmax(1))


def test_a_feature_weighs_the_anchors_of_its_cluster(fitted):
    model, _ = fitted
    heaviest = model.anchors_[model.components_.argmax(axis=1)]
    assert model.predict(heaviest).tolist() == list(range(model.n_clusters_))


@pytest.mark.parametrize("case", ["blobs", "graph"])
def test_outliers_score_highest(case):
    X, settings = CASES[case]
    X = np.vstack([X, 2 * X.max(axis=0)])
    model = fit(X, **settings)
    assert model.outlier_score(X).argmax() == len(X) - 1
    assert model.outlier_score([[1e6, 0]])[0] == pytest.approx(1)


@pytest.mark.parametrize("settings", [{}, {"n_clusters": "auto"}, {"recipe": "paper"}])
@pytest.mark.parametrize(
    ("x", "offset", "scale"),
    [(500_000, 5_000_000, 1), (0.1, 0, 1), (0.1, 0, 1e-12), (0, 0, 1e100)],
)
def test_offsets_scales_and_constant_columns(settings, x, offset, scale):
    X = scale * np.c_[np.full(30, x), offset + G]
    assert adjusted_rand_score(HALVES, fit(X, **settings).labels_) == 1


@both_recipes
def test_fewer_distinct_rows_than_clusters(recipe):
    with pytest.warns(ConvergenceWarning, match="found 2 clusters, not the 3"):
        model = fit(np.repeat([[0, 0], [5, 5]], 4, axis=0), 3, recipe=recipe)
    assert adjusted_rand_score([0] * 4 + [1] * 4, model.labels_) == 1
    assert model.n_clusters_ == model.transform([[1, 1]]).shape[1] == 2


@pytest.mark.parametrize("settings", [{}, {"n_clusters": "auto"}, {"recipe": "paper"}])
def test_mostly_equal_rows(settings):
    X = np.repeat([[0, 0], [5, 5]], [8, 2], axis=0)
    model = fit(X, **settings)
    assert sorted(np.bincount(model.labels_)) == [2, 8]
    assert np.isfinite(np.c_[model.transform(X), model.outlier_score(X)]).all()


@pytest.mark.parametrize("n_rows", [0, 2])
def test_too_few_rows(n_rows):
    with pytest.raises(ValueError, match=f"{n_rows} rows.*n_clusters=3"):
        fit(np.ones((n_rows, 2)), 3)


@pytest.mark.parametrize("far", [1e6, 1e300])
@pytest.mark.parametrize("X", [G, np.r_[np.linspace(-9, 9, 15), np.linspace(40, 41, 15)]])
def test_a_far_point_joins_the_nearer_group(X, far):
    assert fit(X[:, None]).predict([[-far], [far]]).tolist() == [0, 1]


def test_the_paper_recipe_sends_a_far_point_to_cluster_0_and_warns():
    model = fit(G[:, None], recipe="paper")
    with pytest.warns(UserWarning, match="no feature fires on 2 of 2 rows"):
        assert model.predict([[-1e6], [1e6]]).tolist() == [0, 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_names_its_row(fitted, bad):
    model, X = fitted
    X = X.copy()
    X[17, 1] = bad
    for call in (fit, model.predict, model.transform, model.outlier_score):
        with pytest.raises(ValueError, match="row 17"):
            call(X)


@both_recipes
def test_threads_do_not_matter(recipe):
    X, runs = make_blobs(1500, 5, centers=6, cluster_std=3, random_state=0)[0], []
    for threads in (1, 4):
        with threadpool_limits(threads):
            runs.append(fit(X, 6, recipe=recipe, n_anchors=200).labels_)
    np.testing.assert_array_equal(*runs)


def test_clusters_are_numbered_by_size():
    X, y = make_blobs([20, 60, 40], centers=[(0, 0), (20, 0), (0, 20)], random_state=0)
    np.testing.assert_array_equal(fit(X, 3).labels_, np.array([2, 0, 1])[y])


def test_together_singly_and_reversed(fitted):
    model, X = fitted
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    np.testing.assert_array_equal(model.predict(X[::-1])[::-1], model.labels_)
    assert [model.predict([row])[0] for row in X] == model.labels_.tolist()


@pytest.mark.parametrize("assign", ["encoder", "adjoint"])
def test_never_a_label_that_fit_did_not_give(assign):
    with pytest.warns(ConvergenceWarning):
        model = fit(G[:, None], 9, recipe="paper", assign=assign)
    np.testing.assert_array_equal(model.predict(G[:, None]), model.labels_)
    assert set(model.predict(np.linspace(-50, 90, 500)[:, None])) == set(model.labels_)


@pytest.mark.parametrize(
    "convert", [np.float64, np.int64, pd.DataFrame, lambda X: torch.tensor(X, requires_grad=True)]
)
def test_any_kind_of_array(fitted, convert):
    model, X = fitted
    given = convert(X)
    np.testing.assert_array_equal(model.predict(given), model.labels_)
    assert (given == convert(X)).all(axis=1).all()


def test_swapped_columns_are_refused():
    X = pd.DataFrame(BLOBS, columns=["x", "y"])
    with pytest.raises(ValueError, match="same order"):
        fit(X).predict(X[["y", "x"]])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": "many"}, "unless it is 'auto'"),
        ({"n_clusters": 501}, "limit is 500"),
        ({"n_anchors": 5001}, "limit is 5000"),
        ({"n_clusters": 5, "n_anchors": 4}, "5 but n_anchors is only 4"),
        ({"sigma": 0.2}, "recipe='paper'"),
        ({"recipe": "best"}, "adaptive, paper"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(BLOBS, **settings)


@both_recipes
def test_standardising_undoes_units(recipe):
    X = np.c_[BLOBS * [1e-4, 1e4], np.full(len(BLOBS), 0.1)]
    model = fit(X, 3, recipe=recipe, standardise=True)
    assert adjusted_rand_score(model.predict(X), fit(BLOBS, 3).labels_) > 0.95
    np.testing.assert_allclose(model.anchors_.std(0)[:2], X.std(0)[:2], rtol=0.2)
