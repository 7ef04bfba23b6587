import pytest

from seesae.bias import training
from seesae.press.notebooks import all_notebooks
from seesae.support import fingerprint
from seesae.support._live import live_hash


@pytest.fixture
def edit(library, monkeypatch):
    """Appends to a file in a copy of the library, and says whose fingerprints moved."""
    monkeypatch.setattr(fingerprint, "PACKAGE", library.folder)
    names = ("sae_02_baseline", "bias_06_steering")

    def apply(file, text):
        before = {name: all_notebooks()[name].inputs() for name in names}
        with (library.folder / file).open("a", encoding="utf-8") as source:
            source.write(text)
        return {name[:4] for name in names if all_notebooks()[name].inputs() != before[name]}

    return apply


def test_an_edit_reruns_just_what_depends_on_it(edit):
    assert edit("sae/_compiled/top1.py", "\nX = 1\n") == {"sae_"}
    assert edit("bias/plots.py", "\nX = 1\n") == {"bias"}
    assert edit("bias/__init__.py", "\nX = 1\n") == {"bias"}
    assert edit("press/readable.py", "\nX = 1\n") == {"sae_", "bias"}
    assert edit("bias/training.py", "\n# A comment.\n") == set()


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("from . import extra", "bias/extra.py"),
        ("from .extra import X", "bias/extra.py"),
        ("from ..extra import X", "extra.py"),
        ("import seesae.clustering.locality", "points/locality.py"),  # by its released path
    ],
)
def test_every_form_of_import_is_followed(edit, line, file):
    edit(file, "\nX = 1\n")
    edit("bias/mlp.py", f"\n{line}\n")
    assert "bias" in edit(file, "\nX = 2\n")


def test_a_private_constant_is_part_of_the_live_code(monkeypatch):
    hashes = set()
    for value in (1.0, 0.01):
        monkeypatch.setattr(training, "_scale", value, raising=False)
        hashes.add(live_hash(training))
    assert len(hashes) == 2
