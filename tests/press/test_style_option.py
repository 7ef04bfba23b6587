"""`--style` and `--svg` reach a trial run, and no style reaches the paper."""

from PIL import Image

from seesae.press._stamps import Run
from seesae.press.cli import main
from seesae.press.notebooks import find_notebook
from seesae.support._look import USUAL, Look
from seesae.support._record import Delivery, deliver, files_in

DRAW = """\
import pandas as pd
from seesae.lab.experiment import Experiment
from seesae.support import style
lab = Experiment("NAME", globals())
lab.use_style({})
lab.figure("f", style.panels()[0], pd.DataFrame(), "")"""


def width(path):
    with Image.open(path) as image:
        return image.width


def test_the_command_line_overrules_the_notebook(shelf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my $tyle").write_text("figure.figsize: 2, 1\nsavefig.dpi: 100")
    shelf("tool", DRAW.format("'classic'"))
    assert main(["run", "tool", "--style", "my $tyle", "--svg", "--out", "out"]) == 0
    assert width("out/f.png") == 200 and (tmp_path / "out" / "f.svg").exists()


def test_the_paper_takes_no_style_from_a_notebook_or_its_caller(
    shelf, tmp_path, monkeypatch, capfd
):
    for name in USUAL.for_kernel():
        monkeypatch.setenv(name, '["classic", true, false]')
    shelf("sae_01_a", DRAW.format("'classic', svg=True"))
    run = Run(find_notebook("sae_01_a"), {}, tmp_path / "out", "sae_01_a")
    run.update(lambda results, _: deliver([Delivery(run.folder, "", files_in(results))]))
    assert width(run.folder / "f.png") == 936 and not (run.folder / "f.svg").exists()
    assert "lab.use_style is passed over" in capfd.readouterr().err
    assert run.is_current()
    assert not Run(run.notebook, {}, run.out, run.name, Look(svg=True)).is_current()


def test_an_edit_to_the_style_that_a_notebook_chose_takes_effect(shelf, tmp_path):
    (mine := tmp_path / "mine.mplstyle").write_text("figure.figsize: 2, 1")
    shelf("tool", DRAW.format(repr(str(mine))))
    run = Run(find_notebook("tool"), {}, tmp_path / "out", "a", USUAL)
    run.update(lambda results, _: deliver([Delivery(run.folder, "", files_in(results))]))
    assert width(run.folder / "f.png") == 260 and run.is_current()
    mine.write_text("figure.figsize: 3, 1")
    assert not run.is_current()
