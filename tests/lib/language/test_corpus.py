"""From a text to a layer's rows, the rest of the model, and the gradient's covariance."""

import shutil
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div

from seesae.language import texts as texts_module
from seesae.language import windows as windows_module
from seesae.language.corpus import read_layer
from seesae.language.gradients import gradient_covariance
from seesae.language.models import load_language_model
from seesae.language.splicing import splice
from seesae.language.tokens import token_texts
from seesae_apps.latents.token_features import token_features

hf = pytest.importorskip("transformers")
TEXTS = [
    "It was a dark night, and “the rain” fell. " * 3,
    "",
    "No.",
    "Then (at 12) it stopped. " * 2,
]
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def save_model(kind, folder, tokenizer):
    shape = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
    shape |= {"intermediate_size": 8, "vocab_size": 257, "initializer_range": 0.5}
    shape |= {"bos_token_id": 256, "eos_token_id": 256}
    torch.manual_seed(0)
    config = getattr(hf, f"{kind}Config")(**shape)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def tokenizer(tiny_language_model):
    return load_language_model(tiny_language_model)[1]


@pytest.fixture(scope="module", params=["GPT2", "Llama", "GPTNeoX", "Bloom", "Mamba"])
def corpus(request, tmp_path_factory, tokenizer):
    model = save_model(request.param, tmp_path_factory.mktemp("model"), tokenizer)
    return read_layer(model, TEXTS, 2, window=16)


@pytest.fixture
def read(tiny_language_model):
    return partial(read_layer, tiny_language_model, layer=1, window=16)


def coder(encode):
    return SimpleNamespace(encode=encode, decode=lambda f: f)


def logits_with(network, ids, change):
    """For one window, with no padding, by changing what block 3 is given."""
    name = next(name for name, _ in network.named_modules() if name.endswith(".2"))

    def before(block, inputs):
        return torch.cat([inputs[0][:, :1], change(inputs[0][:, 1:])], dim=1), *inputs[1:]

    with network.get_submodule(name).register_forward_pre_hook(before):
        return network(ids[None], use_cache=False).logits[0, 1:]


def test_each_row_is_what_the_next_block_is_given_for_its_token(corpus):
    given, as_saved = [], hf.AutoModelForCausalLM.from_pretrained(corpus.network.name_or_path)
    for ids in corpus.windows:
        logits_with(as_saved, ids, lambda x: given.append(x[0].detach()) or x)
    np.testing.assert_allclose(corpus.rows, torch.cat(given), rtol=1e-4, atol=1e-4)
    for number, text in enumerate(TEXTS):
        own = np.flatnonzero(corpus.documents == number)
        own = own[np.argsort(corpus.spans[own, 1], kind="stable")]
        assert corpus.tokenizer.decode(corpus.tokens[own]) == text
    for number, ids in enumerate(corpus.windows):
        assert ids.tolist() == [256, *corpus.tokens[corpus.window_numbers == number]]
    assert isinstance(corpus.rows, np.memmap) and max(map(len, corpus.windows)) == 16


@torch.no_grad()
def test_splicing_agrees_with_torch_s_losses_a_window_at_a_time(corpus):
    mean = torch.tensor(corpus.rows.mean(axis=0))
    clean, halved, ablated = (
        torch.cat([logits_with(corpus.network, ids, change) for ids in corpus.windows])
        for change in (lambda x: x, lambda x: x / 2, mean.expand_as)
    )
    following = torch.tensor([i for ids in corpus.windows for i in [*ids[2:], -100]])
    wanted = [cross_entropy(logits, following) for logits in (clean, halved, ablated)]
    found = splice(corpus.network, 2, coder(lambda x: x / 2), corpus.windows)
    losses = [found.clean_loss, found.spliced_loss, found.ablated_loss]
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)
    kl = kl_div(halved.log_softmax(-1), clean.softmax(-1), reduction="batchmean")
    assert found.kl == pytest.approx(kl.item(), rel=1e-3) and found.kl > 1e-3


def test_loss_recovered_runs_from_the_mean_to_the_layer_itself(tiny_language_model):
    network = load_language_model(tiny_language_model, with_head=True)[0]
    windows = torch.arange(40).repeat(8, 1).T  # a tied head predicts that a token is repeated
    mean = np.vstack(list(windows_module.layer_rows(network, 2, windows))).mean(axis=0)
    exact, none = (
        splice(network, 2, coder(lambda x, kept=kept: mean + kept * (x - mean)), windows)
        for kept in (1, 0)
    )
    assert (exact.kl, exact.loss_recovered, none.loss_recovered) == pytest.approx(
        (0, 1, 0), abs=1e-4
    )
    with pytest.raises(ValueError, match="eval mode"):
        splice(network.train(), 2, coder(abs), windows)
    with pytest.raises(ValueError, match="have its head"):
        splice(network.eval().base_model, 2, coder(abs), windows)
    with pytest.raises(ValueError, match="rows of token ids"):
        splice(network, 2, coder(abs), windows[0])


def test_the_gradient_s_covariance_is_the_fisher_information(corpus):
    network, ids = corpus.network, corpus.windows[0][:4]

    def log_p(shift):
        return logits_with(network, ids, lambda x: x + shift).log_softmax(-1)

    zero = torch.zeros(3, 8)
    steps = 1e-2 * corpus.rows.std() * torch.eye(24).view(24, 3, 8)
    with torch.no_grad():
        slopes = torch.stack([(log_p(step) - log_p(-step)) / (2 * step.max()) for step in steps])
        slopes = slopes.view(3, 8, 3, -1)  # (position, unit, position of the prediction, token)
        wanted = torch.einsum("pisv,pjsv,sv->ij", slopes, slopes, log_p(zero).exp()).numpy() / 3
        found = gradient_covariance(network, 2, ids.repeat(3000, 1))
    assert np.linalg.norm(found - wanted) < 0.1 * np.linalg.norm(wanted)
    assert all(weights.grad is None for weights in network.parameters())


def test_a_file_a_folder_and_a_list_give_the_same_rows(read, tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "a.txt").write_text(TEXTS[0], encoding="utf-8-sig")
    (tmp_path / "more" / "b.md").write_text(TEXTS[3])
    (tmp_path / "cover.png").write_bytes(b"\x89PNG")
    (tmp_path / "._a.txt").write_text("hidden")
    listed = read([TEXTS[0], TEXTS[3]])
    np.testing.assert_array_equal(read(tmp_path).rows, listed.rows)
    first = read(str(tmp_path / "a.txt"), max_tokens=50)
    np.testing.assert_array_equal(first.rows, read([TEXTS[0][:46]]).rows)  # a quote takes 3 tokens


@pytest.mark.parametrize(
    "text, options, message",
    [
        ([], {}, "empty"),
        (["", " \n"], {}, "empty"),
        (["Too short."], {}, "too short: 10 tokens"),
        ("Some words. " * 99, {}, "neither a file nor a folder"),
        ([1, 2], {}, "list of strings"),
        (TEXTS, {"layer": 7}, "layer is 7, and the limit is 6"),
        (TEXTS, {"layer": 0}, "layer must be"),
        (TEXTS, {"window": 257}, "window is 257, and the limit is 256"),
        (TEXTS, {"held_out": 1}, "held_out"),
        (TEXTS, {"max_tokens": 0}, "max_tokens"),
        (TEXTS, {"device": "cuda:99"}, "not available"),
        (TEXTS, {}, "MB of disk"),
    ],
)
def test_bad_input_is_refused_before_the_layer_is_read(read, monkeypatch, text, options, message):
    monkeypatch.setattr(windows_module, "ordinary_rows", lambda _: pytest.fail("it has read"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_another_encoding_and_a_model_that_looks_ahead_are_refused(read, tmp_path, tokenizer):
    (tmp_path / "old.txt").write_text(TEXTS[0], encoding="cp1252")
    with pytest.raises(ValueError, match=r"old\.txt is not text in UTF-8"):
        read(tmp_path)
    with pytest.raises(ValueError, match="not a causal model"):
        read_layer(save_model("Bert", tmp_path / "bert", tokenizer), TEXTS, 1)


def test_the_rows_are_never_in_memory_and_leave_no_file(read, tmp_path, monkeypatch):
    monkeypatch.setattr(texts_module, "PIECE", 1000)
    read(TEXTS)
    tracemalloc.start()
    corpus = read([TEXTS[0] * 300], window=128, folder=tmp_path / "rows")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80 * len(corpus.rows) < corpus.rows.nbytes and not list(
        (tmp_path / "rows").iterdir()
    )


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_bfloat16_states_its_error(read, capsys, device):
    exact, rounded = read(TEXTS).rows, read(TEXTS, bfloat16=True, device=device)
    share = np.square(rounded.rows - exact).mean() / exact.var(axis=0).mean()
    said = capsys.readouterr().err.split("error is ")[1].split("%")[0]
    assert 1e-9 < share < 1e-3 and float(said) == pytest.approx(100 * share, rel=0.06)
    assert rounded.network.dtype == torch.float32


@pytest.mark.parametrize("device", [GPU])
def test_a_gpu_gives_what_the_cpu_does(read, device):
    found = []
    for corpus in (read(TEXTS * 20), read(TEXTS * 20, device=device)):
        kl = splice(corpus.network, 1, coder(abs), corpus.windows).kl
        found.append([kl, np.trace(gradient_covariance(corpus.network, 1, corpus.windows))])
    np.testing.assert_allclose(*found, rtol=0.1)


@pytest.mark.parametrize("opening, closing", ["“”", '""'])
def test_quotes_are_found_in_windows_that_begin_in_speech(tokenizer, opening, closing):
    texts = [f"no,{closing} I said. {opening}Yes{closing} so", "a b", f"{opening}Go"]
    windows = [torch.tensor([256, *tokenizer(text).input_ids]) for text in texts]
    words = np.array([word for ids in windows for word in token_texts(tokenizer, ids)])
    table = token_features(tokenizer, windows)
    assert "".join(words) == "".join(texts)
    assert "".join(words[table["inside quotes"]]) == f"Yes{closing}Go"
    assert "".join(words[table["follows 'o'"]]) == ","  # and not the next window's first


def test_a_token_keeps_the_space_that_sentencepiece_drops_from_a_text_s_start():
    from tokenizers import Tokenizer, decoders, models

    pieces = Tokenizer(models.WordLevel({"<s>": 0, "▁the": 1, "▁cat": 2, "s": 3}, "<s>"))
    pieces.decoder = decoders.Metaspace()
    table = token_features(hf.PreTrainedTokenizerFast(tokenizer_object=pieces), [[0, 1, 2, 3]])
    assert table["continues a word"].tolist() == [False, False, True]
