"""Whatever is done to the model, the loss or the loop, `train` does what the plain loop does."""

from functools import partial

import numpy as np
import pytest
import torch

from seesae import SAE, Settings, train
from seesae.sae import losses, plain, train_stacked, training
from seesae.sae._compiled import proof
from seesae.support._mirror import source_hashes

X = 4 * np.random.default_rng(0).random((40, 6))
SETTINGS = Settings(4, n_samples=800, batch_size=20, learning_rate=0.01, dead_after=20)
RELU6, QUICK_ADAM = torch.nn.functional.relu6, partial(torch.optim.AdamW, betas=(0.5, 0.9))


class Capped(SAE):
    def encode(self, x):  # no small batch of ordinary values would show this
        return super().encode(x).clamp(max=4)


class Scaled(SAE):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.gain = torch.nn.Parameter(torch.ones(1))

    def decode(self, f):
        return super().decode(self.gain * f)


class Straight(SAE):
    @property
    def decoder(self):  # the same values, and another gradient
        return self.W_dec + (super().decoder - self.W_dec).detach()


def stock(edit):
    def make(patch):
        edit(sae := SAE(6, SETTINGS), patch)
        return sae

    return make


def orthogonal(sae, _):
    torch.nn.utils.parametrizations.orthogonal(sae, "W_dec", use_trivialization=False)


EDITS = {
    "a subclass": lambda _: Capped(6, SETTINGS),
    "a new parameter": lambda _: Scaled(6, SETTINGS),
    "a backward pass": lambda _: Straight(6, SETTINGS),
    "a method of one model": stock(lambda s, _: setattr(s, "decode", lambda f: f @ s.W_dec)),
    "a method of the class": stock(lambda _, p: p.setattr(SAE, "decode", lambda s, f: f @ s.W_dec)),
    "a frozen parameter": stock(lambda s, _: s.b_dec.requires_grad_(False)),
    "a hook": stock(lambda s, _: s.register_forward_pre_hook(lambda _, x: 2 * x[0])),
    "a gradient hook": stock(lambda s, _: s.W_dec.register_hook(torch.sign)),
    "a parametrisation": stock(orthogonal),
    "weights tied by hand": stock(lambda s, _: setattr(s, "W_enc", s.W_dec)),
    "the loss": stock(lambda _, p: p.setattr(losses, "reconstruction_loss", torch.dist)),
    "a ghost penalty": stock(
        lambda _, p: p.setitem(losses.GHOST_PENALTIES, "softplus", torch.relu)
    ),
    "a penalty of torch's": stock(lambda _, p: p.setitem(losses.GHOST_PENALTIES, "relu", RELU6)),
    "the betas": stock(lambda _, p: p.setattr(torch.optim, "AdamW", QUICK_ADAM)),
    "a constant": stock(lambda _, p: p.setattr(plain, "FIRING_THRESHOLD", 3.0)),
    "a function of torch's": stock(lambda _, p: p.setattr(torch, "relu", torch.abs)),
    "the optimiser": stock(lambda _, p: p.setattr(torch.optim.AdamW, "step", lambda _: None)),
}


def trained(sae, **options):
    train(sae, X, **options)
    return torch.cat([p.detach().flatten() for p in sae.parameters()])


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_in_memory_takes_effect_and_is_told_once(name, monkeypatch, capsys):
    def make():
        torch.manual_seed(0)
        sae = EDITS[name](monkeypatch)
        sae.b_enc.data[0] = -9  # dead, so that the ghost loss acts
        return sae

    expected = trained(make(), trainer="plain")
    for _ in range(2):
        assert torch.equal(trained(make()), expected)
    assert capsys.readouterr().err.count("plain loop") == 1
    with pytest.raises(ValueError, match="the fused trainer does not apply"):
        train(make(), X, trainer="fused")


@pytest.mark.parametrize("edited", [False, True])
def test_a_gpu_stacks_models_only_if_none_is_edited(edited, monkeypatch):
    """The CPU never stacks, so another device stands in, and the trainers only take note."""
    calls = []
    monkeypatch.setattr(training, "check_device", torch.device)
    monkeypatch.setattr(training, "_train_as_one", lambda *_: calls.append("stacked"))
    monkeypatch.setattr(training, "train", lambda *_, **__: calls.append("alone"))
    saes = [SAE(6, SETTINGS), SAE(6, SETTINGS)]
    saes[1].b_dec.requires_grad_(not edited)
    train_stacked(saes, [X, X], [0, 0], device="cuda")
    assert calls == (["alone", "alone"] if edited else ["stacked"])


def test_what_changes_no_step_keeps_the_fused_trainer():
    class Mine(SAE):
        def __init__(self):
            super().__init__(6, SETTINGS)
            self.b_dec.data += 1

        def labels(self, x):
            return self.encode(x).argmax(1)

    assert proof.objection(Mine()) is None


def test_the_compiled_trainers_mirror_the_present_code():
    present = source_hashes(*proof.what_would_run(SAE(6, SETTINGS)))
    assert present == proof.MIRRORED, f"update the compiled trainers, then the hashes: {present}"


COMPARE = """
from functools import partial

import numpy as np, torch
from seesae import SAE, Settings, train
x, results = 4 * np.random.default_rng(0).random((40, 6)), []
for trainer in ("auto", "plain"):
    sae = SAE(6, Settings(4, n_samples=4000, batch_size=20, learning_rate=0.01, dead_after=20))
    results.append(train(sae.double(), x, trainer=trainer))
assert np.allclose(*results, rtol=1e-6), results
print(results[0].dead.sum())
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "name"),
    [
        ("losses", "(x_hat - x).square()", "(x_hat - x).abs()", "reconstruction_loss"),
        (
            "plain",
            "optimiser.step()",
            "optimiser.step() if len(errors) < 150 else None",
            "train_plain",
        ),
    ],
)
def test_an_edited_file_takes_effect_however_late_it_acts(library, python, file, old, new, name):
    library(f"sae/{file}.py", old, new)
    result = python("-c", COMPARE)
    assert result.returncode == 0, result.stderr
    assert f"{name} is new, edited or replaced" in result.stderr


def test_a_new_constant_is_compiled_in_even_where_no_cache_can_be_written(
    library, python, tmp_path
):
    """A comment or a new function beside the losses does not cost the fused trainer."""
    library("sae/settings.py", "FIRING_THRESHOLD = 1e-6", "FIRING_THRESHOLD = 1e6")
    library("sae/losses.py", "def fvu", "def mine():\n    return 1  # a note\n\n\ndef fvu")
    for blocked in (tmp_path / "file", library.folder.parents[1] / "build"):
        blocked.touch()
    nowhere = str(tmp_path / "file" / "x")
    environment = dict.fromkeys(["NUMBA_CACHE_DIR", "SEESAE_BUILD", "HOME"], nowhere)
    result = python(
        "-c", COMPARE, NUMBA_CACHE_LOCATOR_CLASSES="UserWideCacheLocator", **environment
    )
    assert result.returncode == 0 and "plain loop" not in result.stderr, result.stderr
    assert int(result.stdout) == 4 * 200  # nothing ever fires that strongly
