import lancedb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lancedb.index import BTree, LabelList

from pixmill.errors import BadRequest
from pixmill.index.filters import Filters, folded, key_in

AWKWARD = st.text(st.sampled_from([*"a'\"\\%_`; -/*()é\n\0", "\U0010ffff"]), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2014", "2014"),
        (" 2014-7 ", "2014-07"),
        ("2014/07/12", "2014-07-12"),
        ("2014:07:12 18:03:11", "2014-07-12T18:03:11"),
        ("2014-07-12t8:03", "2014-07-12T08:03"),
    ],
)
def test_a_date_is_read_as_people_write_it(typed, meant):
    assert Filters.parse(since=typed).since == meant


@pytest.mark.parametrize("typed", ["07/12/2014", "2014-13", "2014-02-30", "July", "2014' OR ''='"])
def test_an_ambiguous_or_impossible_date_is_refused(typed):
    with pytest.raises(BadRequest, match="not a date"):
        Filters.parse(until=typed)


def test_dates_the_wrong_way_round_are_refused_but_a_month_within_a_year_is_not():
    assert Filters.parse(since="2014-07", until="2014").until == "2014"
    with pytest.raises(BadRequest, match="wrong way round"):
        Filters.parse(since="2015", until="2014-12")


@settings(max_examples=25)
@given(st.lists(AWKWARD, min_size=1, max_size=12, unique=True), st.booleans())
def test_keys_and_tags_stay_text_in_a_filter(keys, is_indexed):
    rows = [{"key": key, "tags": [folded(f"t{key}")]} for key in keys]
    table = lancedb.connect("memory://").create_table("rows", rows, mode="overwrite")
    if is_indexed:
        table.create_index("key", config=BTree())
        table.create_index("tags", config=LabelList())

    def found(where):
        return {row["key"] for row in table.search().where(where).to_list()}

    for key in keys[:4]:
        assert found(key_in([key])) == {key}
        assert found(Filters.parse(prefix=key).sql()) == {k for k in keys if k.startswith(key)}
        alike = {other for other in keys if folded(f"t{other}") == folded(f"t{key}")}
        assert found(Filters.parse(tags=[f"T{key}"]).sql()) == alike
