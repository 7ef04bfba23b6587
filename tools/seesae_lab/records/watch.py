"""Work that is to be recorded or cached, watched for anything that its key does not account for."""

import os
import pickle
import random
import site
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from seesae_lab.paths import FRESH
from seesae_lab.records import provenance
from seesae_lab.records.fingerprint import Fingerprint, Named, fingerprint
from seesae_lab.records.foreign import torch_settings
from seesae_lab.records.grid import rows_of
from seesae_lab.records.inputs import Inputs, state_of
from seesae_lab.records.packages import is_followed, is_users, users_patches
from seesae_lab.records.storage import Run
from seesae_lab.records.workers import OnlyHere, matching

T = TypeVar("T")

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
    *("seesae._devices", "seesae.language.hub", "seesae.language._mapped", "seesae_fast."),
    *("seesae_lab.records.fingerprint", "seesae_lab.paths"),
)
# Work may draw from a global generator only if its own code seeds it, by one of these names.
_SEEDS_ALL = ("set_seed", "seed_everything")
SEEDERS = {
    "random": {"random.seed", *_SEEDS_ALL},
    "NumPy": {"np.random.seed", "numpy.random.seed", *_SEEDS_ALL},
    "torch": {"torch.manual_seed", "torch.random.manual_seed", *_SEEDS_ALL},
    "CUDA": {"torch.manual_seed", "torch.cuda.manual_seed", *_SEEDS_ALL},
}
_WRITING = os.O_WRONLY | os.O_RDWR

_watches: list["Watch"] = []


def key_of(work: object, inputs: Inputs) -> Fingerprint:
    """All that the result of `work` may depend on: for recorded runs and the cache alike."""
    patches = Named("a patched package", users_patches())
    return fingerprint(work, inputs.contents, patches, Named("torch's settings", torch_settings()))


def present_inputs() -> Inputs:
    """Those of the run in progress. Between runs, work may read no file."""
    return _watches[-1].inputs if _watches else Inputs([])


def what_is_unseen(key: Fingerprint) -> str:
    """Why runs with this fingerprint cannot be recorded, as far as their code tells."""
    if key.unreadable:
        return f"holds {key.unreadable[0]}, which cannot be compared"
    names = sorted(key.names & UNSEEN)
    return f"uses `{names[0]}`, whose effect cannot be followed" if names else ""


def commit_of(model: str) -> str:
    from seesae.language.models import fetch_models  # slow to import

    return fetch_models([model]).commit[0]


def watched(work: Callable[[], T], inputs: Inputs, names: set[str]) -> tuple[T, "Watch"]:
    """Its result, and what it did. `names` are those that its code mentions."""
    _listen()
    watch = Watch(inputs, set(threading.enumerate()) - {threading.current_thread()})
    before = _generators()
    names_random = any(name.startswith("random.") for name in names)
    if "Dask-" in threading.current_thread().name and not names_random:
        del before["random"]  # a Dask worker draws from it all the time, in threads of its own
    _watches.append(watch)
    try:
        result = work()
    finally:
        _watches.remove(watch)
    for name, state in _generators().items():
        if before.get(name, state) != state and not names & SEEDERS[name]:
            watch.faults.append(f"draws from the global generator of {name}, and does not seed it")
            watch.drew = True
    return result, watch


def watched_run(
    function: Callable[..., Any], inputs: Inputs, fresh: str, caller: int, condition: dict[str, Any]
) -> tuple[Run, str]:
    """The run, and why it cannot be recorded, if it cannot. `caller` is the user's process."""
    os.environ[FRESH] = fresh  # a worker on a cluster has not inherited it
    before = fingerprint(function, condition, library=False)
    with warnings.catch_warnings(record=True) as caught:
        rows, watch = watched(partial(rows_of, function, condition), inputs, before.names)
    if (after := fingerprint(function, condition, library=False)).digest != before.digest:
        watch.faults.append(f"changes {next(iter(after.differing(before.parts)), 'its condition')}")
        matching.clear()  # a worker's modules may no longer be the user's
    if watch.drew and os.getpid() != caller:
        raise OnlyHere
    about = {
        "environment": provenance.environment(bool(watch.models)),
        "models": watch.commits(),
        "warnings": list(dict.fromkeys(f"{w.category.__name__}: {w.message}" for w in caught)),
    }
    return Run(rows, about), next(iter(watch.faults), "")


def _generators() -> dict[str, Any]:
    states = {
        "random": random.getstate(),
        "NumPy": pickle.dumps(np.random.get_state(legacy=False)),  # noqa: NPY002
    }
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
        if torch.cuda.is_initialized():
            states["CUDA"] = torch.cuda.get_rng_state().numpy().tobytes()
    return states


@dataclass(eq=False)
class Watch:
    inputs: Inputs
    other_threads: set[threading.Thread]
    models: dict[str, str] = field(default_factory=dict)
    """The folder of each."""
    faults: list[str] = field(default_factory=list)
    drew: bool = False

    def commits(self) -> dict[str, str]:
        return {name: commit_of(name) for name in self.models}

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
            path, (folder, name) = os.path.realpath(given), os.path.split(given)
            # In the hub's cache the file is a link, and any folder above it may be one too.
            places = given, path, os.path.join(os.path.realpath(folder), name)
            folders = (*_system_folders(), *self.models.values())
            if event == "open" and details[2] & _WRITING and path != os.devnull:
                self.faults.append("writes a file")
            elif path in self.inputs.states:
                if state_of(path) != self.inputs.states[path]:
                    self.faults.append(f"read {name} after it had changed")
            elif not any(Path(p).is_relative_to(f) for p in places for f in folders):
                self.faults.append(f"reads {name}, which no parameter names")


def _is_housekeeping() -> bool:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        module = frame.f_globals.get("__name__") or ""
        if module.startswith(HOUSEKEEPERS):
            return True
        if frame.f_code is watched.__code__:
            return False
        is_science = module.startswith(("seesae.", "seesae_apps.")) and is_followed(module)
        if is_users(module) or is_science:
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
