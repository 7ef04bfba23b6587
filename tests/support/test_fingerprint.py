import shutil

import pytest

from seesae.support import fingerprint
from seesae.support import paths
from seesae.press.notebooks import all_notebooks


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Appends to a file in a copy of the library, and says which fingerprints moved."""
    library = shutil.copytree(
        paths.PACKAGE, tmp_path / "seesae", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(fingerprint, "PACKAGE", library)

    def hashes():
        fingerprint._read.cache_clear()
        found = {
            name[:4]: all_notebooks()[name].inputs()
            for name in ("sae_02_baseline", "bias_06_steering")
        }
        return found | {"networks": fingerprint.code_fingerprint(["seesae.bias.training"])}

    def apply(file, text):
        before = hashes()
        (library / file).write_text(
            (library / file).read_text(encoding="utf-8") + text, encoding="utf-8"
        )
        return {name for name, value in hashes().items() if value != before[name]}

    yield apply
    fingerprint._read.cache_clear()


def test_an_edit_reruns_just_what_depends_on_it(edit):
    assert edit("sae/fused.py", "\nX = 1\n") == {"sae_"}
    assert edit("bias/plots.py", "\nX = 1\n") == {"bias"}
    assert edit("bias/training.py", "\nX = 1\n") == {"bias", "networks"}
    assert edit("lab/readable.py", "\nX = 1\n") == {"sae_", "bias"}
    assert edit("bias/training.py", "\n# A comment.\n") == set()
