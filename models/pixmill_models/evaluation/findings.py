"""What an evaluation found."""

from dataclasses import dataclass

from pixmill_models.sources import Labelled

MAX_MISTAKES = 100


@dataclass(frozen=True, kw_only=True)
class Mistake:
    image: Labelled
    # What is wrong, as headings and their texts.
    notes: list[tuple[str, str]]
    # For retrieval: what was found, and whether each is a hit.
    matches: tuple[tuple[Labelled, bool], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Findings:
    # The SHA-256 of each image that was scored.
    digests: list[str]
    measures: dict[str, float]
    # A row for each label, worst first: `label`, `images`, and its measures.
    labels: list[dict[str, str | float]]
    # Worst first, and at most MAX_MISTAKES.
    mistakes: list[Mistake]
