"""The web page in headless Chromium, with the real backbone."""

import functools
import http.server
import io
import itertools
import threading
from urllib.parse import quote

import pytest
from PIL import Image
from playwright.sync_api import expect

from harness.browser import bare, drop, visit
from harness.collection import WEB_TOKEN, fill, indexed, start_web
from harness.pictures import picture
from pixmill.index.rebuilding import catch_up
from pixmill.index.rows import rows_of
from pixmill.index.writer import append
from pixmill.results.records import ImageFacts, Record, Source, Stored, Tag, Tags
from pixmill_models.checkpoints import SIGLIP2
from pixmill_models.samples import bundled_photo, sample_photos

pytestmark = pytest.mark.full

HOSTILE = "<img src=x onerror=window.ran=1>\"'&#?%2F<script>window.ran=1<\\script>"


def test_upload_search_open_and_share(fleet, page, tmp_path):
    fleet.set(backbone=SIGLIP2.source)
    fill(fleet, {})
    visit(page, start_web(fleet))
    expect(page.get_by_text("No images yet")).to_be_visible()

    (folder := tmp_path / "trip").mkdir()
    for path in sample_photos():
        (folder / path.name).write_bytes(path.read_bytes())
    (folder / "notes.txt").write_text("Not an image.")
    page.locator("#folder").set_input_files(folder)
    tiles = page.locator("#grid .tile")
    expect(tiles).to_have_count(4)
    small = io.BytesIO()
    Image.open(bundled_photo("chelsea.png")).resize((225, 150), Image.LANCZOS).save(small, "JPEG")
    drop(page, "small cat.jpg", small.getvalue())
    expect(tiles).to_have_count(5)
    expect(page.locator("#uploads")).to_contain_text("5 uploaded")

    page.keyboard.press("/")
    page.keyboard.type("a cup of coffee\n")
    expect(tiles).to_have_count(1)
    expect(page.locator("#chips small").first).to_have_text("1")
    assert set(page.locator("#chips small").all_inner_texts()) == {"1"}
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    view = page.get_by_role("dialog", name="trip/coffee.png")
    expect(view.get_by_role("link", name="coffee", exact=True)).to_be_visible()
    page.reload()
    expect(view.locator("#large img")).to_have_js_property("naturalWidth", 600)
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_have_value("a cup of coffee")

    page.get_by_role("searchbox").fill("a giraffe")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#summary")).to_have_text("Nothing matches well. These are the closest.")
    expect(page.locator("#grid .tile.weak")).to_have_count(5)

    page.get_by_role("link", name="Images", exact=True).click()
    page.get_by_role("link", name="cat 2").click()
    expect(tiles).to_have_count(2)
    page.get_by_title("small cat.jpg").click()
    expect(page.get_by_role("dialog").get_by_title("trip/chelsea.png")).to_be_visible()
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "image=" not in url)
    page.get_by_role("link", name="Duplicates").click()
    expect(page.locator("#duplicates")).to_contain_text("1 group")
    expect(page.locator("#duplicates figcaption")).to_contain_text(
        ["trip/chelsea.png", "small cat.jpg"]
    )


def test_a_failure_shows_its_reason_and_a_retry_fixes_it(fleet, page):
    fleet.dispatcher()
    strict = fleet.worker("analyze,index", max_pixels=1000)
    fleet.put("large.jpg", picture(1))
    indexed(fleet, failed=1)
    visit(page, start_web(fleet))
    expect(page.get_by_text("No image could be read")).to_be_visible()
    page.get_by_role("link", name="Failures 1").click()
    expect(page.locator("#failures")).to_contain_text("too_many_pixels")

    page.get_by_role("button", name="Retry all").click()
    expect(page.locator("#attempts")).to_have_text("Retried 1 image: 1 failed again.")

    strict.terminate()
    page.get_by_role("button", name="Retry large.jpg").click()
    expect(page.locator("#work")).to_contain_text("1 image to tag")
    fleet.worker("analyze,index")
    expect(page.locator("#attempts")).to_have_text("Retried large.jpg: it worked.")
    expect(page.get_by_text("Nothing has failed")).to_be_visible()
    expect(page.locator("#failures")).to_be_focused()
    page.get_by_role("link", name="Images", exact=True).click()
    expect(page.get_by_title("large.jpg")).to_be_visible()


def test_a_first_image_appears_and_then_its_caption(fleet, page, small_captioner):
    fleet.set(captions=True, captioner=small_captioner)
    fleet.dispatcher()
    visit(page, start_web(fleet))
    expect(page.get_by_text("No images yet")).to_be_visible()
    fleet.put("a.jpg", picture(1))
    expect(page.get_by_text("Your images are on their way")).to_be_visible()
    fleet.worker("analyze,index")
    page.get_by_title("a.jpg").click()
    expect(page.locator("#notice")).to_be_empty()
    expect(page.locator("#details")).to_contain_text("Its caption is on its way")
    fleet.worker("caption")
    indexed(fleet, done=1)
    expect(page.locator("#details")).to_contain_text(fleet.record("a.jpg")["caption"]["text"])


def test_a_hostile_name_stays_text_everywhere_even_on_a_phone(fleet, page):
    fill(fleet, {f"{HOSTILE} broken.jpg": b"x", f"{HOSTILE}.jpg": picture(1)}, done=1, failed=1)
    page.set_viewport_size({"width": 360, "height": 700})

    def is_harmless():
        assert page.evaluate("[window.ran, document.scripts.length]") == [None, 1]
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    address = visit(page, start_web(fleet))
    drop(page, f"{HOSTILE}.jpg", picture(2))
    expect(page.locator("#uploads li")).to_contain_text(HOSTILE)
    drop(page, f"{HOSTILE} twin.jpg", picture(1))
    expect(page.locator("#grid .tile")).to_have_count(3)
    is_harmless()
    page.get_by_title(f"{HOSTILE}.jpg", exact=True).click()
    expect(page.locator("#image-key")).to_have_text(f"{HOSTILE}.jpg")
    expect(page.locator("#large img")).to_have_js_property("naturalWidth", 64)
    is_harmless()
    text = quote(HOSTILE, safe="")
    for query in ("view=failures", "view=duplicates", f"q={text}&tag={text}", f"like={text}"):
        page.goto(f"{address}/?{query}")
        expect(page.locator("main > section:visible")).to_contain_text(HOSTILE)
        is_harmless()


def test_a_grid_of_100_000_holds_few_tiles_and_the_keyboard_reaches_the_last(fleet, page):
    table, facts = catch_up(fleet.app), ImageFacts(format="JPEG", width=1, height=1, taken_at=None)
    sources = (Source(bucket="b", key=f"{n:06}.jpg", etag="1", bytes=1) for n in range(100_000))
    tags = [
        Tags(model="m", items=[Tag(label=label, score=1) for label in labels])
        for labels in (["Cat", "dog"], ["dog"], ["dog"], [])
    ]
    records = [
        Stored(record=Record(source=one, image=facts, tags=some), etag="1")
        for one, some in zip(sources, itertools.cycle(tags))
    ]
    append(table, rows_of(records, table.schema))
    address = visit(page, start_web(fleet))
    expect(page.locator("#summary")).to_contain_text("100,000 images")

    page.get_by_title("000000.jpg").focus()
    for key, name in (("ArrowRight", "000001"), ("End", "099999"), ("ArrowLeft", "099998")):
        page.keyboard.press(key)
        expect(page.get_by_title(f"{name}.jpg")).to_be_focused()
        expect(page.get_by_title(f"{name}.jpg")).to_be_in_viewport()
    assert page.locator("#grid .tile").count() < 100

    page.get_by_role("link", name="Failures").click()
    page.go_back()
    expect(page.get_by_title("099998.jpg")).to_be_in_viewport()

    page.goto(f"{address}/?image=054321.jpg")
    expect(page.locator("#summary")).to_contain_text("100,000 images")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#image-key")).to_have_text("054322.jpg")

    page.keyboard.press("Escape")
    expect(chips := page.locator("#chips a")).to_have_text(["dog 75,000", "cat 25,000"])
    chips.last.press("Enter")
    expect(chips).to_have_text(["cat \N{MULTIPLICATION SIGN}", "dog 25,000"])
    expect(chips.first).to_be_focused()


def test_each_way_signs_in_and_another_site_still_gets_nothing(fleet, page, tmp_path):
    fill(fleet, {"a.jpg": picture(1)})
    with_password = start_web(fleet)
    address, picture_shown = bare(with_password), page.locator("#large img")
    for start in (f"{with_password}/?image=a.jpg", f"{address}/?image=a.jpg#token={WEB_TOKEN}"):
        page.goto(start)
        expect(picture_shown).to_have_js_property("naturalWidth", 64)
        assert page.evaluate("document.URL") == f"{address}/?image=a.jpg"
        assert WEB_TOKEN not in str(page.context.storage_state())
        page.context.clear_cookies()
        page.goto("about:blank")
    page.goto(f"{address}/?image=a.jpg#token=wrong")
    expect(page.get_by_text("That is not the token.")).to_be_visible()
    page.get_by_label("Token", exact=True).fill(WEB_TOKEN)
    page.keyboard.press("Enter")
    expect(picture_shown).to_have_js_property("naturalWidth", 64)

    (site := tmp_path / "site").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as other:
        threading.Thread(target=other.serve_forever).start()
        try:
            page.goto(f"http://127.0.0.1:{other.server_port}/")
        finally:
            other.shutdown()
    outcomes = page.evaluate(
        """async (address) => {
            const image = Object.assign(new Image(), {src: `${address}/api/thumbnail?key=a.jpg`});
            const post = {method: "POST", body: "x", mode: "no-cors", credentials: "include"};
            await fetch(`${address}/api/images?key=planted.jpg`, post).catch(() => {});
            const reading = fetch(`${address}/api/images`, {credentials: "include"});
            return (await Promise.allSettled([image.decode(), reading])).map(one => one.status);
        }""",
        address,
    )
    assert (outcomes, list(fleet.listing(fleet.images))) == (["rejected"] * 2, ["a.jpg"])
