"""Each walkthrough of the README, by making its edit. test_project.py runs its commands."""

import re

import pandas as pd
import pytest

from seesae_lab import paths
from tests.edits import run_edited

README = (paths.CHECKOUT / "README.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_capping_the_activations_makes_the_clusters_less_pure(library, tmp_path, capfd):
    def entropy():
        out = run_edited("sae_02_baseline", tmp_path, datasets="random_blobs", n_seeds=1)
        return pd.read_csv(out / "entropy.csv").entropy.mean()

    old, new = re.search(r"change `(.+?)` to `(.+?)` in", README).groups()
    before = entropy()
    library("sae/model.py", old, new)
    assert entropy() > before
    said = capfd.readouterr().err
    assert "made with another seesae.sae.model.SAE.activate" in said and "plain loop" in said


@pytest.mark.slow
def test_a_majority_vote_is_named_and_drawn_as_it_ends(tmp_path):
    edit = re.search(r"hard feature,\s+`(.+?)`, with a majority vote: `(.+?)`", README).groups()
    out = run_edited("bias_01_representational_variance", tmp_path, edit, n_seeds=1)
    page = (out / "README.md").read_text(encoding="utf-8")
    assert "hard is the majority of 3 bits" in page and "parity of" not in page
    assert all(f"| {row} |" in page for row in ("mastered", "rise", "end"))
    assert pd.read_csv(out / "claims.csv").setting.str.contains("majority of 3 bits").all()
    final = pd.read_csv(out / "measures.csv").query("task == 'easy and hard'").set_index("feature")
    assert final.pooled["hard"] > final.pooled["easy"] / 2
    drawn = pd.read_csv(out / "training.csv").query("line == 'hard'").share
    assert drawn.iloc[-1] == pytest.approx(final.pooled["hard"], abs=0.01)
