import copy

import numpy as np
import pytest
import torch

from seesae.sae import SAE, Settings, train, train_stacked
from seesae.sae.settings import ENCODER_NORMS, GHOST_FUNCTIONS

TOLERANCE = 1e-10  # on every weight, after 100 steps in float64 in which they move by about 0.1
KINDS = [{"k": 1}, {"k": None, "l1": 1.0}, {"k": None, "l1": 1.0, "l1_on_raw": False}]
OPTIONS = [
    *({"encoder_norm": norm, "tied": tied} for norm in ENCODER_NORMS for tied in (False, True)),
    *({"ghost_function": function} for function in GHOST_FUNCTIONS),
    {"ghost_weight": 0},
    {"ghost_weight": 1},
    {"weight_decay": 0.5},
    {"weight_decay": 0.05, "decoupled": False},
    {"weight_decay": 0.5, "encoder_norm": "none"},
    {"batch_size": 500, "n_samples": 100 * 70},  # one short batch in each epoch
]


def problem(seed=0, **options):
    """70 rows in ragged batches of 15, and two features that start dead."""
    rng = np.random.default_rng(seed)
    x = 0.8 * rng.random((3, 21))[rng.integers(0, 3, 70)] + 0.1 * rng.random((70, 21))
    defaults = {"n_samples": 20 * 70, "batch_size": 15, "dead_after": 40, "learning_rate": 3e-3}
    sae = SAE(21, Settings(7, **defaults | options), seed).double()
    # At a bias of 0 some gradients vanish but for rounding, which Adam would divide by 1e-8.
    sae.b_enc.data = torch.tensor([-3, -3, *rng.normal(0, 0.1, 5)])
    return sae, x


def assert_same_weights(one, other, tolerance=TOLERANCE):
    for a, b in zip(one.parameters(), other.parameters(), strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_two_trainers_are_one_algorithm(options, kind):
    start, x = problem(**options | kind)
    plain, fused = copy.deepcopy(start), copy.deepcopy(start)
    expected, history = train(plain, x, trainer="plain"), train(fused, x, trainer="fused")
    assert len(history) == 100
    assert (history.dead > 0).sum() > 20
    assert (plain.W_dec - start.W_dec).abs().max() > 0.02
    assert_same_weights(plain, fused)
    assert history.dead.equals(expected.dead)
    np.testing.assert_allclose(history.loss, expected.loss, rtol=1e-9)


@pytest.mark.parametrize("n_inputs", [7, 15, 100])
def test_the_fused_result_does_not_depend_on_where_its_arrays_lie(n_inputs):
    x, results, clutter = np.random.default_rng(0).random((30, n_inputs)), set(), []
    for i in range(40):
        clutter.append(np.empty(1 + 3 * i, np.float32))
        train(sae := SAE(n_inputs, Settings(3, n_samples=3000, dead_after=30)), x)
        results.add(sae.W_enc.detach().numpy().tobytes())
    assert len(results) == 1


def test_they_agree_in_single_precision_too():
    plain, x = problem()
    fused = copy.deepcopy(plain.float())
    train(plain, x, trainer="plain")
    train(fused, x)
    assert_same_weights(plain, fused, 1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"k": 2, "tied": True}, {"k": None, "l1": 1.0}, {"l1": 1.0, "l1_on_raw": False}]
)
def test_stacking_changes_nothing(options):
    saes, xs = zip(*(problem(seed, **options) for seed in range(3)), strict=True)
    alone = copy.deepcopy(saes)
    train_stacked(saes, xs, range(3))
    for seed in range(3):
        train(alone[seed], xs[seed], seed, trainer="plain")
        assert_same_weights(saes[seed], alone[seed])


def test_an_l1_penalty_makes_the_code_sparser():
    active = []
    for l1 in (0, 5):
        sae, x = problem(k=None, l1=l1, l1_on_raw=False)
        train(sae, x)
        active.append((sae.encode(torch.tensor(x)) > 0).sum())
    assert active[1] < active[0]


@pytest.mark.parametrize("trainer", ["plain", "fused"])
def test_data_that_is_reconstructed_exactly_gives_no_nan(trainer):
    sae, x = problem()
    sae.b_enc.data -= 5
    assert train(sae, 0 * x, trainer=trainer).loss.iloc[0] == 0
    assert sae.W_dec.isfinite().all()


def test_bad_requests_are_refused():
    sae, x = problem(k=2)
    with pytest.raises(ValueError, match="needs k=1"):
        train(sae, x, trainer="fused")
    with pytest.raises(ValueError, match="20 columns but the SAE has 21"):
        train(sae, x[:, 1:])
    with pytest.raises(ValueError, match="device 'abacus'"):
        train(sae, x, device="abacus")
    with pytest.raises(FloatingPointError, match="diverged"):
        train(problem()[0].float(), x * 1e30)


def test_compilation_is_cached(python):
    code = (
        "import numpy as np; from seesae.sae import *; from seesae.sae._compiled.top1 import _train\n"
        "train(SAE(3, Settings(2, n_samples=3)), np.eye(3)); print(len(_train.stats.cache_misses))"
    )
    train(SAE(3, Settings(2, n_samples=3)), np.eye(3))
    assert python("-c", code).stdout.strip() == "0"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_weights():
    on_gpu, x = problem()
    on_cpu = copy.deepcopy(on_gpu)
    train(on_gpu, x, device="cuda")
    train(on_cpu, x)
    assert_same_weights(on_gpu, on_cpu)
