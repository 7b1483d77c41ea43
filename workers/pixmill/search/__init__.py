"""Asking the index: search, duplicates, exports and thumbnails."""
