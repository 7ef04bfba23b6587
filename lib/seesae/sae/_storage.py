"""A saved SAE: one safetensors file. docs/library.md describes the format."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save

from seesae.files import _open_tensors, atomically
from seesae.sae.settings import Settings

VERSION = 1


def write_sae(sae: Any, path: str | Path) -> None:
    path = Path(path).expanduser()
    if path.is_dir():
        raise ValueError(f"{path} is a folder: name a file, such as {path / 'sae.safetensors'}")
    if type(sae.settings) is not Settings:
        raise ValueError(f"only Settings can be saved, and not {type(sae.settings).__name__}")
    tensors = {name: t.detach().cpu().contiguous().clone() for name, t in sae.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("the SAE's weights hold NaN or infinity, so nothing was saved")
    header = {"model": "SAE", "version": VERSION, "class": type(sae).__name__}
    header["settings"] = {f.name: getattr(sae.settings, f.name) for f in fields(Settings)}
    metadata = {"seesae": json.dumps(header, default=lambda number: number.item())}
    with atomically(path) as partial:
        partial.write_bytes(save(tensors, metadata))


def read_sae(cls: Any, path: str | Path) -> Any:
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {str(path)!r} (at {path.absolute()})")
    fault = "cut off, damaged or not a saved SAE"
    try:
        with _open_tensors(path, "pt") as file:
            if "seesae" not in (file.metadata() or {}):
                fault = "whole, but not a saved SAE"
                raise ValueError("`SAE.save` did not write it")
            header, names = json.loads(file.metadata()["seesae"]), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
        if header["model"] != "SAE":
            raise ValueError(f"it holds a {header['model']}")
        is_newer, design = header["version"] > VERSION, header["class"]
        settings = None if is_newer else _checked(Settings(**header["settings"]), tensors)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is {fault} ({error})") from None
    if is_newer:
        raise ValueError(
            f"{path} has format version {header['version']}, and this seesae reads up to "
            f"{VERSION}: upgrade seesae"
        )
    if design != "SAE" and design not in [base.__name__ for base in cls.__mro__]:
        raise ValueError(f"{path} holds a {design}, whose code it lacks: call {design}.load")
    sae = cls(len(tensors["b_dec"]), settings).to(tensors["b_dec"].dtype)
    try:
        sae.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit {cls.__name__}: {error}") from None
    return sae


def _checked(settings: Settings, tensors: dict[str, torch.Tensor]) -> Settings:
    n_features, n_inputs = settings.n_features, tensors["b_dec"].numel()
    shapes = {"W_enc": (n_features, n_inputs), "W_dec": (n_features, n_inputs)}
    for name, shape in (shapes | {"b_enc": (n_features,), "b_dec": (n_inputs,)}).items():
        tensor = tensors[name]
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {tuple(tensor.shape)}, and not {shape}")
        if not tensor.is_floating_point() or not tensor.isfinite().all():
            raise ValueError(f"{name} does not hold finite real numbers")
    if settings.tied and not torch.equal(tensors["W_enc"], tensors["W_dec"]):
        raise ValueError("its tied weights differ")
    return settings
