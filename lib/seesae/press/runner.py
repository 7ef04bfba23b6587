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

from seesae.press.notebooks import Notebook
from seesae.press.readable import write_readable
from seesae.support import paths
from seesae.support._messages import UNATTENDED
from seesae.support._record import Delivery, deliver, read_record


class NotebookError(Exception):
    """A notebook failed. The message is one line."""


@contextmanager
def execute(notebook: Notebook, overrides: Mapping[str, Any]) -> Iterator[Path]:
    """Run a notebook, and yield a temporary folder with all that it wrote, and its readable copy.

    The executed notebook is kept in build/executed, or in build/failed if it fails.
    """
    build = paths.build_dir()
    (build / "running").mkdir(parents=True, exist_ok=True)
    overrides = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in overrides.items()}
    inputs = notebook._files(overrides)
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix=f"{notebook.name}-", dir=build / "running") as scratch:
        results, copy = Path(scratch, "results"), Path(scratch, notebook.path.name)
        results.mkdir()
        try:
            with tempfile.TemporaryDirectory() as sockets:  # socket paths must be short
                executed = papermill.execute_notebook(
                    _as_written(notebook.path),
                    _as_written(copy),
                    {**overrides, "output_dir": str(results)},
                    kernel_name="python3",
                    language="python",
                    kernel_manager_class=_kernel_manager(sockets),
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    stderr_file=sys.stderr,
                )
        except (papermill.PapermillExecutionError, RuntimeError) as error:
            kept = (
                f" (the failed notebook: {_keep(copy, 'failed', inputs)})" if copy.exists() else ""
            )
            raise NotebookError(f"{notebook.name}: {_cause(error)}{kept}") from None
        write_readable(executed, overrides, results)
        _keep(copy, "executed", inputs)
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
            env = {UNATTENDED: "1"}
            return KernelSpec(argv=launch, env=env, language="python", display_name="Python 3")

    return ThisInterpreter


def _as_written(path: Path) -> str:
    """Papermill would fill in {braces} from the parameters."""
    return str(path).replace("{", "{{").replace("}", "}}")


def _keep(notebook: Path, where: str, inputs: list[Path]) -> Path:
    """People open these copies, and edit them too."""
    folder = paths.build_dir() / where
    deliver([Delivery(folder, notebook.stem, {notebook.name: notebook})], inputs)
    record = read_record(folder)
    return folder / next(name for name in record if record[name]["author"] == notebook.stem)


def _cause(error: Exception) -> str:
    if not isinstance(error, papermill.PapermillExecutionError):
        return " ".join(str(error).split())
    message = " ".join(error.evalue.split())
    return message if error.ename == "ValueError" else f"{error.ename}: {message}"
