import pytest

from pixmill_models.text.sentences import has_sentence, one_sentence, sentence_of, words_of


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (" A cat sleeps. It is grey.", "A cat sleeps."),
        ("a cat on a mat", "A cat on a mat."),
        ("A statue of St. Paul by J. Smith. It is tall.", "A statue of St. Paul by J. Smith."),
        ("A bottle of 1.5 litres. More", "A bottle of 1.5 litres."),
        ('A sign says "Stop. Wait." by a road. More', 'A sign says "Stop. Wait."'),
        ('"A cat sleeps."', "A cat sleeps."),
        ("In this image we can see a dog.", "A dog."),
        ("A cat\nA dog", "A cat."),
    ],
)
def test_a_caption_is_the_first_sentence(written, expected):
    assert one_sentence(written, finished=True) == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("A cat sits on a mat, next to a bowl and a sm", "A cat sits on a mat."),
        ("A cat sits on a mat next to the sm", "A cat sits on a mat."),
        ('A page of a book with "It was the best of', "A page of a book."),
    ],
)
def test_a_sentence_that_was_cut_off_keeps_its_whole_clauses(written, expected):
    assert one_sentence(written, finished=False) == expected


def test_writing_goes_on_until_the_next_sentence_begins():
    assert not has_sentence(" A bottle of 1.")
    assert has_sentence(" A bottle of wine. It")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A boy's T-shirt, size 3.5.", ["A", "boy's", "T-shirt", ",", "size", "3.5"]),
        ("Ein Hund läuft.", ["Ein", "Hund", "läuft"]),
        ("एक कुत्ता.", ["एक", "कुत्ता"]),
        ("犬が走る.", ["犬", "が", "走", "る"]),
    ],
)
def test_a_sentence_comes_apart_into_words_and_goes_together_again(text, words):
    assert words_of(text) == words
    assert sentence_of(words, finished=True) == text
