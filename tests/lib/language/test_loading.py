"""Adapters, nested configs and precision, against each model's own forward pass."""

import numpy as np
import pytest
import torch

from seesae.language import hub
from seesae.language.activations import blocks_of, run_blocks
from seesae.language.corpus import read_layer
from seesae.language.documents import residual_stream
from seesae.language.downstream import Downstream, predictions, token_gradients
from seesae.language.models import fetch_models, load_language_model, load_tokenizer
from seesae.language.tuning import add_adapters
from seesae_apps.probing.layers import all_layers
from tests.lib.language.test_corpus import TEXTS, save_model

hf, peft = pytest.importorskip("transformers"), pytest.importorskip("peft")
IDS = torch.tensor([[256, 5, 9, 70, 3, 8, 41]])
SHAPE = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "head_dim": 4}
SHAPE |= {"num_key_value_heads": 2, "intermediate_size": 8, "vocab_size": 257}


@pytest.fixture
def saved(tmp_path, tiny_language_model):
    def save(model):
        model.save_pretrained(tmp_path / "model")
        load_tokenizer(tiny_language_model).save_pretrained(tmp_path / "model")
        return str(tmp_path / "model")

    torch.manual_seed(0)
    return save


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("with_head", [False, True])
@pytest.mark.parametrize("kind", ["AutoModel", "AutoModelForCausalLM"])
def test_an_adapter_alone_is_loaded_on_its_base(tiny_language_model, tmp_path, kind, with_head):
    base = getattr(hf, kind).from_pretrained(tiny_language_model)
    before = all_layers(base, IDS)[-1]
    tuned = peft.get_peft_model(base, peft.LoraConfig(r=2, init_lora_weights=False)).eval()
    tuned.save_pretrained(tmp_path / "adapter")
    wanted = all_layers(base, IDS)[-1]
    model, tokenizer = load_language_model(str(tmp_path / "adapter"), with_head=with_head)
    torch.testing.assert_close(all_layers(model, IDS)[-1], wanted, atol=1e-4, rtol=0)
    assert (wanted - before).abs().max() > 0.1 and len(tokenizer) == 257
    assert fetch_models([tmp_path / "adapter"]).model[1] == tiny_language_model


def test_a_nested_config_leads_to_the_blocks_of_text(saved):
    vision = {name: SHAPE[name] for name in list(SHAPE)[:3]} | {"intermediate_size": 8}
    vision |= {"image_size": 8, "patch_size": 4}
    config = hf.Gemma3Config(text_config=SHAPE, vision_config=vision, mm_tokens_per_image=4)
    whole = hf.Gemma3ForConditionalGeneration(config).eval()
    corpus = read_layer(saved(whole), TEXTS, 1, window=16)
    wanted = whole(corpus.windows[0][None], output_hidden_states=True).hidden_states[1][0, 1:]
    np.testing.assert_allclose(corpus.rows[:15], wanted.detach(), atol=1e-5)


def test_blocks_with_an_extra_axis_are_refused_by_name(saved):
    own = {"vocab_size_per_layer_input": 257, "hidden_size_per_layer_input": 4, "laurel_rank": 2}
    own |= {"num_kv_shared_layers": 0, "activation_sparsity_pattern": [0.0, 0.0]}
    model = saved(hf.Gemma3nForCausalLM(hf.Gemma3nTextConfig(**SHAPE, **own)))
    with pytest.raises(ValueError, match="gemma3n_text is not supported"):
        read_layer(model, TEXTS, 1, window=16)


def test_weights_are_not_rounded_to_the_precision_that_a_config_names(saved, tmp_path):
    model = saved(whole := hf.LlamaForCausalLM(hf.LlamaConfig(**SHAPE)))
    config = tmp_path / "model" / "config.json"
    config.write_text(config.read_text().replace("float32", "bfloat16"))
    assert load_language_model(model, with_head=True)[0].lm_head.weight.equal(whole.lm_head.weight)


def test_gemma_2_s_attention_is_capped(saved):
    options = {"attn_logit_softcapping": 0.1, "initializer_range": 1.0}
    config = hf.Gemma2Config(**SHAPE, **options, attn_implementation="eager")
    whole = hf.Gemma2ForCausalLM(config).eval()
    network, _ = load_language_model(saved(whole), with_head=True)
    torch.testing.assert_close(run_blocks(network, IDS)[0], whole(IDS).logits)


def test_later_blocks_that_read_the_token_ids_are_refused(saved):
    if not hasattr(hf, "Gemma4TextConfig"):
        pytest.skip("this transformers has no Gemma 4")
    own = {"vocab_size_per_layer_input": 257, "hidden_size_per_layer_input": 4}
    config = hf.Gemma4TextConfig(**SHAPE, **own, global_head_dim=4, initializer_range=0.5)
    with pytest.raises(ValueError, match="read more than layer 1"):
        Downstream(saved(hf.Gemma4ForCausalLM(config)), 1, 256)


def test_documents_of_another_length_are_right_or_refused(tiny_language_model):
    ids = torch.randint(256, (3, 129), generator=torch.Generator().manual_seed(0))
    ids[:, 0] = 256
    whole = load_language_model(tiny_language_model, with_head=True)[0]
    wanted = whole(ids).logits[:, 1:].flatten(0, 1).log_softmax(-1).detach()
    x, rest = residual_stream(tiny_language_model, ids, 2), Downstream(tiny_language_model, 2, 256)
    told = Downstream(tiny_language_model, 2, 256, length=128)
    torch.testing.assert_close(predictions(rest, x), wanted, atol=1e-4, rtol=0)
    torch.testing.assert_close(predictions(told, np.vstack(x)), wanted, atol=1e-4, rtol=0)
    assert token_gradients(rest, x).flatten(0, 1).equal(token_gradients(told, np.vstack(x)))
    rows = x.reshape(-1, x.shape[-1]) + 0  # as the docs flatten them, and edited
    torch.testing.assert_close(predictions(rest, rows), wanted, atol=1e-4, rtol=0)
    torch.testing.assert_close(rest(rows), wanted, atol=1e-4, rtol=0)
    assert token_gradients(rest, rows).equal(token_gradients(told, np.vstack(x)))
    with pytest.raises(ValueError, match="not known to be whole documents"):
        predictions(rest, read_layer(tiny_language_model, TEXTS * 2, 2).rows[:128])


def test_mamba_takes_adapters(tiny_language_model, tmp_path):
    model = save_model("Mamba", tmp_path, load_tokenizer(tiny_language_model))
    network = load_language_model(model, with_head=True)[0]
    add_adapters(network, blocks_of(network)[1:], rank=2, seed=0)
    network(IDS).logits.square().sum().backward()
    assert any(w.grad is not None and w.grad.any() for w in network.parameters())


def test_a_missing_device_and_a_full_disk_are_named(tiny_language_model, monkeypatch):
    with pytest.raises(ValueError, match="device 'cuda:99' is not available"):
        load_language_model(tiny_language_model, "cuda:99")

    def full(*_, **__):
        raise RuntimeError("Data processing error: No space left on device (os error 28)")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", full)
    with pytest.raises(OSError, match=r"cannot be downloaded: .*No space left"):
        hub.download("owner/name", ["config.json"])
