"""The saved model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from sklearn.datasets import make_blobs, make_moons

from seesae import SAEClustering

pytestmark = pytest.mark.filterwarnings("ignore:no feature fires")

DATA = Path(__file__).parents[1] / "data"
BLOBS = make_blobs(90, centers=[(0, 0), (9, 0), (0, 9)], random_state=0)
MOONS = make_moons(200, noise=0.04, random_state=0)
CASES = {
    "blobs": (BLOBS, {"standardise": True, "n_anchors": np.int64(30)}),
    "graph": (MOONS, {"n_clusters": 2, "n_anchors": 40}),
    "paper": (
        BLOBS,
        {"n_clusters": 3, "recipe": "paper", "n_anchors": 30, "sigma": 0.5, "assign": "adjoint"},
    ),
}
IN_A_NEW_PROCESS = """
import numpy as np, pandas as pd
from seesae import SAEClustering
for kind in ("blobs", "graph", "paper"):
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


@pytest.mark.parametrize("kind", CASES)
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
    [({"seesae": json.dumps({"version": 2})}, "version 2.*up to 1"), (None, "not a saved")],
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
