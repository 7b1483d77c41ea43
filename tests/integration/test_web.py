"""The HTTP API, and what it refuses."""

import io
import re
from collections import Counter

import httpx
import pillow_heif
import pytest
from PIL import Image

from harness.collection import WEB_TOKEN, dated, fill, start_web
from harness.pictures import picture
from harness.rig import eventually

LIMIT = 50_000


def on_its_side(format):
    """Stored 200 wide and 100 high, with its red half on the left. Upright, red is on top."""
    image, exif, file = Image.new("RGB", (200, 100), "blue"), Image.Exif(), io.BytesIO()
    image.paste("red", (0, 0, 100, 100))
    exif[0x0112] = 6
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, exif=exif.tobytes())
    else:
        image.save(file, format, exif=exif)
    return file.getvalue()


TURNED = {"a.jpg": on_its_side("JPEG"), "a.tif": on_its_side("TIFF"), "a.heic": on_its_side("HEIF")}


@pytest.fixture(scope="module")
def fleet(module_fleet):
    module_fleet.set(exclude="private/")
    images = TURNED | {"gps.jpg": dated(1, "2014:07:12 18:03:11"), "broken.jpg": b"<script>"}
    fill(
        module_fleet,
        images | {"private/a.jpg": picture(2), "notes.html": b"<p>"},
        done=4,
        failed=1,
        skipped=1,
    )
    return module_fleet


@pytest.fixture(scope="module")
def web(fleet):
    address = start_web(fleet, max_upload_bytes=LIMIT)
    with httpx.Client(base_url=address, trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def stranger(web):
    with httpx.Client(base_url=web.base_url.copy_with(userinfo=b""), trust_env=False) as client:
        yield client


def upload(web, key, content, **options):
    return web.post("/api/images", params={"key": key}, content=content, **options)


@pytest.mark.parametrize("key", TURNED)
def test_a_thumbnail_is_an_upright_jpeg(web, key):
    image = Image.open(io.BytesIO(web.get("/api/thumbnail", params={"key": key}).content))
    assert (image.format, image.size) == ("JPEG", (100, 200))
    assert image.getpixel((50, 20))[0] > 200 > 50 > image.getpixel((50, 180))[0]


def test_a_thumbnail_has_no_metadata_and_is_made_from_the_original_once(fleet, web):
    before = fleet.listing(fleet.results, "thumbnails/")
    asked = {"key": "gps.jpg", "size": "large"}
    image = Image.open(io.BytesIO(web.get("/api/thumbnail", params=asked).content))
    assert [name for name, _ in image.applist] == ["APP0"]
    (name,) = fleet.listing(fleet.results, "thumbnails/").keys() - before.keys()
    fleet.s3.put_object(Bucket=fleet.results, Key=name, Body=b"the kept one")
    assert web.get("/api/thumbnail", params=asked).content == b"the kept one"


def test_only_images_with_a_record_are_served_and_never_as_a_page(web):
    for path in ("/api/thumbnail", "/api/original", "/api/record"):
        for key in ("private/a.jpg", "notes.html", "../config/x", "missing.jpg"):
            assert web.get(path, params={"key": key}).status_code == 404
    reply = web.get("/api/original", params={"key": "broken.jpg"})
    assert (reply.content, reply.headers["content-type"]) == (
        b"<script>",
        "application/octet-stream",
    )
    assert reply.headers["content-disposition"].startswith("attachment")


def test_an_upload_becomes_searchable_and_replaces_nothing(fleet, web):
    first, again, other = (upload(web, "new/b.jpg", picture(seed)).json() for seed in (5, 5, 6))
    assert first == {"key": "new/b.jpg", "action": "uploaded"}
    assert again == {"key": "new/b.jpg", "action": "unchanged"}
    assert other["key"] != "new/b.jpg"
    assert fleet.app.images.read("new/b.jpg")[1] == picture(5)

    def found():
        page = web.get("/api/images", params={"q": "a cat", "prefix": "new/", "weak": True}).json()
        return {hit["key"] for hit in page["hits"]}

    eventually(lambda: found() == {"new/b.jpg", other["key"]})


@pytest.mark.parametrize(
    ("key", "content", "status"),
    [
        ("big.jpg", bytes(LIMIT + 1), 413),
        ("big.jpg", iter([bytes(LIMIT), b"x"]), 413),
        ("page.html", b"<p>", 415),
        ("page.jpg", b"<p>", 415),
        ("empty.jpg", b"", 415),
        ("../up.jpg", picture(1), 400),
        ("a//b.jpg", picture(1), 400),
        ("private/b.jpg", picture(1), 400),
    ],
    ids=[
        "declared",
        "streamed",
        "not an image",
        "named so",
        "empty",
        "dots",
        "empty part",
        "excluded",
    ],
)
def test_a_bad_upload_is_refused_and_stores_nothing(fleet, web, key, content, status):
    before = fleet.listing(fleet.images)
    assert upload(web, key, content).status_code == status
    assert fleet.listing(fleet.images) == before


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://127.0.0.1:1"},
        {"Origin": "http://example.test"},
        {"Origin": "null"},
    ],
)
def test_another_site_can_neither_read_nor_post(web, headers):
    assert web.get("/api/thumbnail?key=a.jpg", headers=headers).status_code == 403
    assert upload(web, "planted.jpg", picture(1), headers=headers).status_code == 403
    assert web.post("/api/retry", json={}, headers=headers).status_code == 403


def test_an_image_that_has_not_failed_as_damaged_is_never_replaced(fleet, web):
    before = fleet.listing(fleet.images)
    for key in ("a.jpg", "notes.html", "absent.jpg"):
        reply = web.post("/api/images", params={"key": key, "replace": True}, content=picture(9))
        assert reply.status_code == 409
    assert fleet.listing(fleet.images) == before


def test_a_damaged_file_is_not_replaced_by_another_damaged_one(fleet, web):
    whole = picture(1, size=(640, 480))
    for content in (whole[:3], whole[:2000], whole[:-10]):
        asked = {"key": "broken.jpg", "replace": True}
        assert web.post("/api/images", params=asked, content=content).status_code == 422
    assert fleet.app.images.read("broken.jpg")[1] == b"<script>"


@pytest.mark.parametrize("wanted", [{}, {"q": "a cat", "weak": True}, {"like": "a.jpg"}])
def test_facets_and_positions_agree_with_the_results(web, wanted):
    ask = lambda path, **more: web.get(f"/api/{path}", params=wanted | more).json()  # noqa: E731
    hits = ask("images", limit=100)["hits"]
    tags = Counter(tag.casefold() for hit in hits for tag in hit["tags"])
    facets = ask("facets")
    assert {one["name"]: one["count"] for one in facets["tags"]} == tags
    assert (facets["undated"], facets["partial"]) == (0, False)
    undated = sum(hit["taken_at"] is None for hit in hits)
    assert ask("facets", since="2014")["undated"] == undated > 0
    assert ask("position", key=hits[-1]["key"]) == {"offset": len(hits) - 1}
    assert ask("position", key="it's absent") == {"offset": None}


def test_states_tell_of_known_images_only(web):
    reply = web.post("/api/states", json={"keys": ["broken.jpg", "private/a.jpg", "absent"]})
    assert reply.json() == {"broken.jpg": {"state": "failed", "stage": "analyze"}}


def test_a_bad_request_gets_its_reason(web):
    assert "not a date" in web.get("/api/images?since=July").json()["detail"]
    assert web.get("/api/images?limit=0").status_code == 422
    assert web.post("/api/retry", json={"keys": ["a.jpg"]}).status_code == 400
    for body in (b'{"key": "broken.jpg"}', b'{"keys": NaN}', b'{"keys": ["\\ud800"]}', b"\xff"):
        for kind in ("application/json", "text/plain"):
            reply = web.post("/api/retry", content=body, headers={"Content-Type": kind})
            assert reply.status_code in (400, 422)
    for path in ("/api/states", "/api/retry"):
        headers = {"Content-Type": "application/json"}
        assert web.post(path, content=b'{"keys": ["\\ud800"]}', headers=headers).is_client_error
    assert web.post("/api/retry", json={"keys": []}).json() == {"queued": 0}


def test_every_route_is_in_the_openapi_description_and_the_manual(web, request):
    manual = (request.config.rootpath / "docs/web.md").read_text()
    paths = web.get("/openapi.json").json()["paths"]
    routes = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    assert "GET /api/images" in routes
    assert [route for route in routes if f"`{route}" not in manual] == []


def test_every_request_needs_the_token_even_on_loopback(fleet, stranger):
    wrong = ("", "Bearer", "Bearer wrong", "Basic", "Basic =", "Basic /w==", f"Other {WEB_TOKEN}")
    for path in ("/api/status", "/api/original?key=a.jpg", "/openapi.json", "/static/../api/tags"):
        for value in wrong:
            assert stranger.get(path, headers={"Authorization": value}).status_code == 401
        assert stranger.get(path, auth=(WEB_TOKEN, "wrong")).status_code == 401
    assert upload(stranger, "planted.jpg", picture(1)).status_code == 401
    assert stranger.post("/api/session").headers["www-authenticate"].startswith("Basic")

    bearer = {"Authorization": f"Bearer {WEB_TOKEN}", "Host": "photos.example.test"}
    assert stranger.get("/api/status", headers=bearer).status_code == 200
    assert stranger.get("/api/status", auth=("anyone", WEB_TOKEN)).status_code == 200
    assert WEB_TOKEN not in fleet.logs()


def test_neither_the_cookie_that_other_ports_get_nor_an_images_url_is_enough(stranger):
    reply = stranger.post("/api/session", auth=("", WEB_TOKEN))
    assert WEB_TOKEN not in reply.headers["set-cookie"] + reply.text
    assert stranger.get("/api/status", params=reply.json()).status_code == 200
    assert stranger.get("/api/status").status_code == 401
    assert stranger.post("/api/session").status_code == 401
    stranger.cookies.clear()
    assert stranger.get("/api/status", params=reply.json()).status_code == 401


@pytest.mark.full
def test_with_no_token_set_it_makes_one_and_prints_the_address_that_signs_in(fleet):
    server = fleet.start("web", "--port", "0", web_token="")
    status = f"http://{server.address()}/api/status"
    token = re.search(r"/#token=(\w{32})$", server.log.read_text(), re.MULTILINE)[1]
    assert httpx.get(status, trust_env=False, timeout=30).status_code == 401
    assert httpx.get(status, auth=("", token), trust_env=False, timeout=30).status_code == 200
    server.kill()
