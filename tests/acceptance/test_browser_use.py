"""Finding one's way, uploading and outages, in headless Chromium. The tests share one fleet."""

import re

import pytest
from playwright.sync_api import expect

from harness.browser import drop, visit
from harness.collection import WEB_TOKEN, dated, fill, start_web
from harness.damage import no_events
from harness.pictures import picture
from harness.rig import Fleet, Servers, eventually

pytestmark = pytest.mark.full

PHONE = {"width": 360, "height": 640}
LONG = f"long/{'a long name ' * 15}.jpg"
IMAGES = {
    **{f"trips/2014/{n}.jpg": dated(n, "2014:07:12 18:03:11") for n in range(3)},
    **{f"trips/2015/{n}.jpg": picture(n) for n in (3, 4)},
    **{f"copies/{n:02}.jpg": picture(5) for n in range(30)},
    **{f"many/{n}.jpg": picture(n) for n in range(100, 230)},
    LONG: picture(6, size=(300, 600)),
    "warned.jpg": picture(7, size=(640, 480))[:-10],
}
IS_LOADED = "images => images.length && images.every(one => one.naturalWidth)"


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, small_settings):
    folder = tmp_path_factory.mktemp("browser")
    with Servers(folder / "servers") as own, Fleet(own, folder, **small_settings) as made:
        fill(made, IMAGES)
        yield made


@pytest.fixture(scope="module")
def web(fleet):
    return start_web(fleet)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def wait_for_pictures(page, selector):
    eventually(lambda: page.locator(selector).evaluate_all(IS_LOADED))


def folder_of(path, files):
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


def test_folders_and_dates_narrow_the_results_and_say_by_how_much(page, web):
    visit(page, web)
    summary = page.locator("#summary")
    link(page, "trips 5").press("Enter")
    expect(page.locator("#folders a")).to_have_text(["All folders", "trips", "2014 3", "2015 2"])
    expect(link(page, "trips")).to_be_focused()

    link(page, "Images").click()
    button(page, "More filters").click()
    page.get_by_label("In folder").fill("trips")
    page.get_by_label("Taken since").fill("2014")
    page.keyboard.press("Enter")
    expect(summary).to_have_text("3 images, newest first")
    expect(page.locator("#undated")).to_have_text("2 images with no date left out")


@pytest.mark.parametrize("size", [{"width": 1280, "height": 720}, PHONE], ids=["desktop", "phone"])
def test_an_error_is_below_its_form_and_searching_again_asks_again(page, web, size):
    page.set_viewport_size(size)
    visit(page, web, "?since=July")
    expect(error := page.locator("#trouble .card")).to_contain_text("not a date")
    form = page.locator("#filters").bounding_box()
    assert error.bounding_box()["y"] >= form["y"] + form["height"]
    with page.expect_request("**/api/images*"):
        button(page, "Search").click()


@pytest.mark.parametrize("query", ["", "?q=anything&weak=1", "?view=duplicates"])
def test_back_and_a_reload_return_to_the_same_place(page, web, query):
    page.set_viewport_size(PHONE)
    visit(page, web, query)
    expect(page.locator("main .tile").first).to_be_visible()
    # A search's grid grows as it is scrolled.
    depth = 1500 if "view" in query else 4000
    eventually(lambda: page.evaluate(f"scrollTo(0, {depth}), scrollY") == depth)
    under = "document.elementFromPoint(60, 30).closest('figure, a')?.querySelector('img').alt"
    page.wait_for_function(f"() => history.state?.scroll === {depth}")
    before = eventually(lambda: page.evaluate(under))

    def is_back():
        eventually(lambda: page.evaluate(f"[scrollY, {under}]") == [depth, before])

    page.mouse.click(60, 30)
    expect(page.locator("#image")).to_be_visible()
    page.go_back()
    is_back()
    page.mouse.click(60, 30)
    page.locator("#details").get_by_role("link").first.click()
    expect(page.locator("#image")).to_be_hidden()
    page.go_back()
    button(page, "Close").click()
    expect(page).to_have_url(re.compile("^(?!.*image=)"))
    is_back()
    page.reload()
    is_back()


def test_the_arrows_work_on_any_open_image_and_back_undoes_a_click(page, web):
    visit(page, web, "?view=duplicates")
    name, copies = page.locator("#image-key"), page.locator("#duplicates section").first
    expect(copies.locator("figure")).to_have_count(30)
    keys = copies.locator("a").evaluate_all("links => links.map(one => one.title)")
    page.get_by_role("searchbox").press("ArrowDown")
    page.keyboard.press("Enter")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(name).to_have_text(keys[2])

    expect(similar := page.locator("#similar .tile")).to_have_count(9)
    second, third = (similar.nth(at).get_attribute("title") for at in (1, 2))
    similar.nth(1).press("Enter")
    expect(name).to_have_text(second)
    page.keyboard.press("ArrowRight")
    expect(name).to_have_text(third)
    page.go_back()
    expect(name).to_have_text(keys[2])
    page.go_forward()
    expect(name).to_have_text(third)
    page.keyboard.press("Escape")
    expect(page).to_have_url(re.compile("view=duplicates$"))
    expect(page.locator("#duplicates :focus")).to_have_count(1)


def test_the_keyboard_moves_between_the_search_box_and_the_grid_and_keeps_its_place(page, web):
    visit(page, web, "?prefix=many/")
    page.get_by_role("searchbox").press("ArrowDown")
    expect(page.locator("#grid .tile").first).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.press("ArrowDown")
    page.mouse.wheel(0, 3000)
    expect(page.locator("#grid")).to_be_focused()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#grid :focus")).to_be_in_viewport()


def test_on_a_phone_close_stays_in_view_and_a_warning_is_shown(fleet, page, web):
    page.set_viewport_size(PHONE)
    address = visit(page, web, f"?image={LONG}")
    page.locator("#similar > :last-child:not(h3)").scroll_into_view_if_needed()
    assert page.locator("#image").evaluate("dialog => dialog.scrollTop") > 0
    expect(button(page, "Close")).to_be_in_viewport(ratio=1)
    page.goto(f"{address}/?image=warned.jpg")
    expect(page.locator(".warning")).to_contain_text(fleet.record("warned.jpg")["image"]["warning"])


def test_pause_and_resume_and_the_bar_after_a_reload(fleet, page, web):
    visit(page, web)
    bar = page.locator("#work progress")
    expect(page.locator("#work")).to_be_hidden()
    fleet.app.configure(lambda config: config.with_intake(paused=True, rate=1))
    for seed in range(300, 330):
        fleet.put(f"slow/{seed}.jpg", picture(seed))
    expect(page.locator("#work")).to_contain_text("Paused · 30 images to tag")
    page.reload()
    expect(bar).to_have_attribute("max", "30")
    expect(bar).to_have_attribute("value", "0")

    button(page, "Resume").click()
    expect(bar).not_to_have_attribute("value", "0")
    button(page, "Pause").click()
    eventually(lambda: fleet.status().paused and not fleet.status().stages["analyze"].running)
    page.reload()
    expect(bar).to_have_attribute("max", "30")
    expect(bar).to_have_attribute("value", str(30 - fleet.status().pending))
    fleet.app.configure(lambda config: config.with_intake(rate=None))
    button(page, "Resume").click()
    expect(page.locator("#work")).to_be_hidden()


def test_an_upload_accounts_for_every_file_through_a_stop_and_a_new_sign_in(
    fleet, page, web, tmp_path
):
    files = {f"{seed}.jpg": picture(seed) for seed in range(400, 412)}
    others = {".cache/a.jpg": picture(1), "page.jpg": b"<p>", "film.mp4": b"x", "a\tb.jpg": b"x"}
    visit(page, web)
    held = []
    page.route("**/api/images?key=*", lambda route: held.append(route))
    page.locator("#folder").set_input_files(folder_of(tmp_path / "album", files))
    button(page, "Stop").press("Enter")
    eventually(lambda: page.evaluate("true") and len(held) == 3)
    page.unroute("**/api/images?key=*")
    counts = page.locator("#uploads summary:visible")
    expect(counts).to_have_text(["3 uploaded", "9 not sent"])
    expect(button(page, "Send the rest")).to_be_focused()
    page.get_by_text("9 not sent").click()
    expect(unsent := page.locator("#uploads .unsent li")).to_have_count(9)
    stored = fleet.listing(fleet.images, "album/")
    assert {*unsent.all_inner_texts(), *stored} == {f"album/{name}" for name in files}

    page.evaluate("localStorage.clear(), document.querySelector('#continue').click()")
    page.get_by_label("Token", exact=True).fill(WEB_TOKEN)
    page.keyboard.press("Enter")
    expect(counts).to_have_text(["12 uploaded"])
    assert len(fleet.listing(fleet.images, "album/")) == 12

    page.locator("#folder").set_input_files(folder_of(tmp_path / "mess", others))
    expect(counts).to_have_text(["12 uploaded", "1 in a hidden folder", "2 not images", "1 failed"])
    expect(page.locator("#uploads-text")).to_have_text("16 files")
    page.get_by_text("2 not images").click()
    expect(page.locator("#uploads .other")).to_contain_text("mess/page.jpg")
    assert fleet.listing(fleet.images, "mess/") == {}


def test_a_good_copy_replaces_a_failed_upload(fleet, page, web):
    whole = picture(500, size=(640, 480))
    visit(page, web)
    drop(page, "cut.jpg", whole[:2000])
    fleet.put("spoilt.jpg", bytes(100) + whole[100:])
    expect(link(page, "Failures 2")).to_be_visible()
    drop(page, "cut.jpg", whole)
    expect(page.locator("#uploads")).to_contain_text("1 replaced a damaged file")

    link(page, "Failures 1").click()
    questions = []
    page.on("dialog", lambda asked: (questions.append(asked.message), asked.accept()))
    with page.expect_file_chooser() as choosing:
        button(page, "Replace spoilt.jpg").click()
    choosing.value.set_files({"name": "good.jpg", "mimeType": "image/jpeg", "buffer": whole})
    expect(page.locator("#attempts")).to_have_text("Replaced spoilt.jpg: it worked.")
    assert questions == ["Replace spoilt.jpg in the bucket with good.jpg? This cannot be undone."]
    expect(page.get_by_text("Nothing has failed")).to_be_visible()
    assert {fleet.app.images.read(key)[1] for key in ("cut.jpg", "spoilt.jpg")} == {whole}


@pytest.mark.parametrize("how", ["hung", "down"])
def test_an_outage_of_storage_is_plain_and_everything_recovers_after_it(fleet, page, web, how):
    servers, minio = fleet.servers, fleet.servers.running["minio"]
    # The page gets its results, and storage fails before it gets their thumbnails.
    page.route("**/api/thumbnail*", lambda _: None)
    visit(page, web, "?prefix=many/")
    expect(page.locator("#grid .tile").first).to_be_visible()
    minio.freeze() if how == "hung" else servers.kill("minio")
    try:
        page.unroute("**/api/thumbnail*")
        page.locator("#grid .tile").first.click()
        expect(page.locator("#image .outage")).to_contain_text(re.compile("storage", re.I))
        expect(page.locator("#image .outage")).to_be_in_viewport()
    finally:
        minio.thaw() if how == "hung" else servers.start("minio")
    expect(page.locator("#image .outage")).to_be_hidden()
    wait_for_pictures(page, "#large img")
    wait_for_pictures(page, "#grid img")
    expect(page.locator("#similar")).to_contain_text("Similar images")


def test_an_upload_waits_for_the_end_of_an_outage(fleet, page, web):
    visit(page, web)
    fleet.servers.kill("minio")
    try:
        drop(page, "patient.jpg", picture(600))
        expect(page.locator("#top .outage")).to_contain_text("Cannot reach storage")
        expect(page.locator("#uploads")).to_contain_text("1 to go once Pixmill answers")
    finally:
        fleet.servers.start("minio")
    expect(page.locator("#uploads summary:visible")).to_have_text(["1 uploaded"])


def test_a_redis_that_refuses_writes_is_an_outage(fleet, page, web):
    visit(page, web)
    fleet.app.redis.config_set("maxmemory", 1000)
    try:
        expect(page.locator("#top .outage")).to_contain_text("Redis")
    finally:
        fleet.app.redis.config_set("maxmemory", 0)
    expect(page.locator("#top .outage")).to_be_hidden()


def test_images_that_are_missing_from_the_bucket_are_counted_and_leave_their_folder(
    fleet, page, web
):
    visit(page, web)
    lost = [key for key in IMAGES if key.startswith("many/")][:60]
    with no_events(fleet):
        for key in lost:
            fleet.delete(key)
    fleet.list_now()
    expect(page.locator("#work")).to_contain_text(re.compile("60 images missing.*pixmill prune"))
    expect(link(page, "many 70")).to_be_visible()
    for key in lost:
        fleet.put(key, IMAGES[key])
    expect(link(page, "many 130")).to_be_visible()


def test_a_request_to_a_hung_server_times_out_and_is_made_again(fleet, page, web):
    page.clock.install()
    visit(page, web)
    expect(link(page, "trips 5")).to_be_visible()
    (server := fleet.processes[-1]).freeze()
    try:
        link(page, "trips 5").click()
        page.clock.run_for(21_000)
        expect(page.locator("#trouble")).to_contain_text("did not answer in time")
        expect(page.locator("#top .outage")).to_contain_text("did not answer in time")
    finally:
        server.thaw()
    expect(page.locator("#summary")).to_have_text("5 images, newest first")
    expect(link(page, "2014 3")).to_be_visible()
