"""Yes-or-no features of each token, computed from the text by code."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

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


def token_features(tokenizer: Any, tokens: Any) -> pd.DataFrame:
    """A row for each token but each document's first, in the order of `residual_stream`.

    The columns are a token's spelling, its context, and for each of the commonest tokens, whether
    this is that one and whether it follows that one. `tokens` is (documents, tokens).
    """
    texts = [[tokenizer.decode([token]) for token in row[1:]] for row in tokens.tolist()]
    counts = Counter(word for words in texts for word in words)
    table = pd.DataFrame([row for words in texts for row in _features(words)])
    words = np.array(texts, dtype=object)
    before = np.column_stack([np.full(len(words), None), words[:, :-1]])
    for word, _ in counts.most_common(N_COMMON):
        pair = {f"is {word!r}": words == word, f"follows {word!r}": before == word}
        table = table.join(pd.DataFrame({name: found.ravel() for name, found in pair.items()}))
    return table


def _features(words: list[str]) -> list[dict[str, bool]]:
    rows = []
    for i, word in enumerate(words):
        so_far, is_word = "".join(words[:i]), word.strip().isalpha()
        n_open = so_far.count("“") - so_far.count("”")
        row = {name: bool(re.fullmatch(pattern, word)) for name, pattern in SPELLINGS.items()}
        row["inside quotes"] = n_open > 0 or so_far.count('"') % 2 == 1
        row["inside brackets"] = so_far.rfind("(") > so_far.rfind(")")
        row["repeated word"] = is_word and word in words[:i]
        row["a number came earlier"] = any(letter.isdigit() for letter in so_far)
        rows.append(row)
    return rows
