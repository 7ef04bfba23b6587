import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from seesae import SAE, Settings, train

DATA = Path(__file__).parents[2] / "data"
X = np.random.default_rng(0).random((20, 3))


def rewritten(path, header=None, **tensors):
    with safe_open(DATA / "sae_v1.safetensors", "pt") as file:
        metadata = {"seesae": json.dumps(json.loads(file.metadata()["seesae"]) | (header or {}))}
    save_file(load_file(DATA / "sae_v1.safetensors") | tensors, path, metadata)
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("tied", [False, True])
def test_a_saved_sae_comes_back_whole(tied, dtype, tmp_path):
    sae = SAE(3, Settings.for_activations(np.int64(6), k=2, tied=tied, n_samples=400), seed=5)
    train(sae, 100 * X + 7)
    sae.to(dtype).save(str(path := tmp_path / "new folder" / "sae.safetensors"))
    loaded = SAE.load(path)
    assert loaded.settings == sae.settings and (loaded.W_enc is loaded.W_dec) == tied
    torch.testing.assert_close(loaded.state_dict(), sae.state_dict(), rtol=0, atol=0)
    assert list(path.parent.iterdir()) == [path]


def test_a_file_of_version_1_opens():
    """Its features are the first two axes, its b_dec is 1 and its b_enc is -0.5."""
    sae = SAE.load(DATA / "sae_v1.safetensors")
    x_hat, f = sae([[4.0, 2.0, 9.0]])
    assert f.tolist() == [[2.5, 0]] and x_hat.tolist() == [[3.5, 1, 1]]
    assert sae.settings == Settings(2, encoder_norm="none", aux_weight=0.5, standardise=True)


def test_a_subclass_is_not_loaded_as_a_plain_sae(tmp_path):
    class Gained(SAE):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.gain = torch.nn.Parameter(torch.ones(1))

    (sae := Gained(3, Settings(2))).gain.data += 2
    sae.save(path := tmp_path / "sae")
    assert Gained.load(path).gain == 3
    with pytest.raises(ValueError, match=r"call Gained\.load"):
        SAE.load(path)
    with pytest.raises(ValueError, match=r"(?s)does not fit Gained.*gain"):
        Gained.load(DATA / "sae_v1.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": {"version": 2, "settings": {"new": 1}}}, "version 2.*upgrade"),
        ({"header": {"settings": {"n_features": 10**12}}}, "W_enc has shape"),
        ({"header": {"settings": {"n_features": 2, "k": 3}}}, "k is 3"),
        ({"header": {"settings": {"n_features": 2, "tied": True}}}, "tied weights differ"),
        ({"b_enc": torch.tensor([0, torch.nan])}, "b_enc does not hold finite"),
        ({"b_dec": torch.ones(3, dtype=torch.int32)}, "b_dec does not hold finite real"),
    ],
)
def test_a_file_is_checked(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        SAE.load(rewritten(tmp_path / "sae", **change))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "cut").write_bytes((DATA / "sae_v1.safetensors").read_bytes()[:-4])
    save_file({"W_enc": torch.ones(1)}, tmp_path / "foreign")
    for path in (tmp_path / "cut", tmp_path / "foreign", DATA / "paper_v1.safetensors"):
        with pytest.raises(ValueError, match="not a saved SAE"):
            SAE.load(path)
    with pytest.raises(FileNotFoundError, match="there is no file"):
        SAE.load(tmp_path / "none")


def test_a_failed_save_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full(path, data):
        path.write_text("half")
        raise OSError("No space left on device")

    (sae := SAE(3, Settings(2))).save(path := tmp_path / "sae")
    before = path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(OSError, match="No space"):
        sae.save(path)
    sae.b_dec.data[0] = torch.nan
    with pytest.raises(ValueError, match="nothing was saved"):
        sae.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]
