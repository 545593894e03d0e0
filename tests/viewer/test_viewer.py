import json
import shlex
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import pytest

from a2of_stream.cli import main
from a2of_stream.transport import keys
from a2of_stream.viewer import health, server
from a2of_stream.viewer.flow_colour import FlowPainter
from tests.viewer.streams import STATUS, ask, grey, summary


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
    until(lambda: b"\xff\xd8" in ask(viewer.url, "live")[1])
    assert ask(viewer.url.removesuffix(viewer.root), "/live")[0] == 403


def test_the_state_follows_a_pipeline_through_its_life(ipc, publish, view, until, monkeypatch):
    def reaches(state, publisher=None, /, **status):
        until(lambda: (publisher and publisher.report(STATUS | status)) or summary(viewer)["state"] == state)
        return summary(viewer)

    viewer = view(ipc)
    assert shlex.split(reaches("waiting")["command"])[-2:] == ["--set", f"output.endpoint={ipc}"]
    first = publish(ipc)
    reaches("starting")
    assert reaches("building", first, state="building")["sentence"].startswith("Building an engine")
    assert reaches("live", first)["sentence"] is None
    lost = {"camera": {"state": "lost", "failure": "it was unplugged"}}
    assert "it was unplugged" in reaches("no camera", first, sources=lost)["sentence"]
    first.close()
    reaches("ended")
    second = publish(ipc)
    reaches("starting")
    reaches("live", second)
    with monkeypatch.context() as patch:
        patch.setattr(health, "_SILENCE_S", 0.05)
        reaches("silent")
    monkeypatch.setattr(second, "_send_final_status", lambda: None)  # as if it were killed
    second.close()
    reaches("gone")


def test_missing_wrong_and_needless_keys_are_explained(tmp_path, publish, view, until):
    keys.make_keys(tmp_path, ["server", "me"])
    locked = publish(secret_key=tmp_path / "server.key_secret", allowed_clients=tmp_path / "me.key").endpoint
    wrong = {"server_key": tmp_path / "me.key", "secret_key": tmp_path / "me.key_secret"}
    viewers = [view(locked), view(locked, **wrong), view(publish().endpoint, **wrong)]
    until(lambda: all(summary(viewer)["state"] == "refused" for viewer in viewers))
    assert summary(viewers[0])["command"].startswith(f"a2of-stream view {locked} --server-key ")
    assert all("--server-key" in summary(viewer)["sentence"] for viewer in viewers[1:])


def test_the_history_is_bounded_and_starts_again_with_a_new_stream(ipc, publish, view, until):
    viewer = view(ipc, seconds=0.1)

    def kept_us():
        return [moment.t_us for moment in viewer.feed.history.snapshot()["stream"]]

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
