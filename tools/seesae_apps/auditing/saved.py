"""A saved SAE, ours or another library's, read without that library."""

import json
import re
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from seesae.checks import check_count
from seesae.files import open_tensors, write_bytes
from seesae.sae import _config
from seesae.sae.composites import load_any
from seesae_apps.auditing.download import hub_folder

_SAELENS, _SPARSIFY = "sae_weights.safetensors", "sae.safetensors"
_UNREAD = {  # by the pattern of a file's name
    r".*\.npz": "a NumPy archive, as Gemma Scope saves",
    r".*\.(pt|pth|bin|ckpt|pkl)": "a pickle, as dictionary_learning saves",
    r"(params|final)\.safetensors": "in the format of Gemma Scope 2 or Llama Scope",
}
_UNSCALED = "SAELens before 4.4.5 may not have folded the activations' scale into its b_dec"
_ARCHITECTURES = {  # of SAELens, each with its tensors that have a value for each latent
    "standard": ("b_enc",),
    "topk": ("b_enc",),
    "jumprelu": ("b_enc", "threshold"),
    "gated": ("b_gate", "b_mag", "r_mag"),
}
_SAELENS_KEYS = {  # those that are read here, then those that leave a flat row's result alone
    *("architecture", "d_in", "d_sae", "k", "apply_b_dec_to_input", "normalize_activations"),
    "rescale_acts_by_decoder_norm",
    *("dtype", "device", "metadata", "reshape_activations", "decoder_init_norm", "lp_norm"),
    *("l0_coefficient", "l0_warm_up_steps", "l1_coefficient", "l1_warm_up_steps"),
    *("aux_loss_coefficient", "use_sparse_activations", "pre_act_loss_coefficient"),
    *("jumprelu_bandwidth", "jumprelu_init_threshold", "jumprelu_sparsity_loss_mode"),
    *("jumprelu_tanh_scale", "jumprelu_ste_to_input", "target_l0"),
}
_SPARSIFY_KEYS = {
    *("d_in", "k", "num_latents", "expansion_factor", "normalize_decoder", "multi_topk"),
    *("activation", "transcode", "skip_connection", "signed", "hook_name"),
}


@dataclass(frozen=True, repr=False)
class _Imported:
    """Each supported design is a case of

    z = (x - b_in) W_enc
    f = top_k(relu(gain z + b_enc)) where z + b_gate > threshold, and 0 elsewhere
    x̂ = f W_dec + b_dec
    """

    W_enc: Tensor  # (inputs, latents)
    W_dec: Tensor  # (latents, inputs)
    b_enc: Tensor  # (latents,)
    b_dec: Tensor  # (inputs,)
    b_in: Tensor | float
    cfg: dict[str, Any]
    k: int | None = None
    gain: Tensor | float = 1.0
    b_gate: Tensor | None = None  # None is no gate
    threshold: Tensor | float = 0.0

    def encode(self, x: Any) -> Tensor:
        """(batch, inputs) -> (batch, latents). `x` is a tensor or an array."""
        x = x if isinstance(x, Tensor) else torch.tensor(x)
        if _config.expects_centred(self):
            x = x - x.mean(-1, keepdim=True)
        z = (x.to(self.b_dec) - self.b_in) @ self.W_enc
        f = torch.relu(self.gain * z + self.b_enc)
        if self.b_gate is not None:
            f = f * (z + self.b_gate > self.threshold)
        if self.k is None:
            return f
        values, winners = f.topk(self.k, dim=-1)
        return torch.zeros_like(f).scatter(-1, winners, values)

    def decode(self, f: Tensor) -> Tensor:
        """(batch, latents) -> (batch, inputs)"""
        return f @ self.W_dec + self.b_dec


def load_sae(path: str | Path, subfolder: str | None = None) -> Any:
    """Something with `encode` and `decode`, from `SAE.save`'s file or a SAELens or sparsify folder.

    `path` may be a name on the hub, "owner/name". `subfolder` is the SAE's folder there: what
    SAELens lists as its `path`, or sparsify's `hookpoint`. A folder's SAE runs on the CPU, in
    float32 at least. An option that is not supported is a ValueError that names it.
    """
    is_name = isinstance(path, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path)
    name, path, subfolder = str(path), Path(path).expanduser(), subfolder or ""
    if is_name and not path.parent.exists() and path.suffix != ".safetensors":
        return _load_folder(hub_folder(name, subfolder, partial(_files_to_read, path / subfolder)))
    if not (path := path / subfolder).exists():
        raise ValueError(
            f"there is no file or folder {str(path)!r} (at {path.absolute()}). For one on the hub, "
            "give 'owner/name', and `subfolder` apart"
        )
    if path.is_dir():
        return _load_folder(path)
    try:
        sae = load_any(path)
    except ValueError:
        if path.name in (_SAELENS, _SPARSIFY, "cfg.json") and path.with_name("cfg.json").is_file():
            return _load_folder(path.parent)
        _refuse_other_formats(path.parent, [path.name])
        raise
    with open_tensors(path, "pt") as file:
        if hook := json.loads(file.metadata()["seesae"]).get("hook_name"):
            sae.cfg = {"hook_name": hook}
    return sae


def save_with_layer(sae: Any, layer: int, path: Path) -> None:
    """As `sae.save`, with the layer in the file's metadata, by the name that sparsify would use."""
    with tempfile.TemporaryDirectory() as folder:
        sae.save(plain := Path(folder, path.name))
        with open_tensors(plain, "pt") as file:
            header = json.loads(file.metadata()["seesae"]) | {"hook_name": f"layers.{layer - 1}"}
        write_bytes(path, save(load(plain.read_bytes()), {"seesae": json.dumps(header)}))


def layer_for(sae: Any, layer: int | None) -> int | None:
    """The block, from 1, whose output the SAE's config names. Another `layer` is refused."""
    hook = _config.setting(sae, "hook_name") or _config.setting(sae, "hook_point")
    if not hook:
        return layer
    place = re.fullmatch(r"[a-z_.]*\.(\d+)(?:\.hook_resid_(pre|post))?", hook)
    if not place or not (own := int(place[1]) + (place[2] != "pre")):
        raise ValueError(f"the SAE is of {hook}, which is no block's output: use audit_your_sae")
    if layer not in (None, own):
        raise ValueError(f"the SAE is of {hook}, which is layer {own}, but `layer` is {layer}")
    return own


def _files_to_read(folder: Path, names: list[str]) -> list[str]:
    """The weights and the settings, among the `names` of a folder's files."""
    weights = [name for name in (_SAELENS, _SPARSIFY) if name in names]
    if weights and "cfg.json" in names:
        return [weights[0], "cfg.json"]
    if inner := sorted(str(Path(name).parent) for name in names if name.endswith("/cfg.json")):
        raise ValueError(f"{folder} holds SAEs: name one of its folders: {', '.join(inner[:20])}")
    _refuse_other_formats(folder, names)
    if "cfg.json" in names:
        raise ValueError(f"{folder} has neither {_SAELENS} (SAELens) nor {_SPARSIFY} (sparsify)")
    raise ValueError(
        f"{folder} has no cfg.json: name a folder that SAELens or sparsify saved, or a file from "
        "`SAE.save`"
    )


def _refuse_other_formats(folder: Path, names: list[str]) -> None:
    for pattern, kind in _UNREAD.items():
        if found := sorted(name for name in names if re.fullmatch(pattern, name)):
            raise ValueError(
                f"{folder / found[0]} is {kind}, which is not read. Load it with its own "
                "library or with SAELens and pass the object, or name the folder that SAELens's "
                "`save_model` then writes"
            ) from None


def _load_folder(folder: Path) -> _Imported:
    names = [path.relative_to(folder).as_posix() for p in ("*", "*/*") for path in folder.glob(p)]
    cfg = _settings(folder / "cfg.json") if "cfg.json" in names else {}
    weights, folder = folder / _files_to_read(folder, names)[0], folder.resolve()
    # SAELens 3 to 5 folds this scale into its last weights, but saves the run's settings with them.
    is_final = "metadata" not in cfg and folder.name.startswith("final_")
    if is_final and cfg.get("normalize_activations") == "expected_average_only_in":
        version = re.findall(r"\d+", str(cfg.get("sae_lens_training_version")))
        if tuple(map(int, version)) < (4, 4, 5):
            raise ValueError(f"the SAE in {folder} is refused: {_UNSCALED}")
        cfg["normalize_activations"] = "none"
    if weights.name == _SPARSIFY and re.search(r"\.\d+(\.|$)", folder.name):
        cfg["hook_name"] = folder.name
    for run in (folder / "config.json", folder.parent / "config.json"):  # as early sparsify had it
        if run.is_file() and re.search(rb'"transcode"\s*:\s*true', run.read_bytes()):
            raise ValueError(f"{run} has transcode=True, and a transcoder is not supported")
    try:
        _config.check_design(SimpleNamespace(cfg=cfg))
        return (_from_saelens if weights.name == _SAELENS else _from_sparsify)(cfg, weights)
    except ValueError as error:
        raise ValueError(f"the SAE in {folder} cannot be read: {error}") from None


def _settings(file: Path) -> dict[str, Any]:
    try:
        cfg = json.loads(file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{file} is cut off or damaged ({error})") from None
    if not isinstance(cfg, dict):
        raise ValueError(f"{file} does not hold an SAE's settings")
    return cfg


def _from_saelens(cfg: dict[str, Any], file: Path) -> _Imported:
    architecture = _option(cfg, "architecture", *_ARCHITECTURES)
    if "metadata" in cfg:  # version 6 and later, to which options are still being added
        _refuse_unknown("setting", set(cfg) - _SAELENS_KEYS)
        k = _count(cfg, "k") if architecture == "topk" else None
    else:  # these may list all of a training run's settings, and the ones that matter are known
        k = _older_k(cfg, architecture)
        if any(cfg.get(key) for key in ("hook_name_out", "out_hook_point")):
            raise ValueError("it has a hook for its output, and a transcoder is not supported")
        # A config from before this setting is from when TransformerLens's own default held.
        cfg.setdefault("model_from_pretrained_kwargs", {"center_writing_weights": True})
    _option(cfg, "normalize_activations", "none", False, None)
    _option(cfg, "finetuning_scaling_factor", False, None)

    n_inputs, n_latents = _count(cfg, "d_in"), _count(cfg, "d_sae")
    weights = _read(file)
    if "scaling_factor" in weights and (weights["scaling_factor"] == 1).all():
        del weights["scaling_factor"]  # early versions saved it even when it was not in use
    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_ARCHITECTURES[architecture], (n_latents,))
    shapes |= {"W_enc": (n_inputs, n_latents), "W_dec": (n_latents, n_inputs), "b_dec": (n_inputs,)}
    parts: dict[str, Any] = _checked(weights, shapes, k)

    if architecture == "jumprelu":
        parts["b_gate"] = parts["b_enc"]
    if architecture == "gated":
        parts["gain"], parts["b_enc"] = parts.pop("r_mag").exp(), parts.pop("b_mag")
    if _option(cfg, "rescale_acts_by_decoder_norm", False, True) and architecture == "topk":
        lengths = parts["W_dec"].norm(dim=1)
        parts["gain"], parts["b_enc"] = lengths, lengths * parts["b_enc"]
        parts["W_dec"] = torch.nn.functional.normalize(parts["W_dec"], dim=1)
    is_centred = _option(cfg, "apply_b_dec_to_input", True, False)
    return _Imported(**parts, b_in=parts["b_dec"] if is_centred else 0.0, cfg=cfg, k=k)


def _older_k(cfg: dict[str, Any], architecture: str) -> int | None:
    """Before version 6, top-k was an activation function, with arguments of its own."""
    allowed = {"standard": ("relu", "topk"), "topk": ("topk",)}.get(architecture, ("relu",))
    key = "activation_fn_str" if "activation_fn_str" in cfg else "activation_fn"
    if _option(cfg, key, *allowed) == "relu":
        return None
    arguments = cfg.get("activation_fn_kwargs")
    arguments = arguments if isinstance(arguments, dict) else {}
    _refuse_unknown("activation_fn_kwargs entry", set(arguments) - {"k"})
    return _count(cfg | arguments, "k")


def _from_sparsify(cfg: dict[str, Any], file: Path) -> _Imported:
    _option(cfg, "activation", "topk")
    _option(cfg, "signed", False)
    _refuse_unknown("setting", set(cfg) - _SPARSIFY_KEYS)
    n_inputs, k = _count(cfg, "d_in"), _count(cfg, "k")
    if cfg.get("num_latents"):
        n_latents = _count(cfg, "num_latents")
    else:
        n_latents = n_inputs * _count(cfg, "expansion_factor")
    shapes: dict[str, tuple[int, ...]] = {"encoder.bias": (n_latents,), "b_dec": (n_inputs,)}
    shapes |= dict.fromkeys(("encoder.weight", "W_dec"), (n_latents, n_inputs))
    parts = _checked(_read(file), shapes, k)
    W_enc, b_enc, b_dec = parts["encoder.weight"].T, parts["encoder.bias"], parts["b_dec"]
    return _Imported(W_enc, parts["W_dec"], b_enc, b_dec, b_in=b_dec, cfg=cfg, k=k)


def _option(cfg: dict[str, Any], key: str, *supported: Any) -> Any:
    """A setting's value. The first of those `supported` is its default."""
    value = cfg.get(key, supported[0])
    if value not in supported:
        only = " or ".join(map(repr, supported))
        raise ValueError(f"{key}={value!r} is not supported, only {only}")
    return value


def _count(cfg: dict[str, Any], key: str) -> int:
    check_count(f"{key} in cfg.json", cfg.get(key))
    return cfg[key]


def _refuse_unknown(kind: str, names: set[str]) -> None:
    if names:
        listed = ", ".join(map(repr, sorted(names)[:20]))
        raise ValueError(f"the {kind} {listed} is not supported, and may change the result")


def _read(file: Path) -> dict[str, Tensor]:
    try:
        return load(file.read_bytes())
    except SafetensorError as error:
        raise ValueError(f"{file.name} is cut off or damaged ({error})") from None


def _checked(
    weights: dict[str, Tensor], shapes: dict[str, tuple[int, ...]], k: int | None
) -> dict[str, Tensor]:
    """Exactly the tensors in `shapes`, all in one precision."""
    _refuse_unknown("tensor", set(weights) - set(shapes))
    is_double = any(tensor.dtype == torch.float64 for tensor in weights.values())
    checked = {}
    for name, shape in shapes.items():
        if name not in weights:
            raise ValueError(f"the tensor {name!r} is missing")
        if (found := tuple(weights[name].shape)) != shape:
            raise ValueError(f"{name} has shape {found}, but cfg.json implies {shape}")
        if not weights[name].is_floating_point():
            raise ValueError(f"{name} holds {weights[name].dtype}, which is not supported")
        checked[name] = weights[name].to(torch.float64 if is_double else torch.float32)
        if not checked[name].isfinite().all():
            raise ValueError(f"{name} holds NaN or infinity")
    if k is not None and k > len(checked["W_dec"]):
        raise ValueError(f"k is {k} but there are only {len(checked['W_dec'])} latents")
    return checked
