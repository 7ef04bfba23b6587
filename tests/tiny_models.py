"""Random models of three blocks, and tokenizers whose words are single letters."""

import pytest
import torch

hf = pytest.importorskip("transformers")
WORDS = ["<s>", "<pad>", "</s>", "<unk>", "<lang>", *"abcdefgh"]
START = 0
TEXTS = ["a", "b c d e f g", "h a b", "c c"]
CAUSAL = ("GPT2", "Llama", "Gemma2", "GPTNeoX", "OPT", "Bloom", "Mamba", "Rwkv")
ENCODERS = ("Bert", "Roberta", "T5Encoder")


def tiny_tokenizer(template="<s> $A </s>", **options):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    ids = {word: i for i, word in enumerate(WORDS)}
    tokenizer = Tokenizer(models.WordLevel(ids, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=template, special_tokens=list(ids.items())[:5]
    )
    special = dict(zip(("bos_token", "pad_token", "eos_token", "unk_token"), WORDS, strict=False))
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special, **options)


def tiny_model(kind):
    shape = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
    shape |= {"num_key_value_heads": 2, "intermediate_size": 8, "vocab_size": len(WORDS)}
    shape |= {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    config = getattr(hf, f"{kind.removesuffix('Encoder')}Config")(**shape)
    torch.manual_seed(0)
    return getattr(hf, f"{kind}Model")(config).eval()
