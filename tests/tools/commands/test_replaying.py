"""What each command replays, trains and records."""

import json
import re
import shutil

import pytest

from seesae_lab import _defaults, _records, paths
from seesae_lab._records import Run
from seesae_lab._spot_check import BY_RANGE, EXACT, compare
from seesae_lab.commands.cli import main
from seesae_lab.fingerprint import folder_fingerprint

SWEEP = """\
from seesae_lab.experiment import Experiment
lab = Experiment("NAME", globals())
def trial(x, seed):
    return {"value": x * size + seed}
runs = lab.sweep(trial, x=range(3))"""
CLAIM = 'lab.claim("NAME.up", "It is up.", runs.value, measure="value", above=0)'


@pytest.fixture
def seesae(shelf, tmp_path, monkeypatch, capfd):
    """Runs a command, and returns the runs that its last line says it replayed and trained."""
    monkeypatch.chdir(tmp_path)
    shelf("sae_01_a", SWEEP, CLAIM)

    def run(line, status=0):
        capfd.readouterr()
        assert main(line.split()) == status
        run.said = capfd.readouterr()
        counts = re.search(r"replayed (\d+) runs?, trained (\d+)\.\n\Z", run.said.err)
        return counts and tuple(map(int, counts.groups()))

    return run


def test_run_and_sweep_replay_unless_fresh(seesae, tmp_path):
    assert seesae("run sae_01_a --out run") == (0, 6)
    assert seesae("sweep sae_01_a -g n_seeds 2,3 --out b") == (12, 3)
    assert "replayed 6 runs, trained 3" in (tmp_path / "b/n_seeds=3/README.md").read_text()
    assert seesae("run sae_01_a --fresh --out run") == (0, 6)
    assert not paths._paper_records().exists()


def test_reproduce_writes_the_records_that_figures_replays(seesae, shelf, tmp_path):
    seesae("run sae_01_a --out run")
    assert seesae("reproduce --out figures") == (0, 6)
    made = folder_fingerprint(tmp_path / "figures/sae_01_a")
    shutil.rmtree(tmp_path / "build")
    assert seesae("figures --out figures") == (6, 0)
    assert folder_fingerprint(tmp_path / "figures/sae_01_a") == made
    assert seesae("verify --figures figures") == (0, 6)

    shelf("sae_01_a", SWEEP, CLAIM.replace("above=0", "above=1"))
    assert seesae("figures --out figures") == (6, 0)
    shelf("sae_01_a", SWEEP.replace("+ seed", "- seed"), CLAIM)
    assert seesae("figures --out figures") == (0, 6)
    assert "other code than the paper's" in (tmp_path / "figures/claims.csv").read_text()
    assert seesae("reproduce --out figures") == (0, 6)
    assert ",defaults," in (tmp_path / "figures/claims.csv").read_text()
    assert len(list(paths._paper_records().glob("*/trial-*"))) == 1


def test_reproduce_resumes_its_own_run_and_no_other(seesae, shelf):
    shelf("sae_01_a", SWEEP, "1 / 0")
    seesae("reproduce --out figures", status=1)
    shelf("sae_01_a", SWEEP, CLAIM)
    assert seesae("reproduce --out figures") == (6, 0)
    assert seesae("reproduce --out figures") == (0, 6)


def test_the_short_verify_trains_a_sample_and_finds_a_false_record(seesae, shelf):
    seesae("reproduce --out figures")
    shelf("sae_02_b", SWEEP.replace("* size", "* 7"))
    seesae("figures sae_02_b --out figures")
    assert seesae("verify --figures figures --sample 2") == (6, 2)
    assert "Not rerun, so not verified: sae_02_b: trial cannot be replayed" in seesae.said.out

    (folder,) = paths._paper_records().glob("*/trial-*")
    runs = {key: Run([{"value": 1}], run.about) for key, run in _records.read([folder])}
    shutil.rmtree(folder)
    _records.write(folder, runs, {})
    seesae("verify sae_01_a --figures figures --sample 2", status=1)
    assert re.search(r"trial\(x=\d, seed=\d\) value differs", seesae.said.out)


def test_a_run_from_another_processor_must_lie_among_its_seeds():
    def run(value, machine):
        return Run([{"value": value}], {"environment": machine})

    grid = [{"x": x, "seed": seed} for x in (0, 100) for seed in range(10)]
    recorded = {i: run(c["x"] + c["seed"] / 10, "there") for i, c in enumerate(grid)}
    assert compare(grid, recorded, 0, run(0.0, "here")) == (EXACT, "")
    assert compare(grid, recorded, 0, run(1.2, "here")) == (BY_RANGE, "")
    assert "span 0 to 0.9" in compare(grid, recorded, 0, run(50.0, "here"))[1]
    assert "differs" in compare(grid, recorded, 0, run(0.1, "there"))[1]


@pytest.mark.parametrize("renamed", [False, True])
def test_a_saved_edit_to_a_default_is_named_and_wins_over_quick(tmp_path, renamed):
    text = (paths.NOTEBOOKS / "sae_02_baseline.ipynb").read_text(encoding="utf-8")
    text = text.replace('float]\\" = None', 'float]\\" = 0.6').replace("int = 180", "int = 3")
    if renamed:
        text = text.replace("sae_02_baseline", "mine").replace(
            '"device: ', '"own: int = 1\\ndevice: '
        )
    (copy := tmp_path / "mine.ipynb").write_text(text, encoding="utf-8")
    options = ["-p", "quick", "true", "-p", "datasets", "basic_blobs", "--out", str(tmp_path)]
    assert main(["run", str(copy), *options]) == 0
    claims = (tmp_path / "claims.csv").read_text(encoding="utf-8")
    assert "sigma = 0.6, n_seeds = 3; quick size" in claims and ",3," in claims


def test_the_defaults_on_record_are_the_notebooks():
    assert json.loads(_defaults.FILE.read_bytes()) == _defaults.present(), "run `make defaults`"
