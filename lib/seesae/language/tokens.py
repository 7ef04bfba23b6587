"""From texts to the token ids that a model was made for, and back."""

import warnings
from collections.abc import Sequence
from typing import Any

from seesae.checks import as_array, check_count
from seesae.language.activations import text_config

Ids = list[int]


def tokenize(tokenizer: Any, texts: Sequence[str], causal: bool) -> tuple[Ids, list[Ids], Ids]:
    """`head, bodies, tail`, where the model's input for a text is `head + body + tail`.

    That is what the tokenizer gives, with one start token: a `causal` model gets one if its
    tokenizer adds none, and a text that brings its own does not get a second. Nothing is cut, so
    any stretch of a body can stand between the head and the tail. Unknown tokens get a warning.
    """
    if isinstance(texts, str) or not len(texts) or not all(isinstance(t, str) for t in texts):
        raise ValueError("texts must be a list of one or more strings")
    texts = list(texts)
    bodies = tokenizer(texts, add_special_tokens=False, verbose=False).input_ids
    _refuse_empty(bodies)
    first = tokenizer(min(texts, key=len), return_special_tokens_mask=True, verbose=False)
    own = [i for i, added in enumerate(first.special_tokens_mask) if not added]
    head, tail = first.input_ids[: own[0]], first.input_ids[own[-1] + 1 :]
    if causal and not head:
        head = [_start_token(tokenizer)]
    for body in bodies:
        while head and body[: len(head)] == head:
            del body[: len(head)]
    _refuse_empty(bodies)
    _warn_of_unknown(tokenizer, bodies)
    return head, bodies, tail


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


def length_limit(model: Any, tokenizer: Any, max_tokens: int | None = None) -> int:
    """The most tokens that the model takes at once, special ones included, up to `max_tokens`."""
    limits = [tokenizer.model_max_length, 2**31]  # a tokenizer with no limit says 1e30
    if (positions := getattr(text_config(model), "max_position_embeddings", None) or 0) > 0:
        # RoBERTa and its kin count positions from after the pad token's number.
        pad = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
        limits.append(positions if pad is None else positions - pad - 1)
    if max_tokens is not None:
        check_count("max_tokens", max_tokens, least=3)  # two may be special
        limits.append(max_tokens)
    return int(min(limits))


def _start_token(tokenizer: Any) -> int:
    """Or else what separates documents, or lines."""
    known = [tokenizer.bos_token_id, tokenizer.eos_token_id, *tokenizer("\n").input_ids, 0]
    return next(token for token in known if token is not None)


def _refuse_empty(bodies: list[Ids]) -> None:
    if [] in bodies:
        raise ValueError(f"text {bodies.index([])} (counting from 0) has no tokens: leave it out")


def _warn_of_unknown(tokenizer: Any, bodies: list[Ids]) -> None:
    if tokenizer.unk_token_id in (tokenizer.bos_token_id, tokenizer.eos_token_id):
        return  # as in GPT-2, which spells everything in bytes
    counts = [body.count(tokenizer.unk_token_id) for body in bodies]
    if any(counts):
        warnings.warn(
            f"{100 * sum(counts) / sum(map(len, bodies)):.3g}% of the tokens are unknown to the "
            f"tokenizer, in {sum(map(bool, counts)):,} of {len(bodies):,} texts. The model sees "
            f"only {tokenizer.unk_token} there: if that is much, choose one made for these texts.",
            stacklevel=4,
        )
