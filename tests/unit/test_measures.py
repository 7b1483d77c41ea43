import pytest

from pixmill_models.measures import score_tags


def test_f1_is_the_harmonic_mean_of_the_mean_precision_and_the_mean_recall():
    given = [["sky"], ["sky", "sea"], []]
    truth = [["sky"], ["sea"], ["sea", "owl"]]

    scores = score_tags(given, truth, ["sky", "sea", "owl"])

    # Precision and recall: sky 1/2 and 1, sea 1 and 1/2, owl 0 and 0.
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((0.5, 0.5, 0.5))
    assert (scores.mean_f1, scores.cmd) == pytest.approx((4 / 9, 1 / 3))
