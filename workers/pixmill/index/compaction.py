"""Keeping the table quick: few files, and an index on each column that is searched."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from lancedb.index import FTS, BTree, IvfRq, LabelList

from pixmill.index import erasure
from pixmill.index.migration import is_outdated, migrate
from pixmill.index.rows import VECTOR, has_vector
from pixmill.index.store import Index, Table, translating
from pixmill.index.words import WORDS

# Fewer rows than this are searched exactly, with no index.
FEWEST_INDEXED = 8192
PARTITION_ROWS = 4096
# The partitions are drawn again when they have grown this many times over.
GROWTH = 8
# Bits to a number. A search scans the first bit of each, and ranks the best with the rest.
BITS = 7
FILE_ROWS = 32_768
SCALAR_INDEXES = {
    "key": BTree(),
    "tags": LabelList(),
    # The column holds finished tokens.
    WORDS: FTS(
        lower_case=False,
        stem=False,
        remove_stop_words=False,
        ascii_folding=False,
        max_token_length=None,
        num_workers=1,
    ),
}

Lock = Callable[[], AbstractContextManager[object]]


def compact(index: Index, table: Table, *, lock: Lock = nullcontext, purge: bool = False) -> None:
    """With `purge`, no file keeps a deleted row. `lock` takes the write lock."""

    def rewrite_files() -> None:
        index.dataset(table).optimize.compact_files(
            target_rows_per_fragment=FILE_ROWS,
            # Rewriting a file also rewrites its part of the vector index.
            materialize_deletions_threshold=0.0 if purge else 0.5,
            num_threads=1,
        )

    with translating():
        if is_outdated(table):
            with lock():
                migrate(index, table)
        try:
            rewrite_files()
        except (OSError, RuntimeError):
            # A write changed one of those files meanwhile. This time writes wait.
            with lock():
                rewrite_files()
        table.checkout_latest()
        if table.count_rows() >= FEWEST_INDEXED:
            _extend_indexes(index, table)
        if purge:
            _purge_indexes(index, table)
        table.checkout_latest()


def drop_unused_vectors(table: Table, in_use: Collection[str]) -> None:
    """Needs the write lock."""
    with translating():
        table.checkout_latest()
        for name in table.schema.names:
            is_retired = name.startswith(VECTOR) and name not in in_use
            if is_retired and not table.count_rows(has_vector(name)):
                table.drop_columns([name])


def _extend_indexes(index: Index, table: Table) -> None:
    existing = {one.columns[0]: one for one in table.list_indices()}
    for column, config in SCALAR_INDEXES.items():
        if column not in existing:
            table.create_index(column, config=config)
        elif existing[column].num_unindexed_rows:
            index.dataset(table).optimize.optimize_indices(index_names=[existing[column].name])
    for column in (name for name in table.schema.names if name.startswith(VECTOR)):
        rows, dataset = table.count_rows(has_vector(column)), index.dataset(table)
        stats = dataset.stats.index_stats(existing[column].name) if column in existing else None
        if stats and 0 < rows < GROWTH * PARTITION_ROWS * stats["indices"][0]["num_partitions"]:
            _add_segment(dataset, stats)
        elif rows >= FEWEST_INDEXED:
            partitions = IvfRq(
                distance_type="dot",
                num_partitions=rows // PARTITION_ROWS,
                num_bits=BITS,
                sample_rate=64,
                max_iterations=15,
            )
            table.create_index(column, config=partitions)


def _purge_indexes(index: Index, table: Table) -> None:
    table.checkout_latest()
    for one in table.list_indices():
        column, dataset = one.columns[0], index.dataset(table)
        if not erasure.lists_lost_files(dataset, one.name):
            continue
        is_scalar = column in SCALAR_INDEXES
        if table.count_rows(None if is_scalar else has_vector(column)) < FEWEST_INDEXED:
            table.drop_index(one.name)
        elif is_scalar:
            table.create_index(column, config=SCALAR_INDEXES[column], replace=True)
        elif merging := erasure.segments_to_merge(dataset, one.name, column):
            dataset.optimize.optimize_indices(index_names=[one.name], num_indices_to_merge=merging)
    erasure.forget_last_deletion(index.dataset(table))


def _add_segment(dataset: Any, stats: dict[str, Any]) -> None:
    """Segments merge as the digits of a counter carry: they stay few, and are seldom rewritten."""
    if not (rows := stats["num_unindexed_rows"]):
        return
    sizes, merging = list(stats["num_indexed_rows_per_delta"]), 0
    while sizes and sizes[-1] <= 4 * rows:
        rows += sizes.pop()
        merging += 1
    dataset.optimize.optimize_indices(index_names=[stats["name"]], num_indices_to_merge=merging)
