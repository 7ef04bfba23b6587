"""Each way of spoiling a saved paper is seen, on this machine and on another."""

import json
import shutil

import pytest

from seesae.files import file_hash
from seesae_lab.commands.cli import main
from seesae_lab.commands.publish import make_paper
from seesae_lab.commands.verify import compare
from seesae_lab.outputs.delivery import RECORD, read_record
from seesae_lab.records.plans import Plan

EXPERIMENT = """\
from seesae_lab.experiment import Experiment
import matplotlib.pyplot as plt
lab = Experiment("NAME", globals())
runs = lab.sweep(lambda x, seed: {"value": x + size + seed / 9}, x=range(20))
lab.figure("line", plt.plot(runs.value)[0].figure, runs, "A caption.")
lab.figure("bars", plt.hist(runs.value)[2][0].figure, runs, "Another.")
lab.claim("NAME.up", "It is up.", runs.value, measure="value", above=0)"""


def edit(name, old, new):
    def apply(out):
        text = (out / name).read_text(encoding="utf-8")
        assert old in text
        (out / name).write_text(text.replace(old, new), encoding="utf-8")

    return apply


def cut_short(out):
    table = out / "sae_01_a" / "line.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))


SPOILS = {
    "sae_01_a/line.png": lambda o: shutil.copy(o / "sae_01_a/bars.png", o / "sae_01_a/line.png"),
    "sae_01_a/bars.pdf": lambda out: (out / "sae_01_a/bars.pdf").unlink(),
    "sae_01_a/line.csv": cut_short,
    "sae_01_a/bars.csv": edit("sae_01_a/bars.csv", "\n1", "\n91"),
    "sae_01_a/claims.csv": edit("sae_01_a/claims.csv", "It is up.", "It is far up."),
    "sae_01_a/README.md": edit("sae_01_a/README.md", "A caption.", "A proof."),
    "claims.csv": edit("claims.csv", "reproduced", "not reproduced"),
    "appendix.md": edit("appendix.md", "It is up.", "It is down."),
    "paper.pdf": lambda out: shutil.copy(out / "sae_01_a/line.pdf", out / "paper.pdf"),
    "README.md": edit("README.md", "1 reproduced", "2 reproduced"),
}


def rewrite_records(out):
    """As if the spoiled files had been written so, which leaves it to the comparison."""
    for folder in (out, out / "sae_01_a"):
        record = read_record(folder)
        for name in record:
            record[name]["sha256"] = file_hash(folder / name)
        (folder / RECORD).write_text(json.dumps(record))


@pytest.mark.parametrize("machine", ["the same", "another"])
@pytest.mark.slow
def test_each_spoiling_is_named(shelf, tmp_path, capsys, machine):
    def verify(folder):
        capsys.readouterr()
        return main(["verify", "--figures", str(folder)]), capsys.readouterr().out

    def faults(folder):
        """Against the rerun that the last command left."""
        return compare(folder, tmp_path / "build" / "verify", {"sae_01_a": Plan()})[0]

    shelf("sae_01_a", EXPERIMENT)
    out = tmp_path / "out"
    assert main(["reproduce", "--out", str(out)]) == 0
    if machine == "another":
        edit("sae_01_a/environment.json", '"python": "', '"python": "not ')(out)
        rewrite_records(out)
        make_paper(out)
    status, account = verify(out)
    assert status == 0 and ("another environment" in account) == (machine == "another")
    assert "Trained 40 recorded runs again: 40 equal" in account

    for i, (name, spoil) in enumerate(SPOILS.items()):
        spoil(copy := shutil.copytree(out, tmp_path / str(i)))
        assert any(fault.startswith(f"{name}: was ") for fault in faults(copy)), name
        rewrite_records(copy)
        lines = [fault for fault in faults(copy) if fault.startswith(f"{name}: ")]
        if name != "sae_01_a/line.png" or machine == "the same":  # elsewhere, its table stands in
            assert any("written" not in line for line in lines), name
    assert verify(copy)[0] == 1

    (out / "sae_01_a" / "bars.png").write_bytes(b"")  # a folder that is not rerun has its record
    unset, changed = compare(out, tmp_path, {})[0]
    assert "cannot be composed" in unset  # the appendix's PDF shows that picture
    assert changed == "sae_01_a/bars.png: was changed or removed after it was written"

    shelf("sae_01_a", EXPERIMENT.replace("x + size", "-x - size"))
    assert main(["reproduce", "--out", str(tmp_path / "elsewhere")]) == 0
    status, account = verify(out)
    assert "had reproduced, and now not reproduced" in account
    assert "line.csv: value differs" in account


@pytest.mark.slow
def test_notebooks_that_share_a_sweep_each_check_their_own_records(shelf, tmp_path, capsys):
    shelf("sae_01_a", EXPERIMENT.replace("range(20)", "range(200)"))
    shelf("sae_02_b", EXPERIMENT.replace("range(20)", "[-1]"))
    assert main(["reproduce", "--out", str(out := tmp_path / "out")]) == 0
    assert main(["verify", "--figures", str(out), "--sample", "1"]) == 0
    assert "Trained 2 recorded runs again: 2 equal" in capsys.readouterr().out
