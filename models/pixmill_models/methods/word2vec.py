"""Word2Vec, as GAN-W trains it. This is the only module that needs gensim."""

from collections.abc import Sequence

import numpy as np

from pixmill_models.pixels import Vectors
from pixmill_models.runtime.errors import ModelError

try:
    from gensim.models import Word2Vec
    from gensim.models.callbacks import CallbackAny2Vec
except ImportError as error:
    raise ModelError(
        "gan-w learns its words with gensim, which is not installed: it has no release for Python "
        "3.14 or later. Train it, or add words, on Python 3.11 to 3.13. Any Python can serve it."
    ) from error

# Word2Vec reads the sentences until it has seen about this many words.
WORDS_READ = 500_000


class FreezeContexts(CallbackAny2Vec):  # type: ignore[misc]
    """Puts rows of the second layer back after each epoch: gensim can lock only the first."""

    def __init__(self, rows: list[int], contexts: Vectors) -> None:
        self._rows = rows
        self._contexts = contexts

    def on_epoch_end(self, model: Word2Vec) -> None:
        model.syn1neg[self._rows] = self._contexts


def untrained(sentences: Sequence[Sequence[str]], *, width: int, seed: int) -> Word2Vec:
    # Labels have no order, so the window takes in all of an image's. One thread keeps it seeded.
    model = Word2Vec(
        vector_size=width,
        sg=1,
        window=100,
        shrink_windows=False,
        min_count=1,
        sample=0,
        workers=1,
        seed=seed,
    )
    model.build_vocab(sentences)
    return model


def train(model: Word2Vec, sentences: Sequence[Sequence[str]], *callbacks: FreezeContexts) -> None:
    # In a repeated sentence a word is its own context too. Words that occur together then get
    # similar vectors, and an image with only one label still contributes.
    twice = [[*sentence, *sentence] for sentence in sentences]
    epochs = int(np.clip(WORDS_READ / sum(map(len, twice)), 1, 100))
    model.train(twice, total_examples=len(sentences), epochs=epochs, callbacks=callbacks)
