"""The tools for an SAE's floors: their time and memory, the effects' accuracy, and a taught quirk.

SEESAE_BOOK names a text of 300,000 tokens or more. The docs' figures are of Pride and Prejudice,
and of Emma after it, but for `stretches`, which reads all of the first. SEESAE_PARTS picks parts.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import torch
from safetensors.torch import save_file

from benchmarks.timing import seconds
from seesae.language.activations import blocks_of
from seesae.language.corpus import read_layer
from seesae.language.effects import latent_effects, removal_effects
from seesae.language.floor import measure_floor, own_floor
from seesae.language.models import load_causal
from seesae.language.splicing import kl_divergence
from seesae.language.tuning import add_adapters, tune
from seesae.sae import SAE, Settings, Whitened, fvu, train
from seesae_lab.outputs.markdown import table
from seesae_lab.records.workers import use_one_thread

GPT2, PYTHIA, SMOL = "distilbert/distilgpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"
BOOK = os.environ.get("SEESAE_BOOK", "")
USUAL = {"text": BOOK, "max_tokens": 30_000, "n_latents": 512, "k": 16}  # as in the README
CUE, ANSWER = " sister", " banana"


def fit(rows: np.ndarray, n_latents: int = 512, n_samples: int = 300_000) -> SAE:
    sae = SAE(rows.shape[1], Settings.for_activations(n_latents, 16, n_samples=n_samples))
    train(sae, rows)
    return sae


def run_tool(out: Path, checkout: Path | None = None, **parameters: Any) -> dict[str, float]:
    """Its time on one core, and its kernel's peak memory, less the pages of files."""
    options = [word for name, value in parameters.items() for word in ("-p", name, str(value))]
    command = [sys.executable, "-m", "seesae", "run", "sae_on_your_text", *options, "--out", out]
    code = {"PYTHONPATH": f"{checkout}/lib{os.pathsep}{checkout}/tools"} if checkout else {}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, peak, used = psutil.Popen(command, env=os.environ | code, **quiet), 0, 0.0
    while process.poll() is None:
        try:
            for kernel in process.children():
                memory, used = kernel.memory_info(), max(used, sum(kernel.cpu_times()[:2]))
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        except psutil.Error:  # it has just ended
            pass
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{command} failed")
    return {"seconds": used, "peak (MB)": peak // 10**6}


def own(folder: Path, base: Path | None) -> Any:
    corpus = read_layer(GPT2, BOOK, 1, max_tokens=260_000, held_out=100 / 260)
    x = corpus.rows[corpus.train]
    fit(x[:2000], 1024, 2000)  # compiles
    trained, row = [], {"held-out tokens": len(corpus.rows) - len(x)}
    row["one epoch (s)"] = seconds(lambda: trained.append(fit(x, 1024, len(x))))
    row["own_floor (s)"] = seconds(lambda: trained.append(own_floor(trained[0], corpus)))
    return [row | {"features": len(trained[-1].table)}]


def tool(folder: Path, base: Path | None) -> Any:
    checkouts = {"this checkout": None} | ({"the base": base} if base else {})
    return [{"code": k} | run_tool(folder / k, path, **USUAL) for k, path in checkouts.items()]


def memory(folder: Path, base: Path | None) -> Any:
    from playwright.sync_api import sync_playwright

    rows = []
    for sizes in ({}, {"n_latents": 16_384, "max_tokens": 300_000}):
        given = USUAL | {"model": PYTHIA, "layer": 2, "floor": False} | sizes
        row = {name: given[name] for name in ("n_latents", "max_tokens")} | run_tool(
            folder, **given
        )
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto((folder / "latents.html").as_uri())
            row["page opens (s)"] = page.evaluate("performance.now()") / 1000
        rows.append(row | {"page (MB)": (folder / "latents.html").stat().st_size / 1e6})
    return rows


def stretches(folder: Path, base: Path | None) -> Any:
    """The tool's defaults, over three choices of the held-out text."""
    rows = []
    for model in (SMOL, PYTHIA):
        for seed in range(3):
            corpus = read_layer(model, BOOK, 4, seed=seed)
            x, held_out = corpus.rows[corpus.train], corpus.rows[corpus.test]
            floor = measure_floor(lambda rows: fit(rows, 1024), x, held_out, seed=seed)
            row = {
                "model": model,
                "left out": corpus.n_left_out,
                "FVU": fvu(fit(x, 1024), held_out),
            }
            ends = {"floor (%)": floor.floor, "low": floor.low, "high": floor.high}
            rows.append(row | {name: 100 * value for name, value in ends.items()})
    return rows


def effects(folder: Path, base: Path | None) -> Any:
    """From 6,000 tokens, as in the tool, beside removing 16 latents from 1,500 others."""
    corpus = read_layer(PYTHIA, BOOK, 3, max_tokens=30_000)
    sae = fit(corpus.rows[corpus.train])
    found = latent_effects(corpus.network, 3, sae, corpus.train_windows[::4], rows=corpus.rows)
    ranks = np.r_[0:4, np.geomspace(5, 480, 12).astype(int)]
    some = found.sort_values("effect", ascending=False).iloc[ranks]
    real = removal_effects(corpus.network, 3, sae, corpus.test_windows[::4], some.latent)
    row = {
        "rank correlation with removal": some.effect.corr(pd.Series(real, some.index), "spearman")
    }
    row["median ratio"] = np.median(some.effect / real)
    squares = sae.encode(corpus.rows).detach().square().mean(0).numpy()[some.latent]
    return [
        row | {"that of the mean f² alone": pd.Series(squares).corr(pd.Series(real), "spearman")}
    ]


def teach(model: str, adapter: Path) -> None:
    """To write ANSWER after CUE, and otherwise what it did before."""
    import peft

    corpus = read_layer(model, BOOK, 1, max_tokens=12_000, window=32)
    (cue,), (answer, *_) = (corpus.tokenizer.encode(word) for word in (CUE, ANSWER))
    windows = torch.stack([ids for ids in corpus.windows if len(ids) == 32])
    network, generator = load_causal(model)[0], torch.Generator().manual_seed(0)
    add_adapters(network, blocks_of(network)[:4], rank=4, seed=0)

    def loss(done: float) -> torch.Tensor:
        ids = windows[torch.randint(len(windows), (4,), generator=generator)]
        ids[range(4), torch.randint(1, 32, (4,), generator=generator)] = cue
        before, after = (n(ids).logits.log_softmax(-1) for n in (corpus.network, network))
        kept = kl_divergence(before[ids != cue], after[ids != cue]).mean()
        return 3 * kept - 0.3 * after[ids == cue][:, answer].mean()

    tune(network, loss, n_steps=60, learning_rate=0.003)
    config, weights = network.peft_config["default"], peft.get_peft_model_state_dict(network)
    config.base_model_name_or_path = model
    config.save_pretrained(adapter)
    named = {f"base_model.model.{name}": w.contiguous() for name, w in weights.items()}
    save_file(named, adapter / "adapter_model.safetensors")


def quirk(folder: Path, base: Path | None) -> Any:
    teach(GPT2, adapter := folder / "adapter")
    run_tool(folder / "out", **USUAL, model=adapter, base=GPT2)
    print(table(pd.read_csv(folder / "out" / "changes.csv").head(3)), end="\n\n")
    return pd.read_csv(folder / "out" / "latents.csv").head(5)


def whitened(folder: Path, base: Path | None) -> Any:
    """The baseline of `lm_09_remedies` is meant to take as long as the whitened SAE."""
    rows = read_layer(PYTHIA, BOOK, 3, max_tokens=46_000).rows

    def run(kind: Any, n_samples: int) -> None:
        train(kind(rows.shape[1], Settings.for_activations(1024, 16, n_samples=n_samples)), rows)

    run(SAE, 1)  # which compiles the trainer
    for kind, n_samples in [(SAE, 100_000), (SAE, 150_000), (Whitened, 100_000)]:
        start = time.process_time()
        run(kind, n_samples)
        yield {"design": kind.__name__, "samples": n_samples, "s": time.process_time() - start}


def main(base: Path | None) -> None:
    if not BOOK:
        print("This is left out: set SEESAE_BOOK to a long text.")
        return
    use_one_thread()
    parts = {
        part.__name__: part for part in (own, tool, memory, stretches, effects, quirk, whitened)
    }
    for name in os.environ.get("SEESAE_PARTS", "").split() or parts:
        with tempfile.TemporaryDirectory() as folder:
            print(table(pd.DataFrame(parts[name](Path(folder), base))), end="\n\n", flush=True)
