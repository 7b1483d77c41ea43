"""Making a model of labelled images, and storing it."""

from collections.abc import Sequence

from pixmill.app import Mill
from pixmill.errors import PixmillError
from pixmill.training.examples import find_examples
from pixmill_models.inputs import Context
from pixmill_models.labels import LabelFile
from pixmill_models.methods import Method
from pixmill_models.runtime.errors import some
from pixmill_models.sources import Labelled
from pixmill_models.training import new_words
from pixmill_models.training.cards import Card
from pixmill_models.training.run import Options
from pixmill_models.training.trainer import training


def labelled_images(mill: Mill, file: LabelFile, context: Context) -> Sequence[Labelled]:
    images = find_examples(mill, file, context)
    if unused := set(file.labels).difference(*(image.labels for image in images)):
        context.remark(f"Leaving out labels that no image has: {some(sorted(unused))}.")
    return images


def train(
    mill: Mill,
    method: Method,
    images: Sequence[Labelled],
    options: Options,
    *,
    name: str,
    overwrite: bool,
    context: Context,
) -> Card:
    backbone = mill.stored_config().models.backbone
    with training(
        method, images, options, name=name, backbone=backbone, context=context
    ) as trained:
        mill.shelf.save(trained, overwrite=overwrite)
    return trained.card


def add_words(
    mill: Mill, model: str, file: LabelFile, *, name: str, overwrite: bool, context: Context
) -> Card:
    if not (card := mill.shelf.card(model)):
        raise PixmillError(f"There is no trained model '{model}'.")
    trained = new_words.add_words(
        mill.shelf.load(card.name, card.revision),
        find_examples(mill, file, context),
        name=name,
        backbone=mill.stored_config().models.backbone,
        context=context,
    )
    mill.shelf.save(trained, overwrite=overwrite)
    return trained.card
