"""From a model's name to a folder with its files: the user's own, or one in the hub's cache."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from seesae._messages import say_once

PINNED = {  # the commits that made the paper
    "EleutherAI/pythia-70m": "a39f36b100fe8a5377810d56c3f4789b9c53ac42",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "microsoft/resnet-50": "34c2154c194f829b11125337b98c8f5f9965ff19",
}
SETTINGS = ("*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.jinja")
WEIGHTS = ("model.safetensors", "model-*.safetensors", "model.safetensors-*.safetensors")
ADAPTER, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
READERS = ("tokenizer.json", "vocab.*", "*.model", "*processor_config.json")  # of text or images
REFUSED = (401, 403, 404)


class ModelUnavailable(ValueError):
    """The hub or transformers is lacking. `seesae figures` knows it by name, and goes on."""


class _NotServed(ValueError):
    """The hub answered that it has no such model or commit."""


def is_pinned(name: str, commit: str) -> bool:
    """Whether this is the commit that would be loaded. It downloads nothing."""
    return PINNED.get(name) == commit and own_folder(name) is None


def model_folder(name: str) -> Path:
    """The hub is asked only for what is not in its cache."""
    folder = _find(name)
    sys.audit("seesae.model", name, folder)  # so that a recorded run is tied to this commit
    return folder


def _find(name: str) -> Path:
    if (folder := own_folder(name)) is not None:
        return folder
    if name not in PINNED:
        return _cached(name, "main") or _download(name, "main")
    try:
        return _cached(name, PINNED[name]) or _download(name, PINNED[name])
    except ModelUnavailable:
        if (folder := _cached(name, "main")) is None:
            raise
    except _NotServed:
        try:
            folder = _cached(name, "main") or _download(name, "main")
        except _NotServed as error:  # the name is right, so this hub is the trouble
            raise ModelUnavailable(str(error)) from None
    if folder.name != PINNED[name]:
        say_once(
            f"The hub does not serve {name} at the paper's commit, {PINNED[name][:7]}. Using main, "
            f"at {folder.name[:7]}: results may differ."
        )
    return folder


def own_folder(name: str) -> Path | None:
    folder = Path(name).expanduser()
    return folder if name and folder.is_dir() else None


def _cached(name: str, revision: str) -> Path | None:
    """Another program may have fetched just the configuration, or no tokenizer."""
    import huggingface_hub as hub

    try:
        hub.utils.validate_repo_id(name)
    except ValueError:
        raise ValueError(
            f"{name!r} is neither a folder nor a model's name on the hub (there is no folder "
            f"{Path(name).expanduser().absolute()})"
        ) from None
    config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        adapter = hub.try_to_load_from_cache(name, ADAPTER_WEIGHTS, revision=revision)
        is_whole = isinstance(adapter, str) and Path(adapter).with_name(ADAPTER).is_file()
        return Path(str(adapter)).parent if is_whole else None
    folder, weights = Path(config).parent, {"model.safetensors"}
    index = folder / "model.safetensors.index.json"
    if index.is_file() and not (folder / "model.safetensors").is_file():
        weights = set(json.loads(index.read_bytes())["weight_map"].values())
    has_reader = any(file.is_file() for pattern in READERS for file in folder.glob(pattern))
    return folder if has_reader and all((folder / file).is_file() for file in weights) else None


def _download(name: str, revision: str) -> Path:
    """The weights come last, so that a download which has them is whole."""
    top = sorted(file for file in list_files(name, revision) if "/" not in file)
    kinds = SETTINGS, [ADAPTER_WEIGHTS], WEIGHTS
    files = [f for kind in kinds for f in top if any(fnmatch(f, pattern) for pattern in kind)]
    if not {"config.json", ADAPTER} & set(files) or not files[-1].endswith(".safetensors"):
        raise ValueError(f"{name!r} has no config.json, or no weights in safetensors")
    folders = {path.parent for path in download(name, files, revision)}
    if len(folders) > 1:
        raise ValueError(f"{name!r} changed on the hub during its download: try again")
    return folders.pop()


def list_files(name: str, revision: str = "main") -> list[str]:
    """It asks only once. A download retries, with pauses."""
    import huggingface_hub as hub

    with _explained(name):
        info = hub.model_info(name, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    return [file.rfilename for file in info.siblings or []]


def download(name: str, files: list[str], revision: str = "main") -> list[Path]:
    import huggingface_hub as hub

    say_once(f"Downloading {name}")
    with _explained(name):
        return [Path(hub.hf_hub_download(name, file, revision=revision)) for file in files]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its classes depend on the HTTP library of this version
        status = getattr(getattr(error, "response", None), "status_code", None)
        if getattr(error, "errno", None) or "(os error" in str(error):  # such as a full disk
            raise OSError(f"{name} cannot be downloaded: {error}") from None
        if status in REFUSED:
            raise _NotServed(
                f"{name!r} is not a folder, and the hub does not serve it (HTTP {status}): check "
                f"the name, and log in if it is private or gated. A folder would be in {Path.cwd()}"
            ) from None
        cause = f"HTTP {status}" if status else type(error).__name__
        raise ModelUnavailable(
            f"{name} is not cached, and the hub cannot be reached ({cause})"
        ) from None
