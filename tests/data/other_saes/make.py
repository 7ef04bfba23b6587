"""Saves tiny SAEs with the libraries that `load_sae` reads, each beside that library's outputs.

Run `python make.py NAME` in an environment that has the library:

    saelens6    sae-lens 6.57.2
    saelens5    sae-lens 5.11.0
    sparsify    eai-sparsify 1.3.3, with SPARSIFY_DISABLE_TRITON=1
"""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent
N_INPUTS, N_LATENTS, K = 4, 8, 3


def scrambled(sae):
    """No bias is 0 and no row has length 1, so that a term left out shows."""
    for parameter in sae.parameters():
        parameter.data.normal_()
    return sae


def record(folder, x, f, x_hat):
    save_file({"x": x, "f": f, "x_hat": x_hat}, folder / "outputs.safetensors")


def save_saelens(name, sae):
    scrambled(sae).save_model(folder := HERE / name)
    sae, x = type(sae).load_from_disk(str(folder)), torch.randn(8, N_INPUTS)
    record(folder, x, sae.encode(x), sae(x))


def saelens6():
    import sae_lens

    for name, design, options in [
        ("standard", "StandardSAE", {}),
        ("uncentred", "StandardSAE", {"apply_b_dec_to_input": False}),
        ("topk", "TopKSAE", {"k": K}),
        ("topk_training", "TopKTrainingSAE", {"k": K, "rescale_acts_by_decoder_norm": True}),
        ("jumprelu", "JumpReLUSAE", {}),
        ("gated", "GatedSAE", {}),
    ]:
        cfg = getattr(sae_lens, f"{design}Config")(d_in=N_INPUTS, d_sae=N_LATENTS, **options)
        save_saelens(f"saelens6_{name}", getattr(sae_lens, design)(cfg))


def saelens5():
    from sae_lens.sae import SAE

    usual = {"d_in": N_INPUTS, "d_sae": N_LATENTS, "dtype": "float32", "device": "cpu"}
    usual |= {"activation_fn_str": "relu", "apply_b_dec_to_input": True}
    usual |= {"finetuning_scaling_factor": False, "normalize_activations": "none"}
    usual |= {"model_name": "none", "hook_name": "none", "hook_layer": 0, "hook_head_index": None}
    usual |= {"dataset_path": "none", "dataset_trust_remote_code": False, "context_size": 1}
    usual |= {"prepend_bos": False, "sae_lens_training_version": None}
    top_k = {"activation_fn_str": "topk", "activation_fn_kwargs": {"k": K}}
    for name, options in {
        "standard": {"architecture": "standard"},
        "topk": {"architecture": "standard"} | top_k,
        "jumprelu": {"architecture": "jumprelu", "apply_b_dec_to_input": False},
        "gated": {"architecture": "gated"},
    }.items():
        save_saelens(f"saelens5_{name}", SAE.from_dict(usual | options))


def sparsify():
    from sparsify import SparseCoder, SparseCoderConfig

    for name, options in {"topk": {"num_latents": 7}, "expanded": {"expansion_factor": 2}}.items():
        sae = SparseCoder(N_INPUTS, SparseCoderConfig(k=K, **options))
        scrambled(sae).save_to_disk(folder := HERE / f"sparsify_{name}")
        sae, x = SparseCoder.load_from_disk(folder), torch.randn(8, N_INPUTS)
        out = sae(x)
        f = torch.zeros(len(x), sae.num_latents).scatter(1, out.latent_indices, out.latent_acts)
        record(folder, x, f, out.sae_out)


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        {"saelens6": saelens6, "saelens5": saelens5, "sparsify": sparsify}[sys.argv[1]]()
