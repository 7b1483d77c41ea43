import pytest

from pixmill.results.config import default_models, models_with_settings
from pixmill.settings import Settings
from pixmill_models.runtime.errors import ModelError
from pixmill_models.runtime.names import Role
from pixmill_models.text.words import MAX_WORDS, RECIPE, RIVALS, builtin_words, read_words

CLEAN = ["red fox", "café", "owl"]


@pytest.mark.parametrize(
    "text",
    [
        "red fox\ncafé\nowl",
        "\ufeffred fox\r\ncafé\r\nowl\r\n",
        "\n\nred  fox \n\n café\n\nowl\nOwl\n\n",
        "# My words\n\nred fox\ncafé\nowl\n",
        "Labels\nred fox\ncafé\nowl\n",
        "red fox, café, owl\n",
        "red fox;café;owl",
        "red fox\tcafé\towl",
        '"red fox",,\n"café",,\n,,\n"owl",,\n',
        "red fox\uff0ccafé、owl。",
        "red fox、café\nowl",
        "“red fox”\n„café“\n« owl »",
        "「red fox」、「café」、「owl」",
        "sep=;\r\nred fox;\r\ncafé;\r\nowl;",
        '"sep=,"\nWords\nred fox\ncafé\nowl',
        "red fox\ncafe\u0301\ncafé\nowl",
        "\u200bred\u00a0fox\u200b\nca\u00adfé\u200e\n\u200b\n\ufeffo\u200dwl\u200c\n\u200b\nowl",
    ],
)
def test_a_list_as_people_save_it_gives_the_clean_one(tmp_path, text):
    (tmp_path / "words").write_text(text, encoding="utf-8", newline="")
    assert read_words(tmp_path / "words") == CLEAN


def test_a_word_keeps_the_spelling_that_it_has_first(tmp_path):
    kept = ["Straße", "iPhone", "1.5 l bottle", "-10 degrees", "say “cheese”", "می\u200cخرم"]
    (tmp_path / "words").write_text("\n".join([*kept, "IPHONE", "Hund / straße"]))
    assert read_words(tmp_path / "words") == [*kept, "Hund / Straße"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "0 words"),
        (b"fox,12\nowl,7\n", "line 1, has 2 columns"),
        (b"Animals of the north\n\nfox\nowl\nelk\n", "line 1, may be a title"),
        (b"Animals of the north\nword\nfox\nowl\n", "line 1, may be a title"),
        (b'["fox", "owl"]', "line 1, is more than a plain word"),
        (b"#fox\n#owl", "line 1, is more than a plain word"),
        (b"- fox\n- owl", "line 1, is more than a plain word"),
        (b"1. fox\n2. owl", "line 1, is more than a plain word"),
        (b"-fox\n-owl", "line 1, is more than a plain word"),
        (b"1.fox\n2.owl", "line 1, is more than a plain word"),
        (b"fox\n(2)owl", "line 2, is more than a plain word"),
        ("•fox\n•owl".encode(), "line 1, is more than a plain word"),
        ("1、猫\n2、狗".encode(), "line 1, is more than a plain word"),
        ("动物\uff1a猫、狗".encode(), "line 1, is more than a plain word"),
        ("\u2018fox\u2019\n\u2018owl\u2019".encode(), "line 1, is more than a plain word"),
        (b"0 fox\n1 owl", "line 1, is more than a plain word"),
        (b"'fox'\n'owl'", "line 1, is more than a plain word"),
        (b"fox\nowl # a bird", "line 2, is more than a plain word"),
        (b"fox\nBirds:\nowl", "line 2, is more than a plain word"),
        (rb"{\rtf1\ansi fox}", "line 1, is more than a plain word"),
        ("café".encode("cp1252"), "not UTF-8"),
        ("fox".encode("utf-16-le"), "not UTF-8"),
        (b"x" * 200_000, "over 100 characters"),
        ("\n".join(map(str, range(MAX_WORDS + 1))).encode(), "20,001 words"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unclear_list_is_refused_with_the_reason(tmp_path, content, reason):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises(ModelError, match=reason):
        read_words(tmp_path / "words")


def test_a_fleet_keeps_its_recipe_until_someone_changes_its_words_or_its_tagger(tmp_path):
    old = default_models().model_copy(update={"words": ["hund", "katze"], "word_recipe": 1})

    def restarted_with(text):
        (tmp_path / "words").write_text(text)
        return models_with_settings(old, Settings(words=str(tmp_path / "words")))

    assert restarted_with("Hund\nKatze").models_digest == old.models_digest
    changed = restarted_with("Hund\nMaus")
    assert (changed.words, changed.word_recipe) == (["Hund", "Maus"], RECIPE)
    assert old.with_choices({Role.TAGGER: None}).word_recipe == RECIPE
    assert old.with_choices({Role.CAPTIONER: None}).word_recipe == 1


def test_the_builtin_list_is_about_a_thousand_words_and_guesses_nothing_sensitive():
    words = [word for entry in builtin_words() for word in entry.split(RIVALS)]
    sensitive = {"asian", "african", "indian", "muslim", "christian", "jewish", "monk", "nun"}
    sensitive |= {"priest", "prayer", "hijab", "gay", "pride", "couple", "pregnant", "disabled"}
    sensitive |= {"wheelchair", "patient", "hospital", "elderly", "man", "woman", "protest"}
    assert 900 < len(words) == len(set(words)) < 1100
    assert not sensitive & {part for word in words for part in word.split()}
