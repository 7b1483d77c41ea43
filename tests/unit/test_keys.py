from hypothesis import example, given
from hypothesis import strategies as st

from pixmill.results.config import Intake
from pixmill.storage.keys import hashed_prefix, image_key, mirrored_prefix, record_key

pieces = (
    st.sampled_from(["/", "//", ".", "..", ".json", " ", "\\", "é" * 130, "x" * 250]) | st.text()
)
keys = (
    st.lists(pieces, min_size=1, max_size=8)
    .map("".join)
    .filter(lambda key: 0 < len(key.encode()) <= 1024)
)


def test_an_ordinary_key_is_mirrored():
    assert (
        record_key("images", "trip/à la plage+1.jpg") == "records/images/trip/à la plage+1.jpg.json"
    )


@given(keys)
@example("k" * 1024)
@example("a/" * 502 + "b.jpg")
def test_every_record_key_is_one_that_minio_stores_and_lists(key):
    name = record_key("images", key)
    segments = name.split("/")
    assert name.startswith((mirrored_prefix("images"), hashed_prefix("images")))
    assert len(name.encode()) <= 1024
    assert all(0 < len(one.encode()) <= 255 and one not in (".", "..") for one in segments)
    assert not any(one.endswith(".json") for one in segments[:-1])


@given(keys)
def test_a_mirrored_name_leads_back_to_its_image(key):
    name = record_key("images", key)
    assert image_key("images", name) == (None if "/_hashed/images/" in name else key)


@given(st.sets(keys, min_size=2, max_size=8))
def test_two_images_never_share_a_record(some):
    assert len({record_key("images", key) for key in some}) == len(some)


def test_other_objects_are_not_taken_for_records():
    for name in ("records/images/notes.txt", "records/images/.json", "records/other/a.jpg.json"):
        assert image_key("images", name) is None


short = st.text("ab/", max_size=3)


@given(st.lists(short.filter(bool), max_size=4), short, short)
def test_listing_prefixes_see_each_included_key_exactly_once(include, prefix, rest):
    intake, key = Intake(since=0, include=include), prefix + rest
    seen = sum(key.startswith(root) for root in intake.prefixes_under(prefix))
    assert seen == intake.covers(key)
