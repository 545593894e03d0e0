"""The page, in a real browser."""

import shutil
import time
from dataclasses import replace

import av
import numpy as np
import pytest

from a2of_stream.packets import EventSlice, Frame, make_events
from a2of_stream.sinks.files import open_output
from a2of_stream.viewer import clips, feed
from tests.viewer.streams import MARKUP, RIGHTWARD, STATUS, grey


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def watched(page, publish, view, until):
    """A publisher, and its viewer in the page, with the camera's topic subscribed to."""
    publisher = publish(lossless=True, burst=4)
    viewer = view(publisher.endpoint)
    page.goto(viewer.url)
    until(lambda: publisher._channel.topics() >= {b"frame/jpeg", b"camera/jpeg"})
    return publisher, viewer


def pixel(page, canvas, x=9):
    read = "([id, x]) => [...document.getElementById(id).getContext('2d').getImageData(x, 9, 1, 1).data]"
    return page.evaluate(read, [canvas, x])


def saved_pictures(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save clip").click()
    with av.open(str(download.value.path())) as video:
        return list(video.decode(video=0))


def test_the_page_in_a_browser(page, publish, view, until):
    problems, requests = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    publisher = publish(lossless=True, burst=4)
    viewer = view(publisher.endpoint)
    page.goto(viewer.url)
    page.get_by_text("building an engine").wait_for()

    page.get_by_role("button", name="Flow").click()
    until(lambda: publisher.wants_flow)
    publisher.wait_for_subscriber()
    for number in range(31):
        publisher.write(replace(grey(number), flow=RIGHTWARD if number % 4 else None))
    publisher.report(STATUS)
    until(lambda: (pixel(page, "stream")[0], pixel(page, "camera")[0]) == (4 * 30, 4 * 28))
    assert pixel(page, "flow")[:3] == pytest.approx([255, 40, 40], abs=6)
    until(lambda: [page.inner_text(f"#{name}") for name in ("rate", "delay", "losses")] == ["100", "40 + 55", "8"])
    assert "shed frames7" in page.inner_text("#loss-parts") and "overrun" not in page.inner_text("#loss-parts")
    assert all(MARKUP in page.text_content(f"#{name}") for name in ("facts", "loss-parts", "degraded"))
    assert page.locator("#injected").count() == 0

    page.get_by_role("button", name="Freeze").click()
    page.get_by_text("0.300 s · 31 / 31").wait_for()
    publisher.write(grey(40))
    page.get_by_label("Frame", exact=True).fill("10")
    page.keyboard.press("ArrowLeft")
    page.get_by_text("held for 10.0 ms").wait_for()
    assert (pixel(page, "stream")[0], pixel(page, "camera")[0]) == (4 * 9, 4 * 8)
    page.get_by_role("button", name="Play").click()
    until(lambda: pixel(page, "stream")[0] > 4 * 11)
    page.get_by_role("button", name="Pause").click()

    page.get_by_label("Speed").select_option("4")
    for layout, width in [("Side by side", 132), ("Stream", 64)]:
        page.get_by_role("button", name=layout).click()
        pictures = saved_pictures(page)
        assert [picture.time for picture in pictures] == pytest.approx(np.arange(31) * 0.04)
        assert pictures[0].width == width
    assert not page.is_visible("#camera")

    page.get_by_role("button", name="Go live").click()
    until(lambda: pixel(page, "stream")[0] == 4 * 40)
    publisher.close()
    page.get_by_text("The pipeline has ended").wait_for()
    assert [page.inner_text(f"#{name}") for name in ("state", "rate", "delay", "losses")] == ["Ended", "–", "–", "8"]
    assert problems == [] and all(url.removeprefix("blob:").startswith(viewer.url) for url in requests)


def test_another_sites_page_gets_nothing_in_a_browser(page, view, ipc):
    viewer, other = view(ipc), view(ipc)
    page.route(other.url, lambda route: route.fulfill(body="<p>Another site</p>", content_type="text/html"))
    page.goto(other.url)
    attempt = "([url, mode]) => fetch(url, {mode}).then(() => 'answered', () => 'refused')"
    assert [page.evaluate(attempt, [viewer.url + "status", mode]) for mode in ("cors", "no-cors")] == ["refused"] * 2
    assert page.evaluate(attempt, [other.url + "status", "cors"]) == "answered"


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_written_videos_play_in_a_browser(suffix, page, tmp_path):
    with open_output(tmp_path / f"slow{suffix}", slowdown=8) as sink:
        for number in range(25):
            sink.write(Frame(np.full((35, 51, 3), (200, 8 * number, 40), np.uint8), 10**15 + 5000 * number))
    page.set_content('<input type="file"><video muted></video>')
    page.set_input_files("input", tmp_path / f"slow{suffix}")
    duration_s, colour = page.evaluate("""async () => {
        const video = document.querySelector("video"), pen = new OffscreenCanvas(9, 9).getContext("2d");
        video.src = URL.createObjectURL(document.querySelector("input").files[0]);
        video.currentTime = 0.9;
        await Promise.all([video.play(), new Promise((resolve) => (video.onended = resolve))]);
        pen.drawImage(video, 0, 0);
        return [video.duration, [...pen.getImageData(4, 4, 1, 1).data]];
    }""")
    assert duration_s == pytest.approx(1.0) and colour[:3] == pytest.approx([200, 192, 40], abs=10)


def test_a_frozen_clip_with_fps_keys_other_tabs_and_a_broken_connection(page, watched, until, monkeypatch):
    publisher, viewer = watched
    for number in range(4, 24):  # no captured frame is on the grid
        if number % 4:
            publisher.write(grey(number))
        else:
            publisher.write_camera(grey(number))
    until(lambda: (pixel(page, "stream")[0], pixel(page, "camera")[0]) == (4 * 23, 4 * 20))
    page.get_by_role("button", name="Side by side").click()
    page.keyboard.press("f")
    page.get_by_text("15 / 15").wait_for()

    pictures = [picture.to_ndarray(format="gray") for picture in saved_pictures(page)]
    numbers = [(round(picture[-9, 9] / 4), round(picture[-9, -9] / 4)) for picture in pictures]
    assert numbers == [(number // 4 * 4, number) for number in range(4, 24) if number % 4]

    page.get_by_label("Speed").click()
    page.keyboard.press("Escape")
    page.get_by_label("Speed").focus()
    page.keyboard.press("ArrowLeft")
    page.get_by_text("14 / 15").wait_for()
    assert page.get_by_label("Speed").input_value() == "8"
    page.get_by_role("button", name="Side by side").click()
    for label in ("Pause", "Play"):
        page.keyboard.press("Space")
        assert page.inner_text("#play") == label

    other = page.context.new_page()
    other.goto(viewer.url)
    until(lambda: other.is_enabled("#freeze"))
    monkeypatch.setattr(clips, "MAX_CLIPS", 3)
    for _ in range(3):
        for label in ("Go live", "Freeze"):
            other.keyboard.press("f")
            until(lambda: other.inner_text("#freeze") == label)  # noqa: B023
    other.close()

    page.route("**/*", lambda route: route.abort())
    page.get_by_label("Frame", exact=True).fill("0")
    page.get_by_text("The viewer does not answer").wait_for()
    page.unroute("**/*")
    page.get_by_text("· 1 / 15").wait_for()
    until(lambda: "does not answer" not in page.inner_text("body"))
    assert pixel(page, "stream")[0] == 4 * 5 and not page.is_visible("#problem")

    viewer.clips._clips.clear()
    page.get_by_text("no longer has this clip").wait_for()


def test_more_panes_hold_under_load_fit_small_windows_and_subscribe_only_while_shown(page, watched, until, monkeypatch):
    publisher, _ = watched
    extras, buttons = {b"flow", b"confidence", b"events"}, ("Events", "Flow", "Confidence")
    assert not publisher._channel.topics() & extras
    for name in buttons:
        page.get_by_role("button", name=name).click()
    until(lambda: publisher._channel.topics() >= extras)
    events = make_events([300_000, 399_000, 401_000, 450_000], [30, 9, 20, 40], [9] * 4, [1, 1, 0, 1])
    publisher.write_events(EventSlice(lambda: events, (48, 64), 450_000, None), 0)
    publisher.write(replace(grey(1), flow=RIGHTWARD, confidence=np.zeros((48, 64), np.uint8)))
    publisher.write(grey(40))  # the pairs between got no new frame
    until(lambda: pixel(page, "stream")[0] == 4 * 40)
    assert pixel(page, "flow")[:3] == pytest.approx([255, 40, 40], abs=6)
    assert pixel(page, "confidence")[:3] == pytest.approx([255, 224, 130], abs=6)
    on, off, too_early, too_late = (pixel(page, "events", x)[:3] for x in (9, 20, 30, 40))
    assert (on, off) == ([255, 70, 70], [60, 160, 255]) and too_early == too_late == [96] * 3

    misfits = """() => [...document.querySelectorAll("figcaption, figcaption *, li, button, output, html")]
        .filter((element) => element.scrollWidth > element.clientWidth + 1).map((element) => element.outerHTML)"""
    publisher.report(STATUS)
    page.get_by_text("shed frames").wait_for()
    for width in (360, 700, 900):
        page.set_viewport_size({"width": width, "height": 640})
        page.keyboard.press("f")
        page.get_by_text("390.0 ms earlier").first.wait_for()
        until(lambda: page.evaluate(misfits) == [])
        picture, controls = page.locator("#stream").bounding_box(), page.locator("#transport").bounding_box()
        assert 0 < picture["y"] < picture["y"] + picture["height"] <= controls["y"] <= 640 - controls["height"]
        page.keyboard.press("f")

    monkeypatch.setattr(feed, "_LEASE_S", 0.7)
    for name in (*buttons, "Stream"):
        page.get_by_role("button", name=name).click()
    until(lambda: publisher._channel.topics() == {b"frame/jpeg", b"status"})


def test_a_predicting_stream_opens_with_camera_and_prediction_and_their_ages(page, watched, until):
    publisher, _ = watched
    assert b"predicted/jpeg" not in publisher._channel.topics()
    until(lambda: publisher.report(STATUS | {"mode": "predict"}) or b"predicted/jpeg" in publisher._channel.topics())
    publisher.write_camera(grey(4))
    publisher.write_camera(grey(8))  # it is earlier than the last prediction, and came too late for it
    for number in range(5, 11):
        publisher.write(replace(grey(number), predicted_from_us=40_000, unix_us=time.time_ns() // 1000))
    until(lambda: (pixel(page, "predicted")[0], pixel(page, "camera")[0]) == (4 * 10, 4 * 4))
    assert not page.is_visible("#stream")
    page.keyboard.press("f")
    page.get_by_text("6 / 6").wait_for()
    camera_ms, predicted_ms = (float(page.inner_text(f"#{name}-note").split()[0]) for name in ("camera", "predicted"))
    assert camera_ms - predicted_ms == pytest.approx(60, abs=0.11)
    assert len(saved_pictures(page)) == 6
