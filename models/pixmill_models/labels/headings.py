"""What people call their columns. Each pattern matches a whole `plain` heading."""

import re

from pixmill_models.labels.examples import as_label

_PICTURE = r"(image|img|photo|picture|pic)s?"
_NUMBER = r"( ?#?\d+)?"

IMAGE = re.compile(
    rf"{_PICTURE}( ?(id|file|url|uri))?|files?|fname"
    rf"|(({_PICTURE}|s3|object|relative|full) ?)?(file ?)?(path|key|uri)s?"
    rf"|({_PICTURE} ?(file ?)?|file ?)names?"
)
# In these two, the group `word` is the same for columns that belong together.
LABELS = re.compile(
    rf"({_PICTURE} ?)?(?P<word>label|tag|class|categor|keyword)(s|es|y|ies)?( ?names?)?{_NUMBER}"
)
CAPTIONS = re.compile(
    rf"({_PICTURE} ?)?(?P<word>caption|description|sentence|text|alt)s?( ?text)?{_NUMBER}"
)
# Row numbers, as pandas, R and people head them.
INDEX = re.compile(r"|unnamed: \d+|index|idx|id|row|row (id|number)|no|nr|#")
# Columns about a row rather than about its picture, unless they hold 0 and 1.
METADATA = re.compile(r"(note|comment|remark)s?|split|set|fold|date|source|author|width|height")


def plain(heading: str) -> str:
    """A heading without letter case, "(s)" or punctuation between its words."""
    words = re.sub(r"[_.-]|\(s\)", " ", as_label(heading))
    return " ".join(words.split()).strip("'*:").removeprefix("# ")


def is_known(heading: str) -> bool:
    return any(pattern.fullmatch(plain(heading)) for pattern in (IMAGE, LABELS, CAPTIONS))
