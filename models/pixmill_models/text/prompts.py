"""The default prompts. Each is part of the name of the model that uses it."""

from pixmill_models.checkpoints import Checkpoint

WORD = "a photo of a {}."
CAPTION = "Describe the scene in one short sentence."
# The 256M model does better with this one.
SMALL_MODEL_CAPTION = "Write a short one-sentence caption for this photo."
# The model opens its caption with the likeliest of these. Left free, it often gives a title
# ("Black and white."), or answers a question that nobody asked.
OPENINGS = ("A", "An", "Two", "Three", "Four")

# Of the 256M model's language model.
SMALL_MODEL_WIDTH = 576


def caption_prompt(checkpoint: Checkpoint) -> str:
    """The best one for a SmolVLM. It goes by size, so a copy in a folder gets the same."""
    language = checkpoint.read_json("config.json").get("text_config", {})
    return SMALL_MODEL_CAPTION if language.get("hidden_size") == SMALL_MODEL_WIDTH else CAPTION
