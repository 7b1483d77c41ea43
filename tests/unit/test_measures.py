import random

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from sklearn import metrics

from pixmill_models.evaluation.measures.captions import score_captions
from pixmill_models.evaluation.measures.retrieval import rank, score_rankings
from pixmill_models.evaluation.measures.tags import score_matrix, score_tags


def test_f1_is_the_harmonic_mean_of_the_mean_precision_and_the_mean_recall():
    given = [["sky"], ["sky", "sea"], []]
    truth = [["sky"], ["sea"], ["sea", "owl"]]

    scores = score_tags(given, truth)

    # Precision and recall: sky 1/2 and 1, sea 1 and 1/2, owl 0 and 0.
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((0.5, 0.5, 0.5))
    assert (scores.mean_f1, scores.cmd) == pytest.approx((4 / 9, 1 / 3))


def test_a_tag_that_no_image_should_have_spoils_only_the_exact_matches():
    scores = score_tags([["sky", "owl"], ["sky"]], [["sky"], ["sky"]])
    assert (scores.f1, scores.cmd) == (1, 0.5)


def test_the_measures_for_tags_agree_with_scikit_learn():
    predicted, true = np.random.default_rng(0).random((2, 300, 6)) < [0.0, 0.1, 0.2, 0.3, 0.2, 0.1]
    true[:5, 0] = True
    theirs = metrics.precision_recall_fscore_support(
        true, predicted, average="macro", zero_division=0
    )
    ours = score_matrix(predicted, true)
    assert (ours.precision, ours.recall, ours.mean_f1) == pytest.approx(theirs[:3])
    assert ours.cmd == pytest.approx(metrics.accuracy_score(true, predicted))


def test_map_agrees_with_scikit_learn_and_a_query_does_not_find_itself():
    chance = np.random.default_rng(0)
    vectors, classes = chance.normal(size=(60, 8)), chance.integers(4, size=60)
    labels = np.eye(4, dtype=bool)[classes]
    hits = [np.delete(classes == classes[query], query) for query in range(60)]
    cosines = [np.delete(vectors @ vectors[query], query) for query in range(60)]

    scores = score_rankings(rank(vectors, labels, vectors, labels, itself=list(range(60))))

    assert scores["map"] == pytest.approx(
        np.mean([*map(metrics.average_precision_score, hits, cosines)])
    )
    first = [hit[np.argsort(-cosine)[:20]] for hit, cosine in zip(hits, cosines, strict=True)]
    assert scores["precision_at_20"] == pytest.approx(np.mean(first))
    assert scores["recall_at_100"] == 1


def test_bleu_and_cider_agree_with_the_coco_benchmark_whatever_the_case_and_punctuation():
    chance = random.Random(0)

    def sentence():
        return " ".join(chance.choices(["a", "dog", "runs", "red"], k=chance.randint(4, 12)))

    written = {image: [sentence()] for image in range(40)}
    references = {image: [sentence() for _ in range(chance.randint(1, 5))] for image in written}

    typed = [f"{text.capitalize()}, ." for (text,) in written.values()]
    ours = score_captions(typed, list(references.values()))

    bleu, _ = Bleu(4).compute_score(references, written, verbose=0)
    cider, _ = Cider().compute_score(references, written)
    assert list(ours.values()) == pytest.approx([*bleu, cider])
