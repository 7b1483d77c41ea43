"""Finding where each row's first sentence ends, with about one look at its text."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from pixmill_models.networks.smolvlm import MAX_TOKENS
from pixmill_models.text.sentences import has_sentence, may_close, may_hold_end, one_sentence

Tokens = NDArray[np.int64]


class Endings:
    """Tables over the vocabulary say where a sentence may have ended, and the text confirms it."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: Sequence[int], vocabulary: int) -> None:
        self._tokenizer = tokenizer
        self._end_tokens = set(end_tokens)
        texts = [self._text([token]) for token in range(vocabulary)]
        self._holds_end = np.array([may_hold_end(text) for text in texts])
        self._holds_end[list(end_tokens)] = True
        self._closes = np.array([may_close(text) for text in texts])
        # Some tokenizers drop the space that starts a text, so this asks in the middle of one.
        stop = self._tokenizer.encode(".", add_special_tokens=False).ids
        self._opens = np.array([may_hold_end(self._text([*stop, n])) for n in range(vocabulary)])

    def captions(self, tokens: Tokens, *, seen: int) -> dict[int, str]:
        """From (n, tokens so far), the caption of each row that has ended, by its number.

        No row had ended within the first `seen` tokens. What follows a row's end is ignored, so a
        caption does not depend on how long its batch goes on.
        """
        tokens = tokens[:, :MAX_TOKENS]
        may_end = self._holds_end[tokens]
        may_end[:, 1:] |= self._closes[tokens[:, :-1]] & self._opens[tokens[:, 1:]]
        may_end[:, MAX_TOKENS - 1 :] = True
        may_end[:, :seen] = False
        found: dict[int, str] = {}
        for row, place in np.argwhere(may_end).tolist():
            if row not in found and (text := self._caption(tokens[row, : place + 1])) is not None:
                found[row] = text
        return found

    def _caption(self, tokens: Tokens) -> str | None:
        text, is_full = self._text(tokens.tolist()), len(tokens) == MAX_TOKENS
        if is_full or tokens[-1] in self._end_tokens or has_sentence(text):
            return one_sentence(text, finished=not is_full)
        return None

    def _text(self, tokens: list[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))
