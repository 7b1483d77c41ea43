"""Process plumbing: logs, background loops, child processes and health endpoints."""
