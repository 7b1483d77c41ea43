"""One batch, from its claim to its completion, and the stages that it can run."""
