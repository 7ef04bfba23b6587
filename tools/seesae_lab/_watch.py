"""One run of a sweep, watched for anything that a record of its rows would not account for."""

import os
import site
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from seesae_lab import provenance
from seesae_lab._packages import is_followed, is_users
from seesae_lab._records import Run
from seesae_lab.fingerprint import _Fingerprint, _fingerprint
from seesae_lab.paths import _FRESH
from seesae_lab.sweep import _as_message, _call, _matching

# Python does not report what these read or write, so the user's code may not so much as name them.
UNSEEN = {
    *("environ", "getenv", "stdin", "importlib", "ctypes", "joblib", "multiprocessing"),
    *("globals()", "eval()", "exec()", "input()", "__import__()", "lru_cache", "cached"),
    *("exists", "is_file", "is_dir", "isfile", "isdir", "getmtime", "getsize", "st_mtime"),
    *("concurrent", "safetensors", "tokenizers", "from_file", "save", "jit", "mmread"),
    *("global", "@name", "njit"),  # numba freezes the values that a function reads
}
HEARD = ("open", "os.listdir", "os.scandir", "pickle.find_class", "seesae.model")
ACTING = {
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rename", "os.rmdir"), "changes a file"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "starts a program"),
    **dict.fromkeys(("socket.connect", "sqlite3.connect"), "opens a connection"),
}
# Whatever these do with files is housekeeping, unless it is done by code that they call back.
HOUSEKEEPERS = (
    *("importlib._bootstrap", "importlib.metadata", "_frozen_importlib"),
    *("linecache", "numba.", "threadpoolctl"),
    *("joblib.externals.loky.backend.context", "matplotlib.font_manager", "platform"),
    *("seesae._devices", "seesae._edited_files", "seesae.language._download", "seesae_fast."),
    *("seesae_lab.fingerprint", "seesae_lab.paths"),
)
_WRITING = os.O_WRONLY | os.O_RDWR

_watches: list["_Watch"] = []


def what_is_unseen(key: _Fingerprint) -> str:
    """Why runs with this fingerprint cannot be recorded, as far as their code tells."""
    if key.unreadable:
        return f"holds {key.unreadable[0]}, which cannot be compared"
    names = sorted(key.names & UNSEEN)
    return f"uses `{names[0]}`, whose effect cannot be followed" if names else ""


def state_of(path: str) -> tuple[int, int] | None:
    """Enough to tell that a file has been saved again. A folder has none."""
    return (os.path.getsize(path), os.stat(path).st_mtime_ns) if os.path.isfile(path) else None


def commit_of(model: str) -> str:
    from seesae.language.models import fetch_models  # slow to import

    return fetch_models([model]).commit[0]


def watched_run(
    function: Callable[..., Any], inputs: dict[str, Any], fresh: str, condition: dict[str, Any]
) -> tuple[Run, str]:
    """The run, and why it cannot be recorded, if it cannot. `inputs` are the files it may read."""
    os.environ[_FRESH] = fresh  # a worker on a cluster has not inherited it
    _listen()
    before = _fingerprint(function, condition, library=False)
    _watches.append(
        watch := _Watch(inputs, set(threading.enumerate()) - {threading.current_thread()})
    )
    try:
        with warnings.catch_warnings(record=True) as caught:
            rows = _call(function, condition)
    finally:
        _watches.remove(watch)
    if (after := _fingerprint(function, condition, library=False)).digest != before.digest:
        watch.faults.append(f"changes {next(iter(after.differing(before.parts)), 'its condition')}")
        _matching.clear()  # a worker's modules may no longer be the user's
    packages = provenance.NUMERICAL + (("transformers",) if watch.models else ())
    about = {
        "environment": provenance._environment(packages),
        "models": {name: commit_of(name) for name in watch.models},
        "warnings": list(dict.fromkeys(map(_as_message, caught))),
    }
    return Run(rows, about), next(iter(watch.faults), "")


@dataclass(eq=False)
class _Watch:
    inputs: dict[str, Any]
    other_threads: set[threading.Thread]
    models: dict[str, str] = field(default_factory=dict)
    """The folder of each."""
    faults: list[str] = field(default_factory=list)

    def hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event == "seesae.model":
            self.models[details[0]] = os.path.realpath(details[1])
        elif event == "pickle.find_class":
            if is_users(details[0]):
                self.faults.append(f"unpickles {details[1]}, whose code it does not name")
        elif self.faults or threading.current_thread() in self.other_threads or _is_housekeeping():
            return
        elif event in ACTING:
            self.faults.append(ACTING[event])
        elif not isinstance(details[0], int):  # a file that is open already
            given = os.path.abspath(os.fsdecode(details[0] or "."))
            path, name = os.path.realpath(given), os.path.basename(given)
            folders = (*_system_folders(), *self.models.values())
            if event == "open" and details[2] & _WRITING and path != os.devnull:
                self.faults.append("writes a file")
            elif path in self.inputs:
                if state_of(path) != self.inputs[path]:
                    self.faults.append(f"read {name} after it had changed")
            elif not any(Path(p).is_relative_to(f) for p in (given, path) for f in folders):
                self.faults.append(f"reads {name}, which no parameter names")


def _is_housekeeping() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(HOUSEKEEPERS):
            return True
        if is_users(module) or (
            module.startswith(("seesae.", "seesae_apps.")) and is_followed(module)
        ):
            return False
    return False


@cache
def _system_folders() -> tuple[str, ...]:
    python = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    return *python, "/proc", "/sys", os.devnull


@cache
def _listen() -> None:
    """Python keeps such a hook for good, so it does nothing between runs."""

    def hook(event: str, details: tuple[Any, ...]) -> None:
        if _watches and (event in ACTING or event in HEARD):
            for watch in _watches:
                watch.hear(event, details)

    sys.addaudithook(hook)
