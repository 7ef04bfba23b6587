"""The estimator's contract, and awkward arrays."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris, load_wine, make_blobs, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from seesae import SAE, SAEClustering, Settings, train

pytestmark = pytest.mark.filterwarnings("ignore:no feature fires")

G = np.repeat([0.0, 1, 2, 40, 41, 42], 5)
HALVES = np.repeat([0, 1], 15)
BLOBS = make_blobs(300, centers=[(0, 0), (8, 0), (0, 8)], random_state=0)[0]
MOONS = make_moons(300, noise=0.05, random_state=0)[0]
CASES = {
    "blobs": (BLOBS, {"n_clusters": 3}),
    "graph": (MOONS, {"n_clusters": 2}),
    "paper": (BLOBS, {"n_clusters": 3, "recipe": "paper"}),
    "trained": (MOONS, {"n_clusters": 2, "recipe": "trained"}),
}
WAYS = [{}, {"n_clusters": "auto"}, {"recipe": "paper"}, {"recipe": "trained"}]
each_recipe = pytest.mark.parametrize("recipe", ["adaptive", "paper", "trained"])


def fit(X, n_clusters=2, **settings):
    return SAEClustering(n_clusters, random_state=0, **settings).fit(X)


@pytest.fixture(scope="module", params=CASES)
def fitted(request):
    X, settings = CASES[request.param]
    X = (100 * X).round().astype(np.float32)
    model = fit(X, **settings)
    assert model.embedding_ == request.param
    return model, X


@parametrize_with_checks(
    [SAEClustering(), *(SAEClustering(3, recipe=r) for r in ("adaptive", "paper", "trained"))]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_in_a_pipeline_with_data_frames():
    X, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), SAEClustering(3, random_state=0))
    out = pipeline.set_output(transform="pandas").fit_transform(X)
    assert list(out) == ["saeclustering0", "saeclustering1", "saeclustering2"]
    assert adjusted_rand_score(y, pipeline.predict(X)) > 0.8


def test_the_sae_decides_for_the_recipes_that_say_so_and_only_for_those(fitted, tmp_path):
    model, X = copy.deepcopy(fitted)
    before = model.labels_, model.transform(X), model.outlier_score(X)
    assert model.sae_ is model.sae_
    x = torch.from_numpy(model.embed(X))
    x_hat, f = (tensor.detach() for tensor in model.sae_(x))
    np.testing.assert_allclose(before[1], f, atol=1e-9)
    np.testing.assert_allclose(before[2], (x_hat - x).square().sum(1), atol=1e-9)

    for weights in model.sae_.parameters():
        weights.data = torch.ones_like(weights)
    model.save(tmp_path / "model")
    for edited in (model, SAEClustering.load(tmp_path / "model")):
        after = edited.predict(X), edited.transform(X), edited.outlier_score(X)
        unchanged = [np.allclose(old, new) for old, new in zip(before, after, strict=True)]
        assert unchanged == [model.recipe == "adaptive"] * 3


def test_the_trained_embedding_knows_nothing_of_the_count():
    two, five = (fit(BLOBS, k, recipe="trained") for k in (2, 5))
    np.testing.assert_array_equal(two.embed(BLOBS), five.embed(BLOBS))
    assert (two.n_clusters_, five.n_clusters_) == (2, 5)
    assert fit(BLOBS, "auto", recipe="trained").n_clusters_ == 3


def test_training_lowers_the_trained_recipes_error(monkeypatch):
    trained = fit(MOONS, recipe="trained").outlier_score(MOONS).mean()
    monkeypatch.setattr("seesae_apps.clustering.starts.train", lambda *_: None)
    assert trained < fit(MOONS, recipe="trained").outlier_score(MOONS).mean()


@each_recipe
def test_membership_falls_toward_a_border(recipe):
    X, _ = make_blobs(400, centers=[(0, 0), (10, 0)], random_state=0)
    model = fit(X, recipe=recipe, sigma=0.3 if recipe == "paper" else None)
    walk = np.c_[np.linspace(0, 10, 201), np.zeros(201)]
    strength, labels = model.membership(walk), model.predict(walk)
    assert strength[0] > 0.85 and strength[0] > strength[55] > strength[80] > strength[100] >= 0
    assert strength[100] < 0.2 and strength.max() <= 1
    if recipe == "adaptive":
        assert strength[np.diff(labels).nonzero()[0][0]] < 0.02


def test_membership_of_two_equal_blobs_by_hand():
    """Near the means a Student's blob is a Gaussian, whose distance is in proportion."""
    half = np.random.default_rng(0).normal(size=(2000, 1))
    model = fit(np.r_[half - 2.5, 2.5 - half])
    np.testing.assert_allclose(model.membership([[-2.5], [-1], [0]]), [1, 4 / 7, 0], atol=0.05)


@each_recipe
def test_typical_rows_lie_at_the_heart_of_their_cluster(recipe):
    model = fit(BLOBS, 3, recipe=recipe)
    for cluster, rows in enumerate(model.typical_rows(BLOBS, 4)):
        own = BLOBS[model.labels_ == cluster]
        usual = np.linalg.norm(own - own.mean(0), axis=1).mean()
        assert model.labels_[rows].tolist() == [cluster] * 4
        assert np.linalg.norm(BLOBS[rows] - own.mean(0), axis=1).mean() < 0.7 * usual
    assert sorted(map(len, model.typical_rows(BLOBS[:1]))) == [0, 0, 1]


def test_one_cluster_has_typical_rows_too():
    model = fit(BLOBS[:, :1] % 1, 1)
    assert (model.membership(BLOBS[:, :1]) == 1).all()
    assert abs(BLOBS[model.typical_rows(BLOBS[:, :1] % 1, 1)[0][0], 0] % 1 - 0.5) < 0.1


@pytest.mark.parametrize("recipe", ["adaptive", "trained"])
@pytest.mark.parametrize("dropped", ["a constant column", "a minor axis"])
def test_the_outlier_score_sees_what_was_dropped(recipe, dropped):
    X, step = np.c_[BLOBS, np.ones(300)], np.array([0, 0, 5])
    if dropped == "a minor axis":
        X = make_blobs(300, 60, centers=3, random_state=0)[0]
        step = 40 * np.linalg.svd(X - X.mean(0))[2][-1]
    model = fit(X, 3, recipe=recipe)
    assert model.outlier_score(X[:20] + step).min() > model.outlier_score(X).max()
    np.testing.assert_array_equal(model.predict(X[:20] + step), model.labels_[:20])


def _marked(X):
    hole = np.zeros(X.shape, dtype=bool)
    hole[17, 1] = True
    whole = pd.DataFrame(X.astype(int))
    return {
        "masked": np.ma.array(X, mask=hole),
        "masked rows": list(np.ma.array(X, mask=hole)),
        "Int64": whole.astype("Int64").mask(hole),
        "objects": whole.astype("Int64").mask(hole).to_numpy(object),
        "None": np.where(hole, None, X).tolist(),
        "NaT": np.where(hole, np.datetime64("NaT"), X.astype(int).astype("datetime64[D]")),
        "tensor": torch.masked.masked_tensor(torch.tensor(X), torch.tensor(~hole)),
    }


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_value_that_is_marked_as_missing_is_refused():
    model = fit(BLOBS, 3)
    for X in _marked(BLOBS).values():
        for call in (fit, model.predict, lambda X: train(SAE(2, Settings(2)), X)):
            with pytest.raises(ValueError, match="row 17"):
                call(X)
    np.testing.assert_array_equal(model.predict(np.ma.array(BLOBS)), model.labels_)


def test_a_feature_weighs_the_anchors_of_its_cluster(fitted):
    model, _ = fitted
    heaviest = model.anchors_[model.components_.argmax(axis=1)]
    assert model.predict(heaviest).tolist() == list(range(model.n_clusters_))


@pytest.mark.parametrize("case", ["blobs", "graph", "trained"])
def test_outliers_score_highest(case):
    X, settings = CASES[case]
    X = np.vstack([X, 2 * X.max(axis=0)])
    model = fit(X, **settings)
    assert model.outlier_score(X).argmax() == len(X) - 1
    assert model.outlier_score([[1e6, 0]])[0] > 0.999


@pytest.mark.parametrize("settings", WAYS)
@pytest.mark.parametrize(
    ("x", "offset", "scale"),
    [(500_000, 5_000_000, 1), (0.1, 0, 1), (0.1, 0, 1e-12), (0, 0, 1e100)],
)
def test_offsets_scales_and_constant_columns(settings, x, offset, scale):
    X = scale * np.c_[np.full(30, x), offset + G]
    assert adjusted_rand_score(HALVES, fit(X, **settings).labels_) == 1


@each_recipe
def test_fewer_distinct_rows_than_clusters(recipe):
    with pytest.warns(ConvergenceWarning, match="found 2 clusters, not the 3"):
        model = fit(np.repeat([[0, 0], [5, 5]], 4, axis=0), 3, recipe=recipe)
    assert adjusted_rand_score([0] * 4 + [1] * 4, model.labels_) == 1
    assert model.n_clusters_ == model.transform([[1, 1]]).shape[1] == 2


@pytest.mark.parametrize("settings", WAYS)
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
@pytest.mark.parametrize("recipe", ["adaptive", "trained"])
def test_a_far_point_joins_the_nearer_group(X, far, recipe):
    assert fit(X[:, None], recipe=recipe).predict([[-far], [far]]).tolist() == [0, 1]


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


@each_recipe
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


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(
    ("names", "swapped"),
    [(["x", "y"], ["y", "x"]), ([0, 1], [1, 0]), ([0, 1], ["1", "0"]), (["0", "1"], [1, 0])],
)
def test_swapped_columns_are_refused(names, swapped, tmp_path):
    X = pd.DataFrame(BLOBS, columns=names)
    fit(X).save(tmp_path / "model")
    for model in (fit(X), SAEClustering.load(tmp_path / "model")):
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        with pytest.raises(ValueError, match="same order"):
            model.predict(X.set_axis(swapped, axis=1))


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


@each_recipe
def test_standardising_undoes_units(recipe):
    X = np.c_[BLOBS * [1e-4, 1e200], np.full(len(BLOBS), 0.1)]
    model = fit(X, 3, recipe=recipe, standardise=True)
    assert adjusted_rand_score(model.predict(X), fit(BLOBS, 3).labels_) > 0.95
    np.testing.assert_allclose(
        (model.anchors_[:, :2] / [1e-4, 1e200]).std(0), BLOBS.std(0), rtol=0.2
    )


def test_a_count_that_one_witness_alone_supports_is_said_in_words():
    rng, groups = np.random.default_rng(0), np.arange(600)[:, None] % 2
    with warnings.catch_warnings(action="error"):
        apart = SAEClustering(random_state=0).fit(rng.normal(size=(600, 2)) + 30 * groups)
    assert apart.evidence_.describe() == "The witnesses agree that the count of clusters is 2."
    with pytest.warns(UserWarning, match="disagree .* 3 by the peaks.* compare n_clusters=2"):
        SAEClustering(random_state=0).fit(load_iris().data)
