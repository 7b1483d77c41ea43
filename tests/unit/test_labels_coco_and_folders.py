"""Labels in COCO JSON, and as a folder for each class."""

import json

import pytest

from pixmill_models.labels import Example, read_labels
from pixmill_models.runtime.errors import ModelError

IMAGES = [{"id": 7, "file_name": "B.jpg"}, {"id": 3, "file_name": "a.jpg"}]
INSTANCES = {
    "images": IMAGES,
    "categories": [{"id": 1, "name": "Dog"}, {"id": 2, "name": "cat, wild"}],
    "annotations": [{"image_id": 7, "category_id": 1}, {"image_id": "7", "category_id": 1.0}],
}
PANOPTIC = INSTANCES | {"annotations": [{"image_id": 7, "segments_info": [{"category_id": 1}]}]}
CAPTIONS = {
    "images": IMAGES,
    "annotations": [{"image_id": 3, "caption": "Two  dogs\n"}, {"image_id": 3, "caption": "Snow"}],
}


def save(root, coco):
    path = root / "annotations" / "instances_train2017.json"
    path.parent.mkdir()
    path.write_text(coco if isinstance(coco, str) else json.dumps(coco))
    return path


def fill(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\xff\xd8\xff")
    return root


@pytest.mark.parametrize("coco", [INSTANCES, PANOPTIC])
def test_an_image_has_the_categories_of_its_objects(tmp_path, coco):
    found = read_labels(save(tmp_path, coco), "labels")
    assert found.examples == [Example(image="B.jpg", labels=("dog",)), Example(image="a.jpg")]
    assert found.labels == ["cat, wild", "dog"]


def test_coco_captions_keep_their_order(tmp_path):
    found = read_labels(save(tmp_path, CAPTIONS), "captions")
    assert found.examples[1] == Example(image="a.jpg", captions=("Two dogs", "Snow"))


def test_coco_images_are_looked_for_in_the_usual_folders_that_exist(tmp_path):
    fill(tmp_path, "train2017/a.jpg", "val2017/a.jpg", "images/a.jpg")
    folders = read_labels(save(tmp_path, INSTANCES), "labels").folders
    assert folders == tuple(tmp_path / name for name in ("annotations", "train2017", "images", ""))


@pytest.mark.parametrize(
    ("coco", "kind", "message"),
    [
        (json.dumps(INSTANCES)[:-9], "labels", r"line 1, column \d+, is not valid JSON"),
        ([1], "labels", "no list of objects called 'images'"),
        (INSTANCES | {"images": IMAGES[1:]}, "labels", "entry 1 of 'annotations' .* image_id '7'"),
        (INSTANCES | {"categories": []}, "labels", "category_id '1', which the file does not"),
        (INSTANCES | {"images": [{"id": 7}]}, "labels", "no text in 'file_name'"),
        (INSTANCES | {"images": [*IMAGES, {"id": 7, "file_name": "c.jpg"}]}, "labels", "id '7' of"),
        (INSTANCES, "captions", "has labels, and captions are needed"),
        (CAPTIONS, "labels", "has captions, and labels are needed"),
    ],
)
def test_damaged_coco_is_refused_with_the_cause(tmp_path, coco, kind, message):
    with pytest.raises(ModelError, match=message):
        read_labels(save(tmp_path, coco), kind)


def test_images_at_any_depth_belong_to_their_top_folder(tmp_path):
    fill(tmp_path, "Big Cats/2020/a.JPG", "dogs/scan", "dogs/notes.txt", "dogs/._b.jpg")
    fill(tmp_path, ".trash/c.jpg", "__MACOSX/d.jpg", "docs/read.txt", "loose.jpg")
    (tmp_path / "dogs" / "again").symlink_to(tmp_path / "dogs")
    found = read_labels(tmp_path, "labels")
    assert found.examples == [
        Example(image="Big Cats/2020/a.JPG", labels=("big cats",)),
        Example(image="dogs/scan", labels=("dogs",)),
    ]
    assert (found.folders, found.labels) == ((tmp_path,), ["big cats", "dogs"])
    assert found.remarks == [
        "Images in no class folder are not used: 'loose.jpg'.",
        "Folders with no images are not used: 'docs'.",
    ]


@pytest.mark.parametrize(
    ("names", "kind", "message"),
    [
        (["a.jpg"], "labels", "no class folders"),
        (["images/a.jpg", "train.csv"], "labels", "give a label file: 'train.csv'"),
        (["train/cat/a.jpg", "val/cat/b.jpg"], "labels", "splits 'train', 'val', not classes"),
        (["cat/a.jpg"], "captions", "has no captions"),
    ],
)
def test_a_folder_that_is_not_of_classes_is_refused(tmp_path, names, kind, message):
    with pytest.raises(ModelError, match=message):
        read_labels(fill(tmp_path, *names), kind)


def test_column_options_are_refused_where_there_are_no_columns(tmp_path):
    with pytest.raises(ModelError, match="not a CSV"):
        read_labels(fill(tmp_path, "cat/a.jpg"), "labels", columns=["cat"])
