"""Reading from the index: search, duplicates, exports and thumbnails."""
