"""Programs written against the first release keep working."""

import inspect
import pickle
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pandas as pd
import pytest
import torch

from seesae._aliases import ALIASES
from seesae.press.cli import main

DATA = Path(__file__).parent / "data"
# A line for each module: its names, with the arguments of each function.
RELEASED = {
    module: names
    for module, *names in map(str.split, (DATA / "released_names.txt").read_text().splitlines())
}


@pytest.mark.parametrize("module", RELEASED)
def test_every_name_and_argument_is_there(module):
    for entry in RELEASED[module]:
        name, called, arguments = entry.removesuffix(")").partition("(")
        found = attrgetter(name)(import_module(module))
        if called:
            now = {k: p for k, p in inspect.signature(found).parameters.items() if k != "self"}
            named = [k for k, p in now.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
            old = list(filter(None, arguments.split(",")))
            assert named[: len(old)] == old, entry
            assert all(now[new].default is not inspect.Parameter.empty for new in named[len(old) :])


def test_an_old_path_is_the_very_module_so_that_patches_and_pickles_work():
    for old, new in ALIASES.items():
        assert import_module(old) is import_module(new)
        assert import_module(new).__spec__.name == new
    assert pickle.loads(b"cseesae.clustering.paper\nPaper\n.").kind == "paper"


def test_the_two_trainers_take_the_released_arguments():
    from seesae.sae import SAE, Settings
    from seesae.sae.fused import train_fused
    from seesae.sae.plain import train_plain

    x, order = torch.rand(10, 4), torch.arange(10).repeat(3, 1)
    results = [f(SAE(4, Settings(2, batch_size=4)), x, order) for f in (train_plain, train_fused)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["sae_02_baseline", "cluster_your_data"])
def test_a_copy_of_a_released_notebook_runs(name, tmp_path):
    copy = DATA / "released" / f"{name}.ipynb"
    assert main(["run", str(copy), "-p", "quick", "true", "--out", str(tmp_path / "out")]) == 0
    table = "claims.csv" if name.startswith("sae") else "labels.csv"
    assert len(pd.read_csv(tmp_path / "out" / table)) == (4 if name.startswith("sae") else 150)
