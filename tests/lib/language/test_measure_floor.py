"""The floor of a recipe, as one call, and its interval."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from scipy.stats import gmean
from sklearn.linear_model import LinearRegression

from seesae.language import floor
from seesae.language.floor import _with_interval, measure_floor, rarest_frequency, reader_floor
from seesae.probes.sparse import LinearReader

X = np.random.default_rng(0).standard_normal((12_000, 200), np.float32)


def coder(directions):
    return SimpleNamespace(encode=lambda x: x @ directions.T, decode=lambda f: f @ directions)


def test_the_best_linear_reader_has_the_floor_that_the_noise_sets(monkeypatch):
    """Along its own direction, a share s of d white units reads at r² = s d / (1 + s d)."""
    planted, draw = [], floor.random_directions
    monkeypatch.setattr(
        floor, "random_directions", lambda *a: planted.append(draw(*a)) or planted[-1]
    )

    def fit(rows):
        assert isinstance(rows, np.memmap)
        added = np.square(rows - X[:2000]).sum(axis=1).mean()
        assert added == pytest.approx(0.1 * np.square(planted[-1]).sum(), rel=0.2)
        return coder(planted[-1])

    found = measure_floor(fit, X[:2000], X[2000:])
    r = np.linspace(0.25, 0.75, 99)  # over which a rung goes from missed to found
    wanted = gmean(r**2 / (1 - r**2) / 200)
    assert wanted / 1.2 < found.low < wanted < found.high < wanted * 1.2
    assert len(found.table) == 25 and found.table.correlation.corr(found.table.share) > 0.8


def test_a_recipe_that_finds_nothing_gets_only_a_bound():
    found = measure_floor(lambda rows: coder(np.eye(200)[:1]), X[:500], X[500:2500])
    assert found.high == np.inf and found.low > 0.03
    assert _with_interval(np.geomspace(1e-4, 1e-3, 25), np.ones(25))[1] == 0


@pytest.mark.parametrize("width", [0.01, 0.1, 0.3])
def test_the_interval_covers_a_floor_at_which_rungs_are_found_by_chance(width):
    rng, shares, covered = np.random.default_rng(0), np.geomspace(1 / 4, 4, 25), []
    for true in np.exp(rng.uniform(-0.3, 0.3, 300)):
        _, low, high = _with_interval(shares, rng.random(25) < expit(np.log(shares / true) / width))
        covered.append(low < true < high < 3 * true)
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize(
    "x_test, frequency, message",
    [(X[:300], 0.1, "it takes 400"), (X, 0, "frequency"), (X[:, :9], 0.1, "9 columns")],
)
def test_what_cannot_be_measured_is_refused_before_training(x_test, frequency, message):
    with pytest.raises(ValueError, match=message):
        measure_floor(lambda _: pytest.fail("it trained"), X, x_test, frequency=frequency)


def test_several_frequencies_share_two_trainings_down_to_one_row_in_2000(monkeypatch):
    """A reader that thresholds half way gets rare features sooner, since they are longer."""
    planted, draw = [], floor.random_directions
    monkeypatch.setattr(
        floor, "random_directions", lambda *a: planted.append(draw(*a)) or planted[-1]
    )

    def fit(rows):
        W = planted[-1] / np.square(planted[-1]).sum(axis=1, keepdims=True)
        return SimpleNamespace(encode=lambda x: x @ W.T > 0.5, decode=lambda f: f @ W)

    x = np.random.default_rng(1).standard_normal((90_000, 200), np.float32)
    found = measure_floor(fit, x[:2000], x[2000:], frequency=[0.1, rarest_frequency(88_000)])
    common, rare = found.frequencies.itertuples()
    assert len(planted) == 2 and (found.frequency, rare.frequency) == (0.1, 0.0005)
    assert rare.high < common.low / 5 and found.floor == common.floor
    assert found.floor == pytest.approx(measure_floor(fit, x[:2000], x[2000:]).floor, rel=0.15)


def test_the_supervised_reader_is_least_squares_with_a_threshold():
    present = np.random.default_rng(2).random((len(X), 2)) < [0.01, 0.1]
    x = X + present @ np.eye(2, 200) * 3
    reader = LinearReader(x, sparse.csr_array(present.astype("f4")))
    expected = LinearRegression().fit(x, present).predict(x)
    expected -= [np.quantile(expected[:, i], 1 - 2 * present[:, i].mean()) for i in (0, 1)]
    np.testing.assert_allclose(reader.encode(x), expected.clip(0), atol=1e-3)


def test_its_threshold_lets_it_read_a_rare_feature_that_no_linear_reader_can():
    linear = 1 / 3 / 200  # the share at which the best linear reader scores a half
    assert reader_floor(X[:8000], X[8000:], frequency=0.01).high < linear / 2
