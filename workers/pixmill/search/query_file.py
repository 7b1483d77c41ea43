"""The vector of an image file that is a query."""

from pathlib import Path

from pixmill.app import App
from pixmill.errors import BadRequest, PixmillError
from pixmill.results.config import Models
from pixmill.training.catalog import load_choice
from pixmill_models.backbone import embed_picture, load_backbone
from pixmill_models.decoding import Picture, decode
from pixmill_models.formats import BadImage
from pixmill_models.pixels import Square, Vectors, unit
from pixmill_models.runtime.names import Role


def file_vector(app: App, path: Path, model: str, models: Models) -> Vectors:
    """`model` is the name of a backbone or of the embedder in `models`."""
    if path.stat().st_size > app.settings.max_bytes:
        raise BadRequest(f"'{path}' is larger than PIXMILL_MAX_BYTES.")
    try:
        return _embed(app, path.read_bytes(), model, models)
    except BadImage as error:
        raise PixmillError(f"Cannot read '{path}': {error}") from error


def _embed(app: App, data: bytes, model: str, models: Models) -> Vectors:
    def picture(square: Square) -> Picture:
        return decode(data, side=square.side, max_pixels=app.settings.max_pixels)

    choice = models.chosen.get(Role.EMBEDDER)
    if not choice or choice.model != model:
        checkpoint = models.backbone if model == models.backbone.name else models.search_backbone
        backbone = load_backbone(checkpoint, device="cpu", precision=app.settings.precision)
        return embed_picture(backbone, picture(backbone.square))
    embedder = load_choice(app.model_store, choice, "cpu")
    if square := embedder.square:
        given = square.fit(picture(square))
    else:
        given = _embed(app, data, models.backbone.name, models)
    vector: Vectors = unit(embedder.embed([given]))[0]
    return vector
