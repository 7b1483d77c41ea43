"""SigLIP 2: the image tower in torch and in int8, and the text tower."""

from PIL import Image

from pixmill_models.checkpoints import Checkpoint
from pixmill_models.pixels import Square


def input_square(checkpoint: Checkpoint) -> Square:
    processor = checkpoint.read_json("preprocessor_config.json")
    return Square(
        side=processor["size"]["height"], resample=Image.Resampling(processor["resample"])
    )
