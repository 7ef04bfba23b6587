"""A user's text is drawn as typed, and matplotlib's own ticks as mathematics."""

import base64
import io

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import seaborn as sns
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.backends.backend_pdf import RendererPdf
from matplotlib.text import Text

from seesae_lab.experiment import Experiment

TYPED = "cost $ a_b $"
AXES = {
    "log": lambda ax: ax.set_yscale("log"),
    "minor ticks": lambda ax: ax.set(yscale="log", ylim=(2, 9)),
    "symlog": lambda ax: ax.set_yscale("symlog"),
    "logit": lambda ax: ax.set(ylim=(0.001, 0.999), yscale="logit"),
    "seaborn": lambda ax: sns.histplot([1, 30, 1000], log_scale=True, ax=ax),
    "offset": lambda ax: ax.ticklabel_format(useMathText=True, scilimits=(0, 0)),
}


@pytest.fixture
def lab(tmp_path):
    with plt.rc_context():
        yield Experiment("demo", {"n_seeds": 2, "quick": False, "output_dir": str(tmp_path)})


@pytest.fixture
def drawn(monkeypatch):
    """For the PNG and for the PDF: each text that was drawn, and whether as mathematics."""
    seen = {RendererAgg: [], RendererPdf: []}
    for renderer, texts in seen.items():

        def spy(self, gc, x, y, s, *rest, draw=renderer.draw_text, texts=texts, **options):
            texts.append((s, options["ismath"]))
            return draw(self, gc, x, y, s, *rest, **options)

        monkeypatch.setattr(renderer, "draw_text", spy)
    return list(seen.values())


@pytest.mark.parametrize("kind", AXES)
def test_formatted_ticks_are_mathematics(kind, lab, drawn):
    figure, ax = plt.subplots()
    ax.plot([1, 1000], [1, 1000])
    AXES[kind](ax)
    lab.figure("f", figure, pd.DataFrame(), "")
    for texts in drawn:
        assert {is_math for text, is_math in texts if "$" in text} == {True}


def test_a_figure_that_is_only_shown_is_as_plain_matplotlib_draws_it(lab, monkeypatch):
    def picture():
        figure, ax = plt.subplots()
        ax.loglog([1, 1000])
        return figure

    with plt.rc_context({"text.parse_math": True}):
        picture().savefig(expected := io.BytesIO(), metadata={"Software": None})
    picture().savefig(inline := io.BytesIO(), metadata={"Software": None})
    shown = []
    monkeypatch.setattr("seesae_lab.experiment.display", lambda data, **_: shown.append(data))
    lab.figure("f", picture(), pd.DataFrame(), "")
    assert inline.getvalue() == base64.b64decode(shown[0]["image/png"]) == expected.getvalue()


def test_typed_text_stays_as_typed_beside_a_log_axis(lab, drawn):
    figure, ax = plt.subplots()
    ax.bar([f"{TYPED} tick", r"$\wrong{$"], [1, 1000], label=f"{TYPED} legend", log=True)
    ax.set(title=f"{TYPED} title", xlabel=f"{TYPED} label")
    ax.set_ylabel(r"$\sigma$", parse_math=True)
    ax.legend()
    lab.figure("f", figure, pd.DataFrame(), "")
    typed = {(f"{TYPED} {place}", False) for place in ("tick", "legend", "title", "label")}
    for texts in drawn:
        assert set(texts) >= typed | {(r"$\wrong{$", False), (r"$\sigma$", True)}


def test_matplotlib_is_not_patched(lab):
    assert Text.get_parse_math.__module__ == "matplotlib.text"
