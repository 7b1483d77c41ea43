"""Word lists, prompts, search queries and sentences."""
