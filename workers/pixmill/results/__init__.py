"""What the results bucket stores: records, the config and trained models."""
