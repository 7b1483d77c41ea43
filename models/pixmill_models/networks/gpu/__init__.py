"""Keeping a GPU fed. All of it runs on CPU tensors too, but for streams, pinning and graphs."""
