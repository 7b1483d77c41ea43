"""The caption stage, which adds a sentence to a record that has its tags."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from pixmill.pipeline.network import Network, alone
from pixmill.pipeline.plan import Needs, Results
from pixmill.pipeline.special_images import caption_special
from pixmill.pipeline.stage import LoadedStage, LoadOptions
from pixmill.results import parts
from pixmill.results.config import Models
from pixmill.results.records import Record
from pixmill.stages import Stage
from pixmill.training.catalog import load_choice
from pixmill_models.captioner import load_captioner
from pixmill_models.runtime.names import Role
from pixmill_models.text.pages import PageDetector

# A change of tagger does not load the captioner again.
_load_captioner = lru_cache(maxsize=1)(load_captioner)


class CaptionNeeds:
    def __init__(self, models: Models) -> None:
        self.stage, self.models = Stage.CAPTION, models
        self.required: Sequence[str] = [models.caption_model]
        self.optional: Sequence[str] = []
        self.later: Sequence[Needs] = []

    def reusable(self, record: Record, *, is_redo: bool) -> Results:
        """Those of earlier captioners too, so that switching back runs no model."""
        return {} if is_redo else {caption.model: caption for caption in reversed(record.captions)}

    def parts(self, results: Results) -> dict[str, Any]:
        return {"caption": results[self.required[0]]}


def load_caption(models: Models, options: LoadOptions) -> LoadedStage:
    special = None
    if choice := models.chosen.get(Role.CAPTIONER):
        _load_captioner.cache_clear()
        captioner = load_choice(options.model_store, choice, options.device)
    else:
        # First, so that the text tower, if it is needed, is gone before the captioner loads.
        special = partial(caption_special, PageDetector(models.backbone, options.device))
        captioner = _load_captioner(
            models.captioner,
            prompt=models.caption_prompt,
            openings=models.caption_openings,
            device=options.device,
            precision=options.precision,
            threads=options.threads,
        )
    call = alone(parts.caption, captioner)
    network = Network(captioner, call, models, threads=options.threads, special=special)
    return LoadedStage(CaptionNeeds(models), [network], options.device)
