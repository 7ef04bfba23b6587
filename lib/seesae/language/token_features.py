"""Yes-or-no features of each token, computed from the text by code."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from seesae.checks import as_array

N_COMMON = 40  # tokens that get features of their own
SPELLINGS = {
    "capital letter": r" ?[A-Z].*",
    "number": r" ?\d+",
    "punctuation": r" ?[^\w\s]+",
    "continues a word": r"[a-z]+",
    "long word": r" [A-Za-z]{8,}",
    "ends in -ing": r" [a-z]{3,}ing",
    "ends in -ed": r" [a-z]{3,}ed",
    "ends in -ly": r" [a-z]{3,}ly",
}
# A straight quote opens after a space or a bracket. Counting fails where a window begins in speech.
_IN_QUOTES = re.compile(r'(“|(?<![^\s(\[])")[^"”]*\Z')


def token_texts(tokenizer: Any, ids: Any) -> list[str]:
    """What each token of one window adds to its text, but for the first, its start token.

    Decoded alone, a token may lose its leading space, or be part of a character such as “. That
    character goes to its last token, and the others may get "".
    """
    ids, texts, n_done = as_array(ids).tolist(), [], 0
    for end in range(1, len(ids) + 1):
        text = tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False).replace("\ufffd", "")
        texts.append(text[n_done:])
        n_done = max(n_done, len(text))
    return texts[1:]


def token_features(tokenizer: Any, tokens: Any) -> pd.DataFrame:
    """A row for each token but each document's first, in the order of `residual_stream`.

    The columns are a token's spelling, its context, and for each of the commonest tokens, whether
    this is that one and whether it follows that one. `tokens` is (documents, tokens), or the
    windows of `read_layer`, whose rows these then are.
    """
    texts = [token_texts(tokenizer, ids) for ids in tokens]
    counts = Counter(word for words in texts for word in words if word.strip(" "))
    table = pd.DataFrame([row for words in texts for row in _features(words)])
    words = np.array([word for words in texts for word in words], dtype=object)
    before = np.array([word for words in texts for word in [None, *words][:-1]], dtype=object)
    for word, _ in counts.most_common(N_COMMON):
        pair = {f"is {word!r}": words == word, f"follows {word!r}": before == word}
        table = table.join(pd.DataFrame(pair))
    return table


def _features(words: list[str]) -> list[dict[str, bool]]:
    rows = []
    for i, word in enumerate(words):
        so_far, is_word = "".join(words[:i]), word.strip().isalpha()
        row = {name: bool(re.fullmatch(pattern, word)) for name, pattern in SPELLINGS.items()}
        row["inside quotes"] = bool(_IN_QUOTES.search(so_far))
        row["inside brackets"] = so_far.rfind("(") > so_far.rfind(")")
        row["repeated word"] = is_word and word in words[:i]
        row["a number came earlier"] = any(letter.isdigit() for letter in so_far)
        rows.append(row)
    return rows
