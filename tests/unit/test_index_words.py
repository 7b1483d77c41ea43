# ruff: noqa: RUF001 - letters that look alike are the subject
import unicodedata

import numpy as np
import pyarrow as pa
import pytest

from harness.synthetic import made_record
from pixmill.index.words import has_label, has_text, words_of


def finds(folder, condition, key, tags=()):
    import lance

    words = words_of(made_record(key, "model", np.ones(2), tags=tags))
    return bool(lance.write_dataset(pa.table({"words": [words]}), folder).count_rows(condition))


@pytest.mark.parametrize(
    ("name", "found", "not_found"),
    [
        (
            "IMG_2041.JPG",
            ["img_2041", "IMG 2041.jpg", "2041", "IMG_204", "ＩＭＧ２０４１"],
            ["2042"],
        ),
        ("DSC00417.jpg", ["dsc", "417", "0417", "DSC_00417"], ["dsc 418"]),
        ("PXL_20240712_160311.jpg", ["20240712", "202407", "0712"], ["20240713"]),
        ("train/annasbirthday.png", ["birthday", "Birthd", "x/annasbirthday.png"], ["train"]),
        ("MyRedCar.jpg", ["car", "red car", "myredcar", "MyRedCar"], ["blue car"]),
        ("carnival in the rain.jpg", ["the", "rain carnival"], ["car", "train", "", "?!"]),
        (unicodedata.normalize("NFD", "Café Straße.jpg"), ["cafe", "CAFÉ", "strasse"], ["caff"]),
        ("Łódź, Tromsø.jpg", ["lodz", "tromso", "Łódź"], ["oslo"]),
        ("Ёлка в МОСКВЕ.jpg", ["елка", "москве"], ["ель"]),
        ("我的猫在东京2019.jpg", ["猫", "东京", "我的猫", "东京2019"], ["京东", "狗"]),
        ("ガラスの家.jpg", ["ガラス", "ｶﾞﾗｽ", "家"], ["カラス"]),
        (unicodedata.normalize("NFD", "서울에서.jpg"), ["서울"], ["부산"]),
        ("ทะเลภูเก็ต फूल.jpg", ["ภูเก็ต", "फूल"], ["แมว"]),
        (
            "red-28f0b864598a1291557bed248a998d4e.jpg",
            ["red", "28F0B864", "557bed", "red-28f0b864598a1291557bed248a998d4e.jpg"],
            ["bed", "248", "28f0b865", "black/red"],
        ),
        ("cat_1c2d3e4f-4bed-11ee-be56-0242ac120002.png", ["cat", "1c2d3e4f-4bed"], ["bed"]),
        ("it's 100%.jpg", ["it's", "100%"], ["') OR ('1'='1"]),
    ],
)
def test_a_file_name_is_found_by_its_parts(tmp_path, name, found, not_found):
    queries = [*found, *not_found]
    hits = [one for n, one in enumerate(queries) if finds(tmp_path / str(n), has_text(one), name)]
    assert hits == found


def test_a_tag_is_found_only_by_the_whole_of_it(tmp_path):
    tags = ["hot dog", "Crème_brûlée", "t-shirt", "C++", "猫", "🐈"]
    found = ["Hot  Dog", "creme brulee", "t shirt", "tshirt", "c++", "猫", "🐈"]
    queries = [*found, "dog", "hot", "c", "熊猫", "🐕", "'", "-", "a"]
    assert found == [
        one for n, one in enumerate(queries) if finds(tmp_path / str(n), has_label(one), "a", tags)
    ]
