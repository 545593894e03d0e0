import http.client
import json
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from urllib.parse import urlsplit

import av
import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.packets import Frame
from a2of_stream.sinks.files import open_output
from a2of_stream.transport import keys
from a2of_stream.viewer import server
from a2of_stream.viewer.flow_colour import FlowPainter
from a2of_stream.viewer.server import open_viewer

MARKUP = '<img id="injected" src=x onerror="document.title=1">'
STATUS = {
    "backend": "torch",
    "sources": {"frames": {"name": MARKUP, "state": "streaming", "restarts": 0}},
    "burst": 4,
    "rates": {"captured_fps": 25, "new_fps": 75, "sent_fps": 100, "events_per_s": float("nan")},
    "delays_ms": {"interval": 40, "engine": 12.5, "total": 55},
    "losses": {"shed_frames": 7, MARKUP: 1, "events_overrun": 0},
}
RIGHTWARD = np.broadcast_to(np.array([-2, 0, 2, 0], np.float16), (48, 64, 4))


def grey(number):
    """A frame of a 100 fps stream at factor 4, whose brightness gives its number."""
    return Frame(np.full((48, 64), 4 * (number % 60), np.uint8), 10_000 * number, number % 4 > 0, MARKUP)


@pytest.fixture
def view(stack):
    def view(endpoint, **options):
        viewer = stack.enter_context(open_viewer(endpoint, **options))
        threading.Thread(target=viewer.history.record, daemon=True).start()
        return viewer

    return view


def ask(url, path="", method="GET", **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    connection.request(method, parts.path + path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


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


def pixel(page, canvas):
    return page.evaluate(
        "id => [...document.getElementById(id).getContext('2d').getImageData(9, 9, 1, 1).data]", canvas
    )


def test_the_page_in_a_browser(page, publish, view, until):
    problems, requests = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    publisher = publish(lossless=True, burst=4)
    viewer = view(publisher.endpoint)
    page.goto(viewer.url)
    page.get_by_text(publisher.endpoint).wait_for()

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
        with page.expect_download() as download:
            page.get_by_role("button", name="Save clip").click()
        with av.open(str(download.value.path())) as video:
            pictures = list(video.decode(video=0))
        assert [picture.time for picture in pictures] == pytest.approx(np.arange(31) * 0.04)
        assert pictures[0].width == width
    assert not page.is_visible("#camera")

    page.get_by_role("button", name="Go live").click()
    until(lambda: pixel(page, "stream")[0] == 4 * 40)
    publisher.close()
    page.get_by_text("Ended").wait_for()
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


def test_only_its_own_page_is_answered(view, ipc):
    url = view(ipc).url
    assert ask(url, "status")[0] == ask(url, "status", Host="localhost:9000", Origin="http://localhost:9000")[0] == 200
    assert ask(url, Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")[0] == 200  # a link to it
    for headers in [
        {"Host": "example.org"},
        {"Host": "127.0.0.1.example.org"},
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"},
    ]:
        assert ask(url, "status", **headers)[0] == ask(url, "clips", "POST", **headers)[0] == 403
    assert [ask(url, path)[0] for path in ("../server.py", "clips/none/0", "live?shown=x")] == [404, 404, 400]


def test_a_stream_with_keys_has_a_secret_address(tmp_path, publish, view, until):
    keys.make_keys(tmp_path, ["server", "me"])
    publisher = publish(secret_key=tmp_path / "server.key_secret", allowed_clients=tmp_path / "me.key")
    viewer = view(publisher.endpoint, server_key=tmp_path / "server.key", secret_key=tmp_path / "me.key_secret")
    publisher.wait_for_subscriber()
    publisher.write(grey(0))
    assert b"\xff\xd8" in until(lambda: ask(viewer.url, "live")[1])
    assert ask(viewer.url.removesuffix(viewer.root), "/live")[0] == 403


def test_the_history_is_bounded_and_starts_again_with_a_new_stream(ipc, publish, view, until):
    viewer = view(ipc, seconds=0.1)

    def kept_us():
        return [moment.t_us for moment in viewer.history.freeze()[1]]

    for numbers, expected in [(range(20), range(9, 20)), (range(20, 23), range(20, 23))]:
        with publish(ipc, lossless=True) as publisher:
            publisher.wait_for_subscriber()
            for number in numbers:
                publisher.write(grey(number))
        until(lambda: kept_us() == [10_000 * number for number in expected])  # noqa: B023


def test_flow_colours_match_the_wheel_and_survive_nan():
    flow = np.zeros((8, 12, 4), np.float16)
    flow[:, :4, 2], flow[:, 4:8, 3], flow[:, 8:] = 5, -5, np.nan
    picture = FlowPainter().paint(flow)
    assert picture[0, ::4] == pytest.approx(np.array([[255, 40, 40], [148, 40, 255], [0, 0, 0]]), abs=2)


def test_the_command_prints_its_address_and_ends_on_ctrl_c(ipc, stack):
    command = [sys.executable, "-m", "a2of_stream", "view", ipc, "--port", "0"]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
    stack.callback(process.kill)
    url = process.stdout.readline().split()[1]
    assert url.startswith("http://127.0.0.1:") and json.loads(ask(url, "status")[1])["state"] == "waiting"
    assert main(["view", ipc, "--port", str(urlsplit(url).port)]) == 2
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=20)[1], process.returncode) == ("", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--host", "0.0.0.0"], "--insecure"), (["--host", ""], "--insecure"), (["--seconds", "nan"], "at most 60")],
)
def test_refusals(arguments, cause, ipc, monkeypatch, capsys):
    monkeypatch.delattr(server, "Viewer")
    assert main(["view", ipc, *arguments]) == 2 and cause in capsys.readouterr().err
