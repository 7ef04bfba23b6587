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

from seesae._messages import UNATTENDED
from seesae_lab import _plan, paths
from seesae_lab._delivery import Delivery, deliver, read_record
from seesae_lab._plan import Plan
from seesae_lab._style_choice import USUAL, Look
from seesae_lab.commands import _files_read
from seesae_lab.commands.notebooks import Notebook
from seesae_lab.commands.readable import write_readable

# `python -m ipykernel_launcher`, less the searches for garbage among the million objects that the
# imports make, which are a third of the time that a kernel takes to start and to end.
_LAUNCH = """import atexit, gc, runpy
gc.set_threshold(100_000)
atexit.register(gc.freeze)
runpy.run_module("ipykernel_launcher", run_name="__main__", alter_sys=True)"""
_UNAVAILABLE = ("ModelUnavailable", "NotRecorded")


class NotebookError(Exception):
    """A notebook failed. The message is one line."""


class _Unavailable(NotebookError):
    """A notebook cannot run here, for want of its extra, model or record. Others still can."""


class _Failed(NotebookError):
    """One run of a sweep failed. The others go on."""


@contextmanager
def execute(notebook: Notebook, overrides: Mapping[str, Any]) -> Iterator[Path]:
    """Run a notebook, and yield a temporary folder with all that it wrote, and its readable copy.

    The executed notebook is kept in build/executed, or in build/failed if it fails.
    """
    with _execute(notebook, overrides) as (results, _):
        yield results


@contextmanager
def _execute(
    notebook: Notebook,
    overrides: Mapping[str, Any],
    look: Look = USUAL,
    plan: Plan = _plan.USUAL,
    kept_as: str = "",
) -> Iterator[tuple[Path, list[Path]]]:
    """The folder of results, and the files that the run is known to have read.

    `kept_as` names the executed copy, where the notebook has several runs.
    """
    _require_extra(notebook)
    build = paths.build_dir()
    (build / "running").mkdir(parents=True, exist_ok=True)
    overrides = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in overrides.items()}
    inputs = [*notebook._files(overrides), *look.files()]
    logging.getLogger("papermill").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix=f"{notebook.name}-", dir=build / "running") as scratch:
        results, copy = Path(scratch, "results"), Path(scratch, f"{kept_as or notebook.name}.ipynb")
        results.mkdir()
        report = Path(scratch, "read.json")
        env = {UNATTENDED: "1", _files_read.REPORT: str(report)} | look.for_kernel()
        env |= plan.for_kernel()
        env[_files_read.NAMES] = " ".join(notebook._defaults())
        try:
            with tempfile.TemporaryDirectory() as sockets:  # socket paths must be short
                executed = papermill.execute_notebook(
                    _as_written(notebook.path),
                    _as_written(copy),
                    {**overrides, "output_dir": str(results)},
                    kernel_name="python3",
                    language="python",
                    kernel_manager_class=_kernel_manager(sockets, env),
                    progress_bar=False,
                    request_save_on_cell_execute=False,
                    stderr_file=sys.stderr,
                )
            _refuse_early_exit(executed)
        except (papermill.PapermillExecutionError, RuntimeError) as error:
            if getattr(error, "ename", None) in _UNAVAILABLE:
                raise _Unavailable(f"{notebook.name}: {_cause(error)}") from None
            kept = (
                f" (the failed notebook: {_keep(copy, 'failed', inputs)})" if copy.exists() else ""
            )
            raise NotebookError(f"{notebook.name}: {_cause(error)}{kept}") from None
        write_readable(executed, overrides, results)
        _keep(copy, "executed", inputs)
        yield results, [*inputs, *_files_read.read_report(report)]


def _refuse_early_exit(executed: Any) -> None:
    """Papermill takes it for a success, though the cells after it have not run."""
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    if any(output.get("ename") == "SystemExit" for output in outputs):
        raise RuntimeError("it called sys.exit() before its end")


def _require_extra(notebook: Notebook) -> None:
    if notebook._lacks_extra:
        install = f"pip install '.[{notebook.extra}]'"
        raise _Unavailable(f"{notebook.name}: it needs the {notebook.extra} extra: {install}")


def _kernel_manager(sockets: str, env: dict[str, str]) -> type[AsyncKernelManager]:
    class ThisInterpreter(AsyncKernelManager):
        """Ignores installed kernels, and uses socket files: parallel runs race for ports."""

        def __init__(self, **options: Any) -> None:
            if os.name == "posix":
                options |= {"transport": "ipc", "ip": str(Path(sockets, "kernel"))}
            super().__init__(**options)

        @property
        def kernel_spec(self) -> KernelSpec:
            launch = [sys.executable, "-c", _LAUNCH, "-f", "{connection_file}"]
            launch += ["--log-level=CRITICAL"]  # or it reports the interrupt that shuts it down
            launch += [f"--ext={_files_read.__name__}"]
            literal = {name: text.replace("$", "$$") for name, text in env.items()}
            return KernelSpec(argv=launch, env=literal, language="python", display_name="Python 3")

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
    is_ours = error.ename in ("ValueError", *_UNAVAILABLE)
    return message if is_ours else f"{error.ename}: {message}"
