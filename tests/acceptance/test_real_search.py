"""The default backbone judges everyday queries on real photos, with no servers."""

import pytest

from pixmill_models.backbone import embed_picture, load_backbone
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.decoding import decode
from pixmill_models.samples import sample_photos
from pixmill_models.text.queries import TextQueries


@pytest.fixture(scope="module")
def matches():
    backbone, queries = load_backbone(device="cpu"), TextQueries(SIGLIP2)
    vectors = {
        path.stem: embed_picture(backbone, decode(path.read_bytes(), side=backbone.square.side))
        for path in sample_photos()
    }

    def of(text):
        query = queries.query(text)
        threshold = query.thresholds.among(100)
        return [name for name, vector in vectors.items() if vector @ query.vector >= threshold]

    return of


@pytest.mark.parametrize(
    ("texts", "found"),
    [
        (["woman", "people", "Frau"], ["astronaut"]),
        (["animal", "猫", "a tabby cat stares into the camera"], ["chelsea"]),
        (["drink"], ["coffee"]),
        (["rocket launch"], ["rocket"]),
        (["giraffe", "象", "two boys play football on a beach"], []),
        (["IMG_2041", "cat.jpg"], []),
    ],
)
def test_broad_words_and_other_languages_match_and_absent_things_do_not(matches, texts, found):
    assert {text: matches(text) for text in texts} == dict.fromkeys(texts, found)
