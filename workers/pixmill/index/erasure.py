"""What rewriting the data files leaves of a deleted row.

Lance takes a row out of the indexes when it rewrites the row's file. A file that lost all its rows
is only forgotten, so their keys, words and vectors stay in the indexes until those are rebuilt.
"""

from typing import Any

from pixmill.index.rows import has_vector

# A key of the table's own config, whose value counts for nothing.
PURGED = "pixmill.purged"


def lists_lost_files(dataset: Any, name: str) -> bool:
    """Whether the scalar index `name` was built from a data file that is gone."""
    live = _fragments(dataset).keys()
    return any(segment.fragment_ids - live for segment in _segments(dataset, name))


def segments_to_merge(dataset: Any, name: str, column: str) -> int:
    """How many of a vector index's newest segments reach back to the first with a deleted row.

    A segment goes on listing a lost file after it is merged, so its rows are counted.
    """
    live, stats = _fragments(dataset), dataset.stats.index_stats(name)["indices"]
    sizes = {one["uuid"]: sum(part["size"] for part in one["partitions"]) for one in stats}
    segments = {one.uuid: one.fragment_ids for one in _segments(dataset, name)}
    for number, (uuid, size) in enumerate(sizes.items()):
        if segments[uuid] - live.keys():
            files = [live[one] for one in segments[uuid] & live.keys()]
            if size > sum(file.count_rows(has_vector(column)) for file in files):
                return len(sizes) - number
    return 0


def forget_last_deletion(dataset: Any) -> None:
    """A version holds the command that made it, and that of a deletion names the keys."""
    import lance

    last = dataset.read_transaction(dataset.version)
    if last and isinstance(last.operation, lance.LanceOperation.Delete):
        dataset.update_config({PURGED: str(dataset.version)})


def _fragments(dataset: Any) -> dict[int, Any]:
    return {one.fragment_id: one for one in dataset.get_fragments()}


def _segments(dataset: Any, name: str) -> list[Any]:
    return [part for one in dataset.describe_indices() if one.name == name for part in one.segments]
