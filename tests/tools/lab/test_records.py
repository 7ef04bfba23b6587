"""Recorded runs: what is replayed, what is trained again, and what is said about it."""

import json
import os
import random
import re
import shutil
from enum import IntEnum
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

from seesae import SAE, Settings
from seesae.language.documents import residual_stream
from seesae.language.models import load_language_model
from seesae_fast.cache import remembered
from seesae_lab.experiment import Experiment
from seesae_lab.records import provenance, storage
from seesae_lab.records.packages import users_patches
from seesae_lab.records.storage import Run

START = """\
sigma: float = 1.0
data: str = ""
n_seeds: int = 3
quick: bool = False
output_dir: "Optional[str]" = "out"
"""
LAB = """\
import functools, os, random, warnings
from pathlib import Path
import numpy as np, pandas as pd, torch
from seesae import SAE
from seesae_fast.cache import remembered
from seesae_lab.experiment import Experiment
lab = Experiment("demo", globals())"""
TRIAL = "def trial(x, seed):\n    return {'value': x * sigma + seed}"


@pytest.fixture
def cells(tmp_path, monkeypatch):
    """Runs cells and then a sweep of `trial`, and returns how many runs were trained."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setitem(__import__("sys").modules, "__main__", __import__("__main__"))
    monkeypatch.setattr(Experiment, "show", lambda _, text: setattr(run, "said", text))
    shell = InteractiveShell.instance()

    def run(*sources, conditions="x=[10, 20]"):
        for source in (*sources, f"runs = lab.sweep(trial, {conditions})"):
            shell.run_cell(source, store_history=True).raise_error()
        run.table = shell.user_ns["runs"]
        return int(re.search(r"trained (\d+)", run.said)[1])

    for source in (START, LAB):
        shell.run_cell(source, store_history=True).raise_error()
    yield run
    InteractiveShell.clear_instance()


def test_only_new_runs_are_trained(cells, capsys):
    assert (
        cells(TRIAL) == 6 and "6 runs of trial, because it has no record" in capsys.readouterr().err
    )
    first = cells.table
    assert cells(TRIAL) == 0 and cells.said == "Sweep of trial: replayed 6 runs, trained 0."
    pd.testing.assert_frame_equal(cells.table, first, check_exact=True)
    assert cells("n_seeds = 4") == 2
    assert cells(conditions="x=[30, 10]") == 4
    assert list(cells.table.value) == [30, 31, 32, 33, 10, 11, 12, 13]
    assert cells(conditions="x=[10.0]") == 4


def test_a_case_counts_by_its_value_and_not_by_its_name_or_its_neighbours(cells):
    assert cells(TRIAL, conditions="x=lab.cases({'a': 1, 'b': 2})") == 6
    assert cells(conditions="x=lab.cases({'c': 1, 'b': 5})") == 3
    assert cells.table[["x", "value"]][::3].to_numpy().tolist() == [["c", 1], ["b", 5]]


def test_an_edit_trains_again_and_says_why(cells, capsys):
    cells(TRIAL)
    assert cells("sigma = 2.0") == 6 and cells.table.value[0] == 20
    assert "its record was made with another sigma" in capsys.readouterr().err
    assert cells(TRIAL.replace("+", "-")) == 6 and "another trial" in capsys.readouterr().err
    assert cells("sigma = 1.0", TRIAL.replace(":\n", ":  # a note\n    'Words.'\n")) == 0


def test_an_interrupted_sweep_keeps_the_runs_that_finished(cells, monkeypatch):
    def interrupted(*arguments, write=storage.write, calls=count(1)):  # noqa: B008
        write(*arguments)
        if next(calls) == 4:
            raise RuntimeError("Ctrl-C")

    monkeypatch.setattr(storage, "write", interrupted)
    with pytest.raises(RuntimeError):
        cells(TRIAL)
    assert cells() == 2


def test_a_patch_deep_in_a_package_and_the_default_dtype_count(cells, monkeypatch, request):
    cells("def trial(x, seed):\n    return {'value': torch.nn.LeakyReLU()(torch.ones(1)).item()}")
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    assert cells("torch.set_default_dtype(torch.float64)") == 6
    monkeypatch.setattr(torch.nn.functional, "leaky_relu", lambda x, *_: 7 * x)
    assert cells() == 6 and set(cells.table.value) == {7}


@pytest.mark.parametrize("named", ["in/a.txt", "in"])
def test_a_file_that_a_parameter_names_counts_by_its_contents(cells, tmp_path, named):
    (tmp_path / "in").mkdir()
    (file := tmp_path / "in" / "a.txt").write_text("1")
    trial = "def trial(x, seed):\n    return {'value': int(Path('in/a.txt').read_text())}"
    assert cells(f"data = {named!r}", trial) == 6 and cells() == 0
    file.write_text("2")
    assert cells() == 6 and set(cells.table.value) == {2}


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("value = float(open('a.txt').read())", "reads a.txt, which no parameter names"),
        ("value = np.loadtxt('a.txt').item()", "reads a.txt"),
        ("value = len(pd.read_csv('a.txt'))", "reads a.txt"),
        ("value = len(os.listdir('.'))", "which no parameter names"),
        ("value = SAE.load('a.safetensors').b_dec.sum().item()", "reads a.safetensors"),
        ("value = Path('b.txt').exists()", "uses `exists`"),
        ("value = os.environ.get('RATE')", "uses `environ`"),
        ("value = globals()['sigma']", "uses `globals()`"),
        ("value = remembered()", "uses `lru_cache`"),
        ("from safetensors.torch import load_file; value = 1", "uses `safetensors`"),
        ("value = Path('b.txt').write_text('x')", "writes a file"),
        ("value = torch.save(1, 'b.pt')", "uses `save`"),
        ("value = os.system('true')", "starts a program"),
        ("value = kept.append(seed)", "changes kept"),
        ("value = rng.random()", "changes rng"),
        ("value = next(numbers)", "holds a generator"),
        ("value = str(lab.folder)", "holds lab.folder"),
        ("global last; last = value = seed", "uses `global`"),
        ("value = len(pd.DataFrame({'v': [1]}).query('v > @sigma'))", "uses `@name`"),
        ("value = lazy.out_features", "holds a UninitializedParameter"),
        ("value = pickle.loads(pickled).__name__", "unpickles Mine"),
        ("value = np.ones(2)", "returns a ndarray, which a table cannot hold exactly"),
        ("value = [1, 2]", "returns a list"),
    ],
)
def test_a_run_that_a_record_would_not_account_for_is_trained_each_time(
    cells, tmp_path, line, reason
):
    (tmp_path / "a.txt").write_text("1")
    SAE(2, Settings(2)).save(tmp_path / "a.safetensors")
    around = """\
kept, rng, numbers = [], np.random.default_rng(0), (n for n in range(99))
remembered = functools.cache(lambda: float(open('a.txt').read()))
remembered()
import pickle
class Mine: ...
lazy, pickled = torch.nn.LazyLinear(2), pickle.dumps(Mine)"""
    trial = f"def trial(x, seed):\n    {line}\n    return {{'value': value}}"
    assert cells(around, trial) == 6 and cells() == 6
    assert "trial is trained each time, since it" in cells.said and reason in cells.said


def test_data_that_only_the_first_run_loads_is_not_replayed(cells, tmp_path):
    trial = """\
memo = {}
def trial(x, seed):
    if not memo:
        memo['value'] = int(Path('a.txt').read_text())
    return dict(memo)"""
    for value in (1, 2):
        (tmp_path / "a.txt").write_text(str(value))
        assert cells(trial) == 6 and set(cells.table.value) == {value}


def test_a_file_that_a_module_of_the_users_reads_is_noticed(cells, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "a.txt").write_text("1")
    (tmp_path / "my_reader.py").write_text("def read():\n    return open('a.txt').read()")
    cells("from my_reader import read\ndef trial(x, seed):\n    return {'value': read()}")
    assert "reads a.txt" in cells.said


def test_a_global_hook_counts_and_an_odd_view_of_a_tensor_can_be_read(cells):
    trial = "def trial(x, seed):\n    return {'value': torch.nn.ReLU()(view).item()}"
    assert cells("view = torch.ones(1, 4)[:, 2]", trial) == 6 and cells() == 0
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, y: 2 * y):
        assert cells() == 6 and set(cells.table.value) == {2}


def test_code_that_a_package_generates_is_no_patch_of_the_users(monkeypatch):
    exec("def generated(): ...", made := {})
    monkeypatch.setattr(torch.nn.ReLU, "generated", made["generated"], raising=False)
    assert not users_patches()


def test_long_training_of_more_seeds_says_why_first(cells, capsys, monkeypatch):
    monkeypatch.setattr("seesae_lab.records.replay._PATIENCE", 0)
    cells("import time\ndef trial(x, seed):\n    return {'value': time.sleep(0.05)}")
    cells("n_seeds = 4")
    assert "2 runs of trial, because its record lacks these" in capsys.readouterr().err


def test_a_parameter_that_happens_to_name_an_output_folder_is_no_input(cells):
    cells("data = 'out'", TRIAL)
    assert cells("lab.claim('c', 'Up.', runs.value, measure='m')") == 0


def test_a_model_in_eval_mode_and_quick_sizes_are_recorded(cells):
    trial = (
        "def trial(x, seed):\n    torch.nn.ReLU().eval()\n    return {'n': 1 if lab.quick else 9}"
    )
    assert cells(trial) == 6 and cells() == 0
    assert cells("quick = True") == 4 and set(cells.table.n) == {1}


@pytest.mark.slow
def test_another_commit_of_a_model_trains_again(cells, tmp_path, tiny_language_model, capsys):
    folder = shutil.copytree(tiny_language_model, tmp_path / "model")
    trial = """\
from seesae.language.models import load_language_model
def trial(seed):
    return {'units': load_language_model('model')[0].config.n_embd}"""
    assert cells(trial, conditions="seed=[0]") == 1 and cells(conditions="seed=[0]") == 0
    (folder / "config.json").write_text((folder / "config.json").read_text() + " ")
    assert (
        cells(conditions="seed=[0]") == 1 and "another commit of model" in capsys.readouterr().err
    )


def test_warnings_are_replayed(cells, capsys):
    cells("def trial(x, seed):\n    warnings.warn('mind the gap')\n    return {}")
    __import__("seesae")._messages._said.clear()
    capsys.readouterr()
    assert cells() == 0 and capsys.readouterr().err.count("mind the gap") == 1


def test_a_warning_that_a_notebook_expects_is_not_shown_and_others_are(cells, capsys):
    trial = (
        "def trial(x, seed):\n    warnings.warn('by design'); warnings.warn('odd')\n    return {}"
    )
    cells("lab.expected = 'design'", trial)
    said = capsys.readouterr().err
    assert "odd" in said and "by design" not in said


def test_a_reworded_warning_trains_only_the_runs_that_gave_it(cells, capsys):
    trial = "def trial(x, seed):\n    if seed == 1:\n        warnings.warn('Gap')\n    return {}"
    cells(trial)
    assert cells(trial.replace("Gap", "Step")) == 2 and "Step" in capsys.readouterr().err


@pytest.mark.parametrize("read", ["float(Path(data).read_text())", "np.loadtxt(data).item()"])
def test_the_cache_knows_a_file_as_a_record_does(cells, tmp_path, read):
    trial = f"""\
def load():
    return {read}
def trial(x, seed):
    return {{'value': remembered(load)}}"""
    for value in (1, 2):
        (tmp_path / "a.txt").write_text(str(value))
        assert cells("data = 'a.txt'", trial) == 6 and set(cells.table.value) == {value}
        assert cells() == 0 and len(list(tmp_path.rglob("*.entry"))) == value


def test_the_cache_keeps_nothing_that_read_a_file_which_no_parameter_names(tmp_path, capsys):
    for text in "12":
        (file := tmp_path / "a.txt").write_text(text)
        assert remembered(file.read_text) == text
    assert "not cached, since it reads a.txt" in capsys.readouterr().err


GENERATORS = {
    "torch.manual_seed": "torch.rand(1).item()",
    "np.random.seed": "np.random.rand()",
    "random.seed": "random.random()",
}


@pytest.mark.parametrize("seeding", GENERATORS)
@pytest.mark.parametrize("around", ["{}", "remembered(lambda: {})"])
def test_a_cells_seed_never_gives_another_seeds_numbers(cells, seeding, around):
    draw = around.format(GENERATORS[seeding])
    trial = f"def trial(x, seed):\n    return {{'value': {draw}}}"
    for seed in (1, 2):
        start = f"{seeding}({seed})"
        cells(start, f"wanted = [{GENERATORS[seeding]} for _ in range(6)]", start, trial)
        assert list(cells.table.value) == InteractiveShell.instance().user_ns["wanted"]
    assert "global generator" in cells.said


def test_a_cells_seed_holds_with_workers_too(cells, monkeypatch):
    monkeypatch.setenv("SEESAE_JOBS", "2")
    cells("random.seed(5)", "def trial(x, seed):\n    return {'value': random.random()}")
    generator = random.Random(5)
    assert list(cells.table.value) == [generator.random() for _ in range(6)]


@pytest.mark.parametrize("seeding", GENERATORS)
def test_a_run_that_seeds_the_generator_itself_is_replayed(cells, seeding):
    trial = f"def trial(x, seed):\n    {seeding}(seed)\n    return {{'v': {GENERATORS[seeding]}}}"
    assert cells(trial) == 6 and cells(f"{seeding}(77)") == 0


def test_a_tensors_gradient_counts(cells):
    start = "w = torch.ones(1, requires_grad=True)\n(2 * w).sum().backward()"
    assert cells(start, "def trial(x, seed):\n    return {'value': w.grad.item()}") == 6
    assert cells("(3 * w).sum().backward()") == 6 and set(cells.table.value) == {5}


@pytest.mark.parametrize(
    "state", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_torchs_modes_count(cells, state):
    trial = """\
def trial(x, seed):
    y = torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1)
    return {'value': f'{y.requires_grad} {y.dtype}'}"""
    cells(trial)
    with state():
        assert cells() == 6 and "True torch.float32" not in set(cells.table.value)
    assert cells() == 0


def test_a_folder_is_known_by_names_and_contents_and_not_by_times(cells, tmp_path):
    (tmp_path / "in").mkdir()
    (file := tmp_path / "in" / "a.txt").write_text("1")
    trial = """\
def trial(x, seed):
    return [{'value': f.name + f.read_text()} for f in Path(data).iterdir()]"""
    cells("data = 'in'", trial)
    os.utime(file, (0, 0))
    assert cells() == 0
    file.write_text("2")
    os.utime(file, (0, 0))
    assert cells() == 6 and set(cells.table.value) == {"a.txt2"}
    file.rename(file.with_name("b.txt"))
    assert cells() == 6 and set(cells.table.value) == {"b.txt2"}


@pytest.mark.slow
def test_a_second_adapter_in_a_models_folder_gives_its_own_activations(
    tiny_language_model, tmp_path
):
    peft = pytest.importorskip("peft")
    folder = str(shutil.copytree(tiny_language_model, tmp_path / "model"))
    tokens, found = torch.arange(10)[None], []
    for seed in (0, 1):
        torch.manual_seed(seed)
        config = peft.LoraConfig(r=2, init_lora_weights=False, fan_in_fan_out=True)
        tuned = peft.get_peft_model(load_language_model(tiny_language_model)[0], config)
        tuned.save_pretrained(folder)
        found.append(residual_stream(folder, tokens, 1))
        wanted = tuned.eval()(tokens, output_hidden_states=True).hidden_states[1][:, 1:]
        np.testing.assert_allclose(found[-1], wanted.detach(), atol=1e-5)
    assert not np.allclose(*found, atol=1e-3)


def test_a_hubs_cache_behind_a_link_is_recorded(cells, tmp_path, tiny_language_model, monkeypatch):
    repository = tmp_path / "disk" / "models--someone--tiny"
    snapshot = repository / "snapshots" / ("a" * 40)
    shutil.copytree(tiny_language_model, repository / "blobs")
    for folder in (snapshot, repository / "refs"):
        folder.mkdir(parents=True)
    (repository / "refs" / "main").write_text(snapshot.name)
    for blob in (repository / "blobs").iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    (tmp_path / "hub").symlink_to(tmp_path / "disk")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    trial = """\
from seesae.language.models import load_language_model
def trial(seed):
    return {'units': load_language_model('someone/tiny')[0].config.n_embd}"""
    assert cells(trial, conditions="seed=[0]") == 1 and cells(conditions="seed=[0]") == 0


def test_a_released_record_is_still_read():
    folders = (Path(__file__).parents[2] / "data/released/197ded4").glob("drift-*")
    runs = [run for _, run in storage.read(folders)]
    assert [run.condition for run in runs] == [f"seed={seed}" for seed in range(8)]
    assert np.mean([run.rows[0]["kl"] for run in runs]) == pytest.approx(0.35, abs=0.005)
    assert list(runs[-1].about["models"]) == ["distilbert/distilgpt2"]


def test_the_outputs_name_where_their_rows_were_made(cells, monkeypatch, tmp_path, capsys):
    here = provenance.environment()
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "environment", lambda *_: here | {"torch": "0.1"})
        cells(TRIAL)
    cells(LAB, "n_seeds = 4")
    assert cells.said == "Sweep of trial: replayed 6 runs, trained 2."
    assert capsys.readouterr().err.count("torch 0.1") == 1
    cells("lab.claim('c', 'Up.', runs.value, measure='m')")
    saved = json.loads((tmp_path / "out" / "environment.json").read_bytes())
    assert saved == here | {"torch": "0.1", "others": [here]}


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-2], lambda text: text.replace("10.0", "9.0")]
)
def test_a_record_that_was_cut_off_or_edited_is_ignored(cells, tmp_path, capsys, damage):
    cells(TRIAL, conditions="x=[10], seed=[0]")
    (file,) = (tmp_path / "build" / "records").rglob("*.csv")
    file.write_text(damage(file.read_text()))
    assert cells(conditions="x=[10], seed=[0]") == 1 and cells.table.value[0] == 10
    assert "is not as it was written" in capsys.readouterr().err


def test_a_table_holds_each_value_and_its_type_exactly(tmp_path):
    values = [None, True, 0, -(2**70), 1.0, -0.0, 0.1 + 0.2, 5e-324, np.inf, -np.inf, np.nan]
    values += [
        np.float32(0.1),
        np.uint8(3),
        "",
        "1",
        "None",
        "=1+1",
        "a,\"b'\r\n\0",
        "é\ud800",
        "f(1)",
    ]
    names = ["run", "", "=x", "'q'", "two words", "a\nb"]
    runs = {
        "a": Run([{"value": value} for value in values], {"warnings": ["é"]}),
        "b": Run([dict.fromkeys(names, 1), {}, {"": 2}], {"warnings": []}),
        "c": Run([dict.fromkeys(names[::-1], 1)], {"warnings": []}),
        "d": Run([], {"warnings": []}),
    }
    storage.write(tmp_path, runs, {})
    assert repr(sorted(storage.read([tmp_path]))) == repr(sorted(runs.items()))
    cells = pd.concat(
        pd.read_csv(file, header=None, dtype=str).stack() for file in tmp_path.glob("*.csv")
    )
    assert not cells.dropna().str.startswith(("=", "+", "@")).any()


@pytest.mark.parametrize("row", [{"a": (1,)}, {1: 1}, {"a": IntEnum("E", "x").x}, {"a": 1j}])
def test_what_a_table_cannot_hold_is_refused(row):
    with pytest.raises(storage.Inexact):
        storage.as_stored([row])


def test_a_long_training_says_about_how_long_first(cells, monkeypatch, capsys):
    monkeypatch.setattr("seesae_lab.parameters.original.Original.seconds_a_run", lambda _: 40)
    cells(LAB, TRIAL)
    assert "that takes about 4 min here" in capsys.readouterr().err
