"""`pixmill upload`, and the keys that it gives."""

import os

import pytest

from harness.collection import fill
from harness.pictures import picture, sha256
from pixmill.ingest.files import find_images


@pytest.fixture
def save(tmp_path):
    def write(name, body):
        path = tmp_path / "photos" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body)
        return path

    return write


def contents(fleet):
    read = lambda key: fleet.s3.get_object(Bucket=fleet.images, Key=key)["Body"].read()  # noqa: E731
    return {key: read(key) for key in fleet.listing(fleet.images)}


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_two_folders_of_one_name_both_arrive_whole(fleet, save, options):
    folders = [save(f"{year}/DCIM/IMG_1.JPG", picture(year)).parent for year in (2023, 2024)]
    renamed = f"DCIM/IMG_1.{sha256(picture(2024))[:8]}.JPG"

    first = fleet.cli("upload", *folders, *options)
    again = fleet.json("upload", *folders, *options)

    assert contents(fleet) == {"DCIM/IMG_1.JPG": picture(2023), renamed: picture(2024)}
    assert renamed in first.stderr
    assert (again["uploaded"], again["unchanged"]) == (0, 2)
    assert fleet.status().pending == 2


def test_only_overwrite_replaces(fleet, save):
    fleet.put("a.jpg", picture(1))
    path = save("a.jpg", picture(2))

    assert fleet.json("upload", path)["renamed"] == {str(path): f"a.{sha256(picture(2))[:8]}.jpg"}
    assert contents(fleet)["a.jpg"] == picture(1)
    assert fleet.json("upload", path, "--overwrite")["replaced"] == 1
    assert contents(fleet)["a.jpg"] == picture(2)


@pytest.mark.full
def test_a_whole_file_replaces_only_a_failed_copy_of_itself_that_was_cut_short(fleet, save):
    whole = picture(1, size=(640, 480))
    there = {"cut.jpg": whole[:2000], "other.jpg": picture(2, size=(640, 480))[:2000]}
    fill(fleet, there | {"fine.jpg": whole}, done=1, failed=2)

    paths = [save("cut.jpg", whole), save("other.jpg", whole), save("fine.jpg", whole + b"more")]
    result = fleet.json("upload", *paths)

    assert (result["replaced"], result["uploaded"]) == (1, 2)
    kept = {"cut.jpg": whole, "other.jpg": there["other.jpg"], "fine.jpg": whole}
    assert kept.items() <= contents(fleet).items()
    fleet.wait_for_counts(done=4, failed=1)


def test_bytes_that_another_client_uploaded_are_recognised_whatever_their_etag(fleet, save):
    fleet.put("plain.jpg", picture(1))
    where = {"Bucket": fleet.images, "Key": "parts.jpg"}
    where["UploadId"] = fleet.s3.create_multipart_upload(**where)["UploadId"]
    part = fleet.s3.upload_part(**where, PartNumber=1, Body=picture(2))
    parts = {"Parts": [{"PartNumber": 1, "ETag": part["ETag"]}]}
    fleet.s3.complete_multipart_upload(**where, MultipartUpload=parts)

    result = fleet.json("upload", save("plain.jpg", picture(1)), save("parts.jpg", picture(2)))

    assert (result["uploaded"], result["unchanged"]) == (0, 2)


def test_a_messy_folder_is_uploaded(fleet, save):
    folder = save("no extension", picture(1)).parent
    save("[bold]red\x1b[0m.jpg", picture(2))
    save(os.fsdecode(b"caf\xe9.jpg"), picture(3))
    save("notes.txt", b"not an image")
    (folder / "loop").symlink_to(folder)
    (folder / "broken.jpg").symlink_to(folder / "nowhere")
    os.mkfifo(folder / "pipe.jpg")

    result = fleet.cli("upload", folder)

    assert result.returncode == 1
    assert "broken.jpg: No such file" in result.stderr
    assert "Leaving out 2 files" in result.stderr
    assert sorted(contents(fleet).values()) == sorted(picture(seed) for seed in (1, 2, 3))


def test_an_excluded_key_is_reported(fleet, tmp_path):
    (tmp_path / "a.jpg").write_bytes(picture(1))
    assert "gets no record" in fleet.cli("upload", tmp_path / "a.jpg", include="shop/").stderr


def test_a_key_is_printed_as_text(fleet, save):
    fleet.put("[bold]a\x1b[2J.jpg", picture(1))
    result = fleet.cli("upload", save("[bold]a\x1b[2J.jpg", picture(2)))
    assert "[bold]a\\x1b[2J.jpg" in result.stderr
    assert "\x1b" not in result.stderr


def test_hidden_folders_are_left_out_unless_named(tmp_path):
    for name in ("a.jpg", ".thumbnails/a.jpg", "@eaDir/a.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(picture(1))
    assert [file.path for file in find_images([tmp_path]).images] == [tmp_path / "a.jpg"]
    assert len(find_images([tmp_path / ".thumbnails"]).images) == 1
