"""The commands with which the paper ends, on a tiny model."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
import torch

from seesae import SAE, Settings
from seesae.language.models import load_causal
from seesae_lab.commands.cli import main
from seesae_lab.paths import CHECKOUT

RECIPES = """
from seesae import SAE, Settings, train

def fit(rows):
    train(sae := SAE(rows.shape[1], Settings.for_activations(32, 4, n_samples=20_000)), rows)
    return sae

RECIPES = {"mine": fit}
"""


@pytest.mark.slow
def test_what_an_auditor_should_do(tiny_language_model, tmp_path, monkeypatch):
    paper = (CHECKOUT / "figures" / "README.md").read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"^seesae (run .*)", paper.partition("should do")[2], re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz .,ABC"), 10_000)
    (tmp_path / "book.txt").write_text("".join(letters))
    (tmp_path / "recipes.py").write_text(RECIPES)
    SAE(32, Settings.for_activations(32, 4)).save("saved.safetensors")
    network, tokenizer = load_causal(tiny_language_model)
    network.transformer.h[0].mlp.c_proj.weight.mul_(torch.linspace(0, 3, 32))
    for part in (network, tokenizer):
        part.save_pretrained("tuned")
    for command in commands:
        words = shlex.split(command.replace("distilbert/distilgpt2", tiny_language_model))
        assert main([*words, "-p", "quick", "true"]) == 0
    assert len(commands) == 3 and pd.read_csv("audit/summary.csv").own_floor[0] > 0
    assert pd.read_csv("compared/comparison.csv").query("recipe == 'mine'").own_found.notna().all()
    assert len(pd.read_csv("changed/changes.csv"))
