"""Yes-or-no features of each token, computed from the text by code."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from seesae.language.tokens import token_texts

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


def token_features(tokenizer: Any, tokens: Any) -> pd.DataFrame:
    """`features_of` ids that have no source text. The rows are those of `residual_stream`."""
    windows = [token_texts(tokenizer, ids) for ids in tokens]
    leads = ["".join(words[:i]) for words in windows for i in range(len(words))]
    return features_of(windows, leads, commonest(windows))


def commonest(windows: list[list[str]]) -> list[str]:
    counts = Counter(word for words in windows for word in words if word.strip(" "))
    return [word for word, _ in counts.most_common(N_COMMON)]


def features_of(windows: list[list[str]], leads: list[str], common: list[str]) -> pd.DataFrame:
    """A row for each word of the windows. `leads` has the text that comes before each.

    The columns are a token's spelling, its context, and for each `common` token, whether this is
    that one and whether it follows that one.
    """
    places = ((words[i], words[:i]) for words in windows for i in range(len(words)))
    table = pd.DataFrame(_features(*at, lead) for at, lead in zip(places, leads, strict=True))
    words = np.array([word for words in windows for word in words], dtype=object)
    before = np.array([word for words in windows for word in [None, *words][:-1]], dtype=object)
    for word in common:
        pair = {f"is {word!r}": words == word, f"follows {word!r}": before == word}
        table = table.join(pd.DataFrame(pair))
    return table


def _features(word: str, earlier: list[str], lead: str) -> dict[str, bool]:
    row = {name: bool(re.fullmatch(pattern, word)) for name, pattern in SPELLINGS.items()}
    row["inside quotes"] = bool(_IN_QUOTES.search(lead))
    row["inside brackets"] = lead.rfind("(") > lead.rfind(")")
    row["repeated word"] = word.strip().isalpha() and word in earlier
    row["a number came earlier"] = any(map(str.isdigit, "".join(earlier)))
    return row
