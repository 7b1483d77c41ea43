"""Sentences: making a whole one of what a model wrote, and taking one apart into words."""

import re

# A full stop that ends a sentence: not that of an initial, a title or a decimal number.
_END = re.compile(
    r"""(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|Mt|No|Jr|Sr|vs))(?<!\bMrs)[.!?]+["'”)]*(?=\s)|\n"""
)
# Every match of `_END` has one of these, whatever pieces the text comes in.
_LAST_MARKS = ".!?\"'”)\ufffd"
_MAY_END = re.compile(rf"[{_LAST_MARKS}][\s\ufffd]|\n")
_PREAMBLE = re.compile(
    r"^(?:in (?:this|the) (?:image|picture|photo),? (?:(?:i|we) can see |there (?:is|are) )?"
    r"|(?:this|the) (?:image|picture|photo) (?:shows|depicts|features) )",
    re.IGNORECASE,
)
# Words that a sentence cannot end on.
_DANGLING = re.compile(
    r"(?:\s+(?:a|an|the|and|or|but|of|in|on|at|to|by|for|from|with|is|are|has|have|that|which"
    r"|while|its|his|her|their|as|near|next|some))+$"
)
# Chinese and Japanese, which are written without spaces, go a character at a time.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
# Letters, digits, and the marks that Indic scripts, Thai, Arabic and Hebrew put on letters.
_LETTERS = rf"(?:(?![{_UNSPACED}\u060c\u061f\u0964])[\w\u0300-\u036f\u0591-\u0eff])+"
_WORD = re.compile(rf"[{_UNSPACED},]|{_LETTERS}(?:['\u2019.-]{_LETTERS})*")
_NO_SPACE = re.compile(rf" (?=,)|(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


def words_of(text: str) -> list[str]:
    """Its words and commas."""
    return _WORD.findall(text)


def sentence_of(words: list[str], *, finished: bool) -> str:
    return one_sentence(_NO_SPACE.sub("", " ".join(words)), finished=finished)


def has_sentence(text: str) -> bool:
    """Whether a first sentence has ended, so that there is no need to write on."""
    return _sentence_end(text.lstrip()) is not None


def may_hold_end(piece: str) -> bool:
    """Whether `has_sentence` could turn true within this piece of a text, whatever came before.

    A piece may have half a character at either end, which shows as U+FFFD.
    """
    return _MAY_END.search(piece) is not None


def may_close(piece: str) -> bool:
    """Whether white space after this piece of a text could make `has_sentence` true."""
    return piece[-1:] in _LAST_MARKS


def one_sentence(text: str, *, finished: bool) -> str:
    """The first sentence of `text`. If the model was stopped inside it, its whole clauses."""
    text = text.strip()
    end = _sentence_end(text + " ")
    if end:
        text = text[:end]
    elif not finished:
        if text.count('"') % 2:
            text = text.rpartition('"')[0]
        whole_clauses = text.rpartition(", ")[0] or text.rpartition(" ")[0] or text
        text = _DANGLING.sub("", whole_clauses)
    text = text.strip()
    if text.startswith('"') and text.endswith('"') and text.count('"') == 2:
        text = text[1:-1]
    text = " ".join(_PREAMBLE.sub("", text).split()).rstrip(",;: ")
    if text and not text.rstrip("\"'”)").endswith((".", "!", "?")):
        text += "."
    return text[:1].upper() + text[1:]


def _sentence_end(text: str) -> int | None:
    """Where the first sentence ends, passing over full stops inside a quotation."""
    ends = (match.end() for match in _END.finditer(text))
    return next((end for end in ends if text.count('"', 0, end) % 2 == 0), None)
