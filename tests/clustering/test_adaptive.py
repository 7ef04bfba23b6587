"""The default recipe's parts against independent results, and the whole on known shapes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import multivariate_t
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from seesae import SAEClustering
from seesae.clustering.alternation import fit_features
from seesae.clustering.mixture import TAILS, Mixtures
from seesae.clustering.model_plots import plot_evidence, plot_features

GRID = [(6 * i, 6 * j) for i in range(5) for j in range(4)]
X3, Y3 = make_blobs(600, centers=[(0, 0), (7, 0), (0, 7)], random_state=0)
SHAPES = {
    "moons": (*make_moons(500, noise=0.06, random_state=0), "graph"),
    "rings": (*make_circles(600, noise=0.04, factor=0.4, random_state=0), "graph"),
    "grid": (*make_blobs(900, centers=GRID, random_state=0), "blobs"),
    "sheared": (X3 @ [[1, 0.9], [0.9, 1]], Y3, "blobs"),
    "units": (X3 * [1, 1000], Y3, "blobs"),
    "unequal": (*make_blobs([700, 30, 30], centers=[(0, 0), (9, 0), (0, 9)], random_state=0), ""),
    "wide": (*make_blobs(200, 300, centers=4, random_state=0), ""),
}


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_finds_known_shapes(shape, counted):
    X, y, embedding = SHAPES[shape]
    model = SAEClustering(y.max() + 1 if counted else "auto", random_state=0).fit(X)
    assert model.n_clusters_ == y.max() + 1
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert model.embedding_.startswith(embedding)


def test_one_blob_is_one_cluster():
    X = np.random.default_rng(0).normal(size=(400, 3))
    assert SAEClustering(random_state=0).fit(X).n_clusters_ == 1


def test_labels_rows_beyond_its_sample():
    X, y = make_moons(25_000, noise=0.06, random_state=0)
    labels = SAEClustering(2, n_anchors=200, random_state=0).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.99


def test_a_feature_is_the_first_singular_vector_of_its_inputs():
    rng, groups = np.random.default_rng(0), np.arange(90) % 3
    x = np.eye(5)[groups] * rng.uniform(1, 2, (90, 1)) + rng.normal(0, 0.05, (90, 5))
    W = fit_features(x, np.ones(90), 3, seed=0)
    for group in range(3):
        direction = np.linalg.svd(x[groups == group])[2][0]
        assert np.abs(W @ direction).max() == pytest.approx(1, abs=1e-6)


def test_the_mixture_recovers_its_source_and_agrees_with_scipy():
    shape = np.array([[2, 1], [1, 1]])
    parts = [multivariate_t([4 * i, 0], shape, TAILS, seed=i).rvs(3000 // i) for i in (1, 2)]
    X = np.random.default_rng(0).permutation(np.vstack(parts))
    mixtures = Mixtures(X, seed=0)
    blobs = mixtures.fit((X[:, 0] > 6).astype(int)).blobs
    shapes = np.linalg.inv(blobs.precisions)
    np.testing.assert_allclose(blobs.means, [[4, 0], [8, 0]], atol=0.12)
    np.testing.assert_allclose(shapes, [shape, shape], atol=0.2)
    logs = [
        multivariate_t(mean, spread, TAILS).logpdf(X) + height + np.linalg.slogdet(spread)[1] / 2
        for mean, spread, height in zip(blobs.means, shapes, blobs.heights, strict=True)
    ]
    shares, _ = blobs.explain(blobs.distances(mixtures.terms))
    np.testing.assert_allclose(shares, softmax(logs, axis=0), atol=1e-9)
    np.testing.assert_allclose(shares.mean(axis=1), [2 / 3, 1 / 3], atol=0.02)


@pytest.mark.parametrize("n_columns", [1, 2, 5])
def test_pictures_in_any_dimension(n_columns):
    X, _ = make_blobs(90, centers=20 * np.arange(3)[:, None] * np.ones(n_columns), random_state=0)
    X = pd.DataFrame(X).add_prefix(r"cost $ \a_b $")
    model = SAEClustering(random_state=0).fit(X)
    figure, table = plot_features(model, X)
    figure.canvas.draw()
    assert [ax.get_title() for ax in figure.axes] == ["cluster 0", "cluster 1", "cluster 2"]
    np.testing.assert_array_equal(table.iloc[:, 2:].T, model.components_)
    assert "is 3" in plot_evidence(model)[0].get_suptitle()


def test_a_given_count_has_no_evidence():
    with pytest.raises(ValueError, match="the count was given"):
        plot_evidence(SAEClustering(3).fit(X3[:50]))


def test_one_wild_row_does_not_take_a_cluster():
    labels = SAEClustering(3, random_state=0).fit_predict(np.vstack([X3, [-9999, -9999]]))
    assert adjusted_rand_score(Y3, labels[:-1]) > 0.95
