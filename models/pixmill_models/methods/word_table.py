"""GAN-W's word vectors: Word2Vec, with each image's labels as one sentence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pixmill_models.pixels import Vectors, unit

WIDTH = 500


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
        from pixmill_models.methods import word2vec

        model = word2vec.untrained(sentences, width=WIDTH, seed=seed)
        word2vec.train(model, sentences)
        words = sorted(model.wv.index_to_key)
        rows = [model.wv.get_index(word) for word in words]
        vectors, contexts = model.wv.vectors[rows], model.syn1neg[rows]
        centre = vectors.mean(axis=0) if len(words) > 1 else 0 * vectors[0]
        return cls(words=words, vectors=vectors, contexts=contexts, centre=centre)

    def with_words(self, sentences: Sequence[Sequence[str]], *, seed: int) -> Self:
        """With the new words of `sentences` placed among the old ones, which do not move."""
        from pixmill_models.methods import word2vec

        model = word2vec.untrained([self.words, *sentences], width=WIDTH, seed=seed)
        old = [model.wv.get_index(word) for word in self.words]
        model.wv.vectors[old], model.syn1neg[old] = self.vectors, self.contexts
        model.wv.vectors_lockf = np.ones(len(model.wv), np.float32)
        model.wv.vectors_lockf[old] = 0
        word2vec.train(model, sentences, word2vec.FreezeContexts(old, self.contexts))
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
