"""GAN-W's word vectors: Word2Vec, with each image's labels as one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from gensim.models import Word2Vec
from gensim.models.callbacks import CallbackAny2Vec

from pixmill_models.pixels import Vectors, unit

WIDTH = 500
# Word2Vec reads the sentences until it has seen about this many words.
WORDS_READ = 500_000


@dataclass(frozen=True, kw_only=True)
class WordTable:
    words: list[str]
    # (words, WIDTH) each: Word2Vec's two layers. The second is kept for adding words.
    vectors: Vectors
    contexts: Vectors
    # (WIDTH,): the mean of the first words' vectors, which says nothing about any of them.
    centre: Vectors

    @classmethod
    def trained(cls, sentences: Sequence[Sequence[str]], *, seed: int) -> Self:
        model = _word2vec(sentences, seed)
        _train(model, sentences)
        words = sorted(model.wv.index_to_key)
        rows = [model.wv.get_index(word) for word in words]
        vectors, contexts = model.wv.vectors[rows], model.syn1neg[rows]
        centre = vectors.mean(axis=0) if len(words) > 1 else 0 * vectors[0]
        return cls(words=words, vectors=vectors, contexts=contexts, centre=centre)

    def with_words(self, sentences: Sequence[Sequence[str]], *, seed: int) -> Self:
        """With the new words of `sentences` placed among the old ones, which do not move."""
        model = _word2vec([self.words, *sentences], seed)
        old = [model.wv.get_index(word) for word in self.words]
        model.wv.vectors[old], model.syn1neg[old] = self.vectors, self.contexts
        model.wv.vectors_lockf = np.ones(len(model.wv), np.float32)
        model.wv.vectors_lockf[old] = 0
        _train(model, sentences, _FreezeContexts(old, self.contexts))
        words = sorted(set(model.wv.index_to_key) - set(self.words))
        new = [model.wv.get_index(word) for word in words]
        return replace(
            self,
            words=self.words + words,
            vectors=np.concatenate([self.vectors, model.wv.vectors[new]]),
            contexts=np.concatenate([self.contexts, model.syn1neg[new]]),
        )

    def directions(self) -> Vectors:
        """(words, WIDTH), of unit length: the generator's targets."""
        return unit(self.vectors - self.centre)


class _FreezeContexts(CallbackAny2Vec):  # type: ignore[misc]
    """Puts rows of the second layer back after each epoch: gensim can lock only the first."""

    def __init__(self, rows: list[int], contexts: Vectors) -> None:
        self._rows = rows
        self._contexts = contexts

    def on_epoch_end(self, model: Word2Vec) -> None:
        model.syn1neg[self._rows] = self._contexts


def _word2vec(sentences: Sequence[Sequence[str]], seed: int) -> Word2Vec:
    # Labels have no order, so the window takes in all of an image's. One thread keeps it seeded.
    model = Word2Vec(
        vector_size=WIDTH,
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


def _train(
    model: Word2Vec, sentences: Sequence[Sequence[str]], *callbacks: _FreezeContexts
) -> None:
    # In a repeated sentence a word is its own context too. Words that occur together then get
    # similar vectors, and an image with only one label still contributes.
    twice = [[*sentence, *sentence] for sentence in sentences]
    epochs = int(np.clip(WORDS_READ / sum(map(len, twice)), 1, 100))
    model.train(twice, total_examples=len(sentences), epochs=epochs, callbacks=callbacks)
