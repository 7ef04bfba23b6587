"""Programs written against each release keep working, and what they saved still opens.

`data/released/COMMIT/` has that release's names, its notebooks' parameters, and copies of some
of its notebooks. In names.txt, a line is a module: its names, with the arguments of each function.
"""

import inspect
import json
import pickle
import shutil
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

from seesae import SAEClustering
from seesae._aliases import ALIASES
from seesae_lab._delivery import Delivery, deliver
from seesae_lab.commands.cli import main
from seesae_lab.commands.notebooks import all_notebooks

RELEASED = Path(__file__).parent / "data" / "released"
RELEASES = ("fe13180", "997303c")


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_and_argument_is_there(release):
    for line in (RELEASED / release / "names.txt").read_text().splitlines():
        module, *entries = line.split()
        loaded = import_module(module)
        for entry in entries:
            name, called, arguments = entry.removesuffix(")").partition("(")
            found = attrgetter(name)(loaded)
            if called:
                check_arguments(found, list(filter(None, arguments.split(","))), entry)


def check_arguments(function, old, entry):
    now = {k: p for k, p in inspect.signature(function).parameters.items() if k != "self"}
    named = [k for k, p in now.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    assert named[: len(old)] == old, entry
    assert all(now[new].default is not inspect.Parameter.empty for new in named[len(old) :]), entry


@pytest.mark.parametrize("release", RELEASES)
def test_every_notebook_takes_its_released_parameters(release):
    notebooks = all_notebooks()
    for name, values in json.loads((RELEASED / release / "parameters.json").read_bytes()).items():
        parameters = notebooks[name].parameters
        for parameter, value in values.items():
            parameters[parameter].check(value)


def test_an_old_path_is_the_very_module_so_that_patches_and_pickles_work():
    for old, new in ALIASES.items():
        assert import_module(old) is import_module(new)
        assert import_module(new).__spec__.name == new
    assert pickle.loads(b"cseesae.clustering.paper\nPaper\n.").kind == "paper"


def test_the_two_trainers_take_the_released_arguments():
    from seesae.sae import SAE, Settings
    from seesae.sae.plain import train_plain

    train_fused = import_module("seesae.sae.fused").train_fused
    x, order = torch.rand(10, 4), torch.arange(10).repeat(3, 1)
    results = [f(SAE(4, Settings(2, batch_size=4)), x, order) for f in (train_plain, train_fused)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("copy", "table", "n_rows"),
    [
        ("fe13180/sae_02_baseline", "claims.csv", 4),
        ("fe13180/cluster_your_data", "labels.csv", 150),
        ("997303c/sae_02_baseline", "claims.csv", 5),
        ("997303c/audit_your_sae", "summary.csv", 1),
    ],
)
def test_a_copy_of_a_released_notebook_runs(copy, table, n_rows, tmp_path):
    options = ["-p", "quick", "true", "--out", str(tmp_path / "out")]
    assert main(["run", str(RELEASED / f"{copy}.ipynb"), *options]) == 0
    assert len(pd.read_csv(tmp_path / "out" / table)) == n_rows


@pytest.mark.parametrize("kind", ["blobs", "graph", "paper", "trained"])
def test_a_clusterer_of_version_2_answers_as_the_release_did(kind):
    answers = load_file(RELEASED / "997303c" / "answers_v2.safetensors")
    model = SAEClustering.load(RELEASED / "997303c" / f"{kind}_v2.safetensors")
    X = answers[f"{kind}.X"]
    np.testing.assert_array_equal(model.predict(X), answers[f"{kind}.labels"])
    np.testing.assert_allclose(model.transform(X), answers[f"{kind}.fired"], atol=1e-5)


def test_a_released_record_of_written_files_still_tells_ours_from_the_users(tmp_path):
    folder = shutil.copytree(RELEASED / "997303c" / "folder", tmp_path / "folder")
    (folder / "edited.csv").write_text("mine")
    (new := tmp_path / "new").write_text("new")
    deliver([Delivery(folder, "demo", {"kept.csv": new, "edited.csv": new})])
    found = {path.name: path.read_text() for path in folder.glob("*.csv")}
    assert found == {"kept.csv": "new", "edited.csv": "new", "edited.kept.csv": "mine"}
