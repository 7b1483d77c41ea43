"""SigLIP 2: the image tower in torch and in int8, and the text tower."""

from PIL import Image

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.pixels import Square


def input_square(checkpoint: Checkpoint) -> Square:
    processor = checkpoint.read_json("preprocessor_config.json")
    return Square(
        side=processor["size"]["height"], resample=Image.Resampling(processor["resample"])
    )


def vector_width(checkpoint: Checkpoint) -> int:
    # transformers leaves a size out of the file if it is the default one.
    return int(checkpoint.read_json("config.json")["vision_config"].get("hidden_size", 768))
