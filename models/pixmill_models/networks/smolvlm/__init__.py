"""SmolVLM: SigLIP's image tower, whose tokens a small Llama reads as part of a prompt."""

# Writing stops at the end of the first sentence, so this costs time only for one that rambles.
FEWEST_TOKENS, MAX_TOKENS = 3, 64
