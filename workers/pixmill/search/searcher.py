"""Finding images by words, by another image, or by filters alone."""

import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pixmill.app import App
from pixmill.errors import BadRequest
from pixmill.index import reading
from pixmill.index.filters import Filters, quoted
from pixmill.index.handover import is_complete
from pixmill.index.store import Index, Table
from pixmill.results.config import Config, Models
from pixmill.results.vectors import decode_vector
from pixmill.search.hits import Hit, Page, Paging, check_query
from pixmill.search.query_file import file_vector
from pixmill.search.ranking import Group, rank
from pixmill.storage.keys import as_key
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.pixels import Vectors
from pixmill_models.runtime.names import Role
from pixmill_models.text.queries import (
    IMAGE_THRESHOLDS,
    NO_THRESHOLDS,
    MatchThresholds,
    TextQueries,
)

Answer = TypeVar("Answer")

MAX_RANK = 10_000

_loading = threading.Lock()
_text_queries = lru_cache(maxsize=1)(TextQueries)


def text_queries(backbone: Checkpoint) -> TextQueries:
    with _loading:
        return _text_queries(backbone)


class Searcher:
    """Runs searches. With `weak`, they also return images too distant to count as matches."""

    def __init__(self, app: App) -> None:
        self._app = app
        self.index = Index(app)
        self._scanning = threading.Lock()
        self._answers: dict[object, tuple[object, Any]] = {}
        # The config revision and models digest at which every image had the embedder's vector.
        self._embedder_digest: str | None = None

    def browse(self, filters: Filters, paging: Paging) -> Page:
        with self.index.searching() as table:
            if table is None:
                return Page(total=0)
            ids = self._cached(reading.newest_first, table, filters)
            records = reading.records_of(table, ids.slice(paging.offset, paging.limit).to_pylist())
        more = paging.offset + paging.limit < len(ids)
        return Page(hits=[Hit.of(record) for record in records], more=more, total=len(ids))

    def tags(self, filters: Filters) -> list[tuple[str, int]]:
        with self.index.searching() as table:
            return [] if table is None else self._cached(reading.tag_counts, table, filters)

    def by_text(self, text: str, filters: Filters, paging: Paging, *, weak: bool = False) -> Page:
        check_query(text)
        backbone, text = self.config().models.search_backbone, as_key(text)
        query, where = text_queries(backbone).query(text), filters.sql()
        return self.by_vector(
            backbone.name, query.vector, query.thresholds, where, paging, weak=weak, text=text
        )

    def by_key(self, key: str, filters: Filters, paging: Paging, *, weak: bool = False) -> Page:
        """Find images like the one at `key`, which is itself left out."""
        record, config = self._app.records.existing(key), self.config()
        for model in self._similarity_models(config):
            if embedding := record.embedding_by(model):
                vector, where = (
                    decode_vector(embedding.vector),
                    filters.sql(f"key != {quoted(key)}"),
                )
                thresholds = _image_thresholds(model, config.models)
                return self.by_vector(model, vector, thresholds, where, paging, weak=weak)
        why = f"it failed as {record.error.code}" if record.error else "it is waiting for a worker"
        raise BadRequest(f"'{key}' has no vector to search by: {why}.")

    def by_file(self, path: Path, filters: Filters, paging: Paging, *, weak: bool = False) -> Page:
        config = self.config()
        model = self._similarity_models(config)[0]
        vector = file_vector(self._app, path, model, config.models)
        return self.by_image_vector(model, vector, filters, paging, weak=weak)

    def by_image_vector(
        self, model: str, vector: Vectors, filters: Filters, paging: Paging, *, weak: bool = False
    ) -> Page:
        thresholds = _image_thresholds(model, self.config().models)
        return self.by_vector(model, vector, thresholds, filters.sql(), paging, weak=weak)

    def by_vector(
        self,
        model: str,
        vector: Vectors,
        thresholds: MatchThresholds,
        where: str | None,
        paging: Paging,
        *,
        weak: bool,
        text: str | None = None,
    ) -> Page:
        """With the `text` that the vector stands for, tags and file names match too."""
        end = paging.offset + paging.limit
        if end > MAX_RANK:
            raise BadRequest(f"A search goes down to rank {MAX_RANK:,}. Narrow it, or export.")
        with self.index.searching() as table:
            if table is None:
                return Page(model=model)
            threshold = thresholds.among(table.count_rows())
            # One more than the page, to tell whether another follows.
            found = rank(
                table, model, vector, threshold=threshold, text=text, where=where, count=end + 1
            )
            shown = [one for one in found if weak or one.group is not Group.WEAK]
            page = shown[paging.offset : end]
            records = reading.records_of(table, [one.row_id for one in page])
        hits = [
            Hit.of(record, score=round(one.score, 4), weak=one.group is Group.WEAK)
            for one, record in zip(page, records, strict=True)
        ]
        more = len(shown) > end and end < MAX_RANK
        return Page(hits=hits, more=more, has_weak=len(shown) < len(found), model=model)

    def config(self) -> Config:
        return self._app.config()

    def _cached(
        self, query: Callable[[Table, Filters], Answer], table: Table, filters: Filters
    ) -> Answer:
        """Run a query that scans the table, one at a time, and cache its last result."""
        cache_key = (table.name, table.version, filters)
        with self._scanning:
            if self._answers.get(query, [None])[0] != cache_key:
                self._answers[query] = cache_key, query(table, filters)
            answer: Answer = self._answers[query][1]
        return answer

    def _similarity_models(self, config: Config) -> list[str]:
        """The models whose vectors can find similar images, the preferred one first."""
        models = config.models
        backbones = [models.search_backbone.name, models.backbone.name]
        if choice := models.chosen.get(Role.EMBEDDER):
            with self.index.searching() as table:
                if table is not None and self._is_complete(table, config, choice.model):
                    return [choice.model, *backbones]
        return backbones

    def _is_complete(self, table: Table, config: Config, model: str) -> bool:
        models_digest, backbone = (
            f"{config.revision}:{config.models.models_digest}",
            config.models.search_backbone.name,
        )
        if self._embedder_digest != models_digest and is_complete(
            self._app.ledger, self._app.index_queue, table, config, model=model, replacing=backbone
        ):
            self._embedder_digest = models_digest
        return self._embedder_digest == models_digest


def _image_thresholds(model: str, models: Models) -> MatchThresholds:
    return (
        IMAGE_THRESHOLDS
        if model in (models.backbone.name, models.search_backbone.name)
        else NO_THRESHOLDS
    )
