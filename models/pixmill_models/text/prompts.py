"""The default prompts. Each is part of the name of the model that uses it."""

WORD = "a photo of a {}."
CAPTION = "Write a short one-sentence caption for this photo."
