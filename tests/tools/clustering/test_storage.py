"""The saved model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn.datasets import make_blobs, make_moons

from seesae import SAEClustering
from seesae_apps.clustering.model_plots import plot_evidence

pytestmark = pytest.mark.filterwarnings("ignore:no feature fires")

DATA = Path(__file__).parents[2] / "data"
BLOBS = make_blobs(90, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
MOONS = make_moons(200, noise=0.04, random_state=0)
CASES = {
    "blobs": (BLOBS, {"standardise": True, "n_anchors": np.int64(30)}),
    "graph": (MOONS, {"n_clusters": 2, "n_anchors": 40}),
    "paper": (
        BLOBS,
        {"n_clusters": 3, "recipe": "paper", "n_anchors": 30, "sigma": 0.5, "assign": "adjoint"},
    ),
    "trained": (MOONS, {"n_clusters": 2, "recipe": "trained", "n_anchors": 40}),
}
IN_A_NEW_PROCESS = """
import numpy as np, pandas as pd
from seesae import SAEClustering
for kind in ("blobs", "graph", "paper", "trained"):
    model, X = SAEClustering.load(kind), pd.DataFrame(np.load(f"{kind}.npy"), columns=["é", "y"])
    np.save(f"{kind}.npy", np.c_[model.predict(X), model.transform(X), model.outlier_score(X)])
"""


def fit(kind):
    (X, _), settings = CASES[kind]
    X = pd.DataFrame(X, columns=["é", "y"])
    return SAEClustering(**settings, random_state=3).fit(X), X


def test_a_new_process_gives_the_same_answers(tmp_path, python):
    expected = {}
    for kind in CASES:
        model, X = fit(kind)
        model.save(tmp_path / kind)
        np.save(tmp_path / f"{kind}.npy", X)
        expected[kind] = np.c_[model.labels_, model.transform(X), model.outlier_score(X)]
        loaded = SAEClustering.load(tmp_path / kind)
        assert (loaded.embedding_, loaded.get_params()) == (kind, model.get_params())
        assert vars(loaded).keys() == vars(model).keys()
    assert python("-c", IN_A_NEW_PROCESS, cwd=tmp_path).returncode == 0
    for kind, values in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{kind}.npy"), values, atol=1e-12)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("kind", ["blobs", "graph", "paper", "wide"])
def test_version_1_files_answer_as_the_release_did_also_when_saved_again(kind, tmp_path):
    released = load_file(DATA / "answers_v1.safetensors")
    X, old = released[f"{kind}.X"], SAEClustering.load(DATA / f"{kind}_v1.safetensors")
    old.save(tmp_path / "again")
    for model in (old, SAEClustering.load(tmp_path / "again")):
        answers = np.c_[model.predict(X), model.transform(X), model.outlier_score(X)]
        np.testing.assert_allclose(answers, released[f"{kind}.answers"], atol=1e-9)
        assert model.membership(X).shape == (len(X),)
        if model.evidence_:
            assert f"is {model.n_clusters_}," in plot_evidence(model)[0].get_suptitle()


@pytest.mark.parametrize("kind", CASES)
def test_any_tensor_that_is_misshapen_missing_or_nan_is_refused(kind, tmp_path):
    fit(kind)[0].save(path := tmp_path / "model")
    with safe_open(path, "numpy") as file:
        metadata, good = file.metadata(), load_file(path)
    for name, array in good.items():
        spoilt = [array[None], np.full(array.shape, np.nan), None]
        if name not in ("labels", "evidence.jumps", "evidence.depths"):  # any length will do
            spoilt += [np.concatenate([array, array], axis) for axis in range(array.ndim)]
        for bad in spoilt:
            arrays = {
                key: value for key, value in (good | {name: bad}).items() if value is not None
            }
            save_file(arrays, tmp_path / "bad", metadata)
            with pytest.raises(ValueError, match="damaged"):
                SAEClustering.load(tmp_path / "bad")


@pytest.mark.parametrize("kind", ["blobs", "graph", "paper"])
def test_version_1_files_still_load(kind):
    (X, y), _ = CASES[kind]
    model = SAEClustering.load(DATA / f"{kind}_v1.safetensors")
    labels = model.predict(pd.DataFrame(X, columns=["é", "y"]))
    np.testing.assert_array_equal(labels, model.labels_)
    assert len(set(zip(y, labels, strict=True))) == len(set(y)) == model.n_clusters_


@pytest.mark.parametrize("length", [0, 5, 200, -1])
def test_a_cut_off_file(tmp_path, length):
    (tmp_path / "cut").write_bytes((DATA / "graph_v1.safetensors").read_bytes()[:length])
    with pytest.raises(ValueError, match="cut off"):
        SAEClustering.load(tmp_path / "cut")


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"seesae": json.dumps({"version": 3})}, "version 3.*up to 2"), (None, "not a saved")],
)
def test_a_newer_or_foreign_file(tmp_path, metadata, message):
    save_file({"weights": np.ones(2)}, tmp_path / "other", metadata)
    with pytest.raises(ValueError, match=message):
        SAEClustering.load(tmp_path / "other")


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError("no space left")

    model, path = fit("blobs")[0], tmp_path / "models" / "model"
    model.save(path)
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        model.save(path)
    assert list(path.parent.iterdir()) == [path]
    assert SAEClustering.load(path).evidence_.count == 3
