"""Running a copy of a notebook with the edits that a reader is told to make."""

import nbformat

from seesae_lab.commands.cli import main
from seesae_lab.commands.notebooks import find_notebook
from seesae_lab.paths import CHECKOUT


def run_edited(name, folder, *replacements, **parameters):
    """At quick size, with each (old, new) replaced in its code. Returns the output folder."""
    notebook = nbformat.read(find_notebook(name).path, as_version=4)
    for old, new in replacements:
        (cell,) = [c for c in notebook.cells if c.cell_type == "code" and old in c.source]
        cell.source = cell.source.replace(old, new)
    blank = f"import sys; sys.path.append({str(CHECKOUT)!r}); from tests import in_kernel"
    notebook.cells.insert(3, nbformat.v4.new_code_cell(f"{blank}; in_kernel.save_blank_figures()"))
    folder.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, copy := folder / f"{name}.ipynb")
    given = {"quick": True} | parameters
    options = [word for key, value in given.items() for word in ("-p", key, str(value))]
    assert main(["run", str(copy), *options, "--out", str(folder / "out")]) == 0
    return folder / "out"


def try_next(name):
    """What the notebook tells its reader to try."""
    return find_notebook(name).cells[-1].source.partition("## Try next")[2]
