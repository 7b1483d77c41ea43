"""A worker: one Celery pool for each stage that it serves, and their metrics on one port.

Each stage has processes of its own, so a caption under way never stands before a new upload.
"""
