"""Training a model on labelled images, and storing it."""

from collections.abc import Sequence

from pixmill.app import App
from pixmill.errors import PixmillError
from pixmill.results.model_store import ModelStore
from pixmill.training.examples import find_examples
from pixmill_models.checkpoints import Checkpoint
from pixmill_models.inputs import Context
from pixmill_models.labels import LabelFile
from pixmill_models.methods import Method
from pixmill_models.runtime.errors import some
from pixmill_models.sources import Labelled
from pixmill_models.training import new_words
from pixmill_models.training.cards import Card
from pixmill_models.training.run import Options
from pixmill_models.training.trainer import training


def labelled_images(app: App, file: LabelFile, context: Context) -> Sequence[Labelled]:
    images = find_examples(app, file, context)
    if unused := set(file.labels).difference(*(image.labels for image in images)):
        context.remark(f"Leaving out labels that no image has: {some(sorted(unused))}.")
    return images


def train(
    model_store: ModelStore,
    backbone: Checkpoint,
    method: Method,
    images: Sequence[Labelled],
    options: Options,
    *,
    name: str,
    overwrite: bool,
    context: Context,
) -> Card:
    with training(
        method, images, options, name=name, backbone=backbone, context=context
    ) as trained:
        model_store.save(trained, overwrite=overwrite)
    return trained.card


def add_words(
    app: App, model: str, file: LabelFile, *, name: str, overwrite: bool, context: Context
) -> Card:
    if not (card := app.model_store.card(model)):
        raise PixmillError(f"There is no trained model '{model}'.")
    trained = new_words.add_words(
        app.model_store.load(card.name, card.revision),
        find_examples(app, file, context),
        name=name,
        backbone=app.stored_config().models.backbone,
        context=context,
    )
    app.model_store.save(trained, overwrite=overwrite)
    return trained.card
