"""Executing one notebook through papermill."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from seesae.lab import paths
from seesae.lab.notebooks import Notebook
from seesae.lab.readable import write_readable


class NotebookError(Exception):
    """A notebook failed. The message is one line."""


@contextmanager
def execute(notebook: Notebook, overrides: Mapping[str, Any]) -> Iterator[Path]:
    """Run a notebook, and yield a temporary folder with all that it wrote, and its readable copy.

    The executed notebook is kept in build/executed, or in build/failed if it fails.
    """
    build = paths.build_dir()
    (build / "running").mkdir(parents=True, exist_ok=True)
    if not paths.CHECKOUT:  # or numba would write into the installed package
        os.environ.setdefault("NUMBA_CACHE_DIR", str(build / "numba"))
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix=f"{notebook.name}-", dir=build / "running") as scratch:
        results, copy = Path(scratch, "results"), Path(scratch, notebook.path.name)
        results.mkdir()
        try:
            with tempfile.TemporaryDirectory() as sockets:  # socket paths must be short
                executed = papermill.execute_notebook(
                    notebook.path,
                    copy,
                    {**overrides, "output_dir": str(results)},
                    kernel_name="python3",
                    kernel_manager_class=_kernel_manager(sockets),
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    stderr_file=sys.stderr,
                )
        except (papermill.PapermillExecutionError, RuntimeError) as error:
            kept = f" (the failed notebook: {_keep(copy, 'failed')})" if copy.exists() else ""
            raise NotebookError(f"{notebook.name}: {_cause(error)}{kept}") from None
        write_readable(executed, overrides, results)
        _keep(copy, "executed")
        yield results


def _kernel_manager(sockets: str) -> type[AsyncKernelManager]:
    class ThisInterpreter(AsyncKernelManager):
        """Ignores installed kernels, and uses socket files: parallel runs race for ports."""

        def __init__(self, **options: Any) -> None:
            if os.name == "posix":
                options |= {"transport": "ipc", "ip": str(Path(sockets, "kernel"))}
            super().__init__(**options)

        @property
        def kernel_spec(self) -> KernelSpec:
            launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            launch += ["--log-level=CRITICAL"]  # or it reports the interrupt that shuts it down
            return KernelSpec(argv=launch, language="python", display_name="Python 3")

    return ThisInterpreter


def _keep(notebook: Path, folder: str) -> Path:
    target = paths.build_dir() / folder / notebook.name
    target.parent.mkdir(exist_ok=True)
    return notebook.replace(target)


def _cause(error: Exception) -> str:
    if not isinstance(error, papermill.PapermillExecutionError):
        return " ".join(str(error).split())
    message = " ".join(error.evalue.split())
    return message if error.ename == "ValueError" else f"{error.ename}: {message}"
