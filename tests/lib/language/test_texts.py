"""What counts as text, its tokens and their offsets, and which parts are held out."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from seesae.language import _mapped, texts
from seesae.language.corpus import read_layer
from seesae.language.documents import documents
from seesae.language.models import load_tokenizer
from seesae.language.windows import cut_windows
from seesae_apps.experiments.splits import split_documents
from seesae_apps.latents.patterns import known_features, pattern_features
from tests.lib.language.test_corpus import save_model

hf = pytest.importorskip("transformers")
PROSE = 'He said, "Привет, мир!"  Then 🙂 “no”.\n\n下雨了。 It cost 1234567 pounds; '
RECORDS = ['A "first" one,\nof two lines. ' * 3, "And {another}: é. " * 3]


@pytest.fixture
def read(tiny_language_model):
    return partial(read_layer, tiny_language_model, layer=1, window=16)


def trained_tokenizer(kind):
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

    if kind == "bytes":  # as GPT-2's
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=275, initial_alphabet=alphabet, special_tokens=["<s>"]
        )
    elif kind == "sentencepiece":  # as Llama 2's, which puts a space before any text
        tokenizer = Tokenizer(models.BPE())
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
        trainer = trainers.BpeTrainer(vocab_size=70, special_tokens=["<s>"])
    else:
        tokenizer = Tokenizer(models.WordPiece(unk_token="?"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(vocab_size=100, special_tokens=["<s>", "?"])
    tokenizer.train_from_iterator([PROSE, "aaaaaaaa aaaa"] * 5, trainer)
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece", "wordpiece"])
def test_the_ids_are_those_of_the_whole_document_and_their_spans_cover_it(kind, monkeypatch):
    monkeypatch.setattr(texts, "PIECE", 701)
    tokenizer, lengths = trained_tokenizer(kind), []
    text = PROSE * 60 + "a" * 5001 + " " * 900 + "下雨了" * 500 + PROSE * 300 + "end"
    wanted, encode = tokenizer(text).input_ids, type(tokenizer).__call__

    def watched(self, given, **options):
        lengths.append(len(given))
        return encode(self, given, **options)

    monkeypatch.setattr(type(tokenizer), "__call__", watched)
    windows, (kept,) = cut_windows(tokenizer, texts.documents_in([text], tokenizer), 50, None)
    assert [i for window in windows for i in window.ids[1:].tolist()] == wanted and kept == text
    starts, ends = np.concatenate([window.spans for window in windows]).T
    assert starts[0] == 0 and ends[-1] == len(text) and (starts[1:] <= ends[:-1]).all()
    assert max(lengths) < len(text) / 3


def test_a_tokenizer_without_offsets_is_read_too():
    tokenizer, text = hf.ByT5Tokenizer(), "Plain words, " * 50 + "end"
    windows, (kept,) = cut_windows(tokenizer, texts.documents_in([text], tokenizer), 50, None)
    ids = [i for window in windows for i in window.ids[1:].tolist()]
    assert ids == tokenizer(text, add_special_tokens=False).input_ids and kept == text


def test_each_token_of_a_character_has_that_character(tmp_path):
    tokenizer = trained_tokenizer("bytes")
    tokenizer.add_special_tokens({"eos_token": "<s>"})
    config = hf.GPT2Config(vocab_size=len(tokenizer), n_layer=1, n_embd=8, n_head=1)
    hf.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    corpus = read_layer(str(tmp_path), [PROSE * 20], 1, window=16)
    words = corpus.words(slice(None))
    assert "\ufffd" not in "".join(words) and {"🙂", "雨"} <= {word.strip() for word in words}
    assert set(corpus.tokens[np.array(words) == " "]) == set(tokenizer(" ").input_ids)


def test_labels_come_from_the_source_and_not_from_a_window(read):
    corpus = read([("Mr. Darcy: " + '"' + "x" * 40 + '" yyy. ') * 20])
    words, patterns = np.array(corpus.words(slice(None))), {"quoted": '"[^"]*"', "none": "zebra"}
    table = pattern_features(patterns | {"name": r"(?<=Mr\. )\w+"}, corpus)
    assert (table.quoted == np.isin(words, ["x", '"'])).all() and table.name.sum() == 100

    scored, counts = known_features(corpus, np.flatnonzero(corpus.stretches >= 0), patterns)
    assert scored["inside quotes"][words[corpus.test] == "x"].all()
    assert counts.loc["is 'x'"].tolist() == [
        (words[part] == "x").sum() for part in (corpus.train, corpus.test)
    ]
    assert counts.loc["none"].tolist() == [0, 0]


def test_unbroken_stretches_are_held_out_from_all_over_the_text(read):
    corpus, other = (read(["a" * 4000 + "b" * 800], seed=seed) for seed in (0, 1))
    starts = corpus.spans[corpus.test, 0]
    assert len(starts) == 960 and set(starts // 300) == set(range(16))
    assert (np.diff(starts) != 1).sum() <= 15 and set(starts) != set(other.spans[other.test, 0])
    assert sorted(corpus.spans[:, 0]) == list(range(4800))
    assert sum(len(ids) - 1 for ids in corpus.test_windows) == 960


def test_the_documents_of_a_text_are_split_in_stretches():
    parts = split_documents(np.arange(1024)[:, None], seed=0)
    assert sorted(np.concatenate(parts)) == list(range(1024))
    assert all((np.diff(np.sort(part)) != 1).sum() < 20 for part in parts)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "."])
def test_each_record_s_text_is_a_document(read, tmp_path, name, tiny_language_model):
    table = pd.DataFrame({"id": ["x", "y", "z"], "text": [*RECORDS, None]})
    (tmp_path / "README.md").write_text("A dataset's card.")
    if name == "a.parquet":
        table.to_parquet(tmp_path / name)
    else:
        lines = table.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n")
        (tmp_path / "a.jsonl").write_text(lines, "utf-8-sig")
    corpus = read(tmp_path / name)
    assert corpus.texts == [*RECORDS, ""]
    np.testing.assert_array_equal(corpus.rows, read(RECORDS).rows)
    first = documents(tiny_language_model, 1, text=tmp_path / name)[0, 1:]
    assert corpus.tokenizer.decode(first) == RECORDS[0][:64]


def test_a_field_is_asked_for_where_there_is_a_choice(read, tmp_path):
    (file := tmp_path / "a.jsonl").write_text(json.dumps({"q": RECORDS[0], "a": RECORDS[1]}))
    assert read(file, field="a").texts == RECORDS[1:]
    for field in (None, "b"):
        with pytest.raises(ValueError, match=r"a\.jsonl cannot be read: set `field` .*: q, a"):
            read(file, field=field)


def test_a_chat_goes_through_the_model_s_template(read, tmp_path, tiny_language_model):
    chat = [{"role": "user", "content": "Hello there. " * 3}, {"role": "bot", "content": "Hi."}]
    (file := tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    with pytest.raises(ValueError, match="no chat template"):
        read(file)
    tokenizer = load_tokenizer(tiny_language_model)
    tokenizer.chat_template = (
        "{{bos_token}}{% for m in messages %}[{{m.role}}]{{m.content}}{% endfor %}"
    )
    model = save_model("GPT2", tmp_path / "model", tokenizer)
    wanted = read_layer(model, ["[user]" + "Hello there. " * 3 + "[bot]Hi."], 1, window=16)
    for given in (file, [chat]):
        np.testing.assert_array_equal(read_layer(model, given, 1, window=16).rows, wanted.rows)


@pytest.mark.parametrize(
    "name, content, fault",
    [
        ("a.csv", b"a,b\n1,2\n", "of a kind that is not read"),
        ("a.txt", "Plain words".encode("utf-16-le"), "NUL characters"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', "line 2 is not JSON"),
        ("a.jsonl", b'{"id": "a", "turns": [{"from": "b"}]}', "set `field`"),
        ("a.jsonl", b'{"text": 12}', "12 is neither text nor messages"),
        ("a.jsonl", b'{"text": "half \\ud83d"}', "surrogates"),
        ("a.parquet", b"words", "cannot be read"),
    ],
)
def test_what_is_not_text_is_refused_by_name(read, tmp_path, name, content, fault):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{fault}"):
        read(tmp_path / name)


def test_a_folder_whose_only_text_is_its_readme_is_refused(read, tmp_path):
    (tmp_path / "README.md").write_text(PROSE * 9, "utf-8")
    (tmp_path / "train.arrow").write_bytes(b"\0")
    with pytest.raises(ValueError, match="empty of text"):
        read(tmp_path)


def test_the_size_and_the_disk_are_said_before_the_work(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(_mapped, "_LARGE", 10**6)

    def pieces():
        assert f"1,000 tokens take 2 MB of disk, in {tmp_path}" in capsys.readouterr().err
        yield np.ones((1000, 500))

    assert _mapped.mapped(pieces(), (1000, 500), tmp_path).all()
