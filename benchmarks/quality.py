"""Tags on Corel 5K with no training, and how close the int8 vectors stay to fp32.

The data is a folder with `corel5k/test.csv` (columns `image` and `labels`, joined by `|`), and
optionally `camera/*.jpg` and `flickr8k/test.csv`. None of it is used to calibrate int8.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from rich.progress import track

from pixmill_models.backbone import Backbone, load_backbone
from pixmill_models.decoding import decode
from pixmill_models.evaluation.measures.tags import score_tags
from pixmill_models.labels import read_labels
from pixmill_models.networks.siglip.int8 import weight_bits
from pixmill_models.pixels import Pixels, Vectors
from pixmill_models.tagger import WordTagger

FLICKR_PHOTOS = 200


def tuned_pixels(path: Path, backbone: Backbone) -> Pixels:
    return backbone.square.fit(decode(path.read_bytes(), side=backbone.square.side))


def plain_pixels(path: Path, backbone: Backbone) -> Pixels:
    """Decoded in full, so that the cosine includes the error of reduced-size decoding."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file).convert("RGB")
    return np.asarray(photo.resize((backbone.square.side,) * 2, backbone.square.resample))


def embed(backbone: Backbone, pixels: list[Pixels], title: str) -> Vectors:
    starts = track(range(0, len(pixels), 8), title, transient=True)
    return np.concatenate([backbone.embed(pixels[start : start + 8]) for start in starts])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    if not (data / "corel5k/test.csv").exists():
        parser.error(f"there is no {data / 'corel5k/test.csv'}: run `make quality DATA=folder`")

    examples = read_labels(data / "corel5k/test.csv", "labels").examples
    sets = {
        "Corel 5K": [data / "corel5k" / one.image for one in examples],
        "camera": sorted(data.glob("camera/*.jpg")),
    }
    if (flickr := data / "flickr8k/test.csv").exists():
        names = sorted(one.image for one in read_labels(flickr, "captions").examples)
        sets["Flickr8k"] = [flickr.parent / name for name in names[:FLICKR_PHOTOS]]

    int8, fp32 = load_backbone(device="cpu"), load_backbone(device="cpu", precision="fp32")
    print(f"Weights of {weight_bits()} bits on this CPU.")
    vectors = {}
    for name, paths in filter(lambda item: item[1], sets.items()):
        ours = embed(int8, [tuned_pixels(path, int8) for path in paths], f"{name}, int8")
        exact = embed(fp32, [plain_pixels(path, fp32) for path in paths], f"{name}, fp32")
        vectors[name] = {"int8": ours, "fp32": exact}
        cosines = (ours * exact).sum(axis=1)
        print(
            f"{name}, {len(paths)} photos: cosine {cosines.mean():.4f}, least {cosines.min():.4f}"
        )

    truth = [one.labels for one in examples]
    words = sorted({word for labels in truth for word in labels})
    tagger = WordTagger(words)
    for precision, matrix in vectors["Corel 5K"].items():
        given = [[tag.label for tag in tagger.tag(vector)] for vector in matrix]
        scores = score_tags(given, truth)
        print(
            f"Corel 5K, {len(words)} words, {precision}: precision {scores.precision:.3f}, "
            f"recall {scores.recall:.3f}, F1 {scores.f1:.3f}, mean F1 {scores.mean_f1:.3f}, "
            f"{np.mean([len(tags) for tags in given]):.1f} tags an image"
        )


if __name__ == "__main__":
    main()
