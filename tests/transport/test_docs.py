"""Runs the examples in the docs as they stand, on a free loopback port."""

import re
import shlex
import signal
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

import av
import pytest

from a2of_stream.cli import main
from tests.docs_pages import DOCS, examples


@pytest.fixture
def local(port):
    return lambda text: re.sub(r"tcp://[\d.]+:5555", f"tcp://127.0.0.1:{port}", text)


@pytest.fixture
def start(stack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(DOCS.parent))

    def start(*arguments):
        process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True))
        stack.callback(process.kill)
        return process

    return start


@pytest.mark.parametrize(
    "example",
    examples("protocol", "python") + examples("consumers", "python"),
    ids=["plain", "for", "newest", "asyncio"],
)
def test_the_clients(example, local, start, publish, numbered):
    with publish(local("tcp://127.0.0.1:5555"), lossless=True) as publisher:
        client = start("-c", local(example))
        publisher.wait_for_subscriber()
        for number in range(5):
            publisher.write(numbered(number))
        publisher.report({})
    lines = client.communicate(timeout=60)[0].splitlines()
    expected = [f"{frame.t_us} {frame.interpolated} {frame.image.mean()}" for frame in map(numbered, range(5))]
    assert client.returncode == 0 and (lines[0] in expected if "newest" in example else lines == expected)


def test_a_pipeline_with_keys_a_video_a_client_and_a_viewer(local, start, tmp_path, until):
    make_keys, view_with_keys, view, run = (
        shlex.split(local(line))[1:] for page in ("security", "viewer", "outputs") for line in examples(page, "sh")
    )
    assert main(make_keys) == 0
    small = "camera: {kind: simulator, width: 64, height: 48}\nengine: {backend: torch}\nfactor: 2\n"
    (tmp_path / "simulator.yaml").write_text(small + local(*examples("security", "yaml")))
    pipeline = start("-m", "a2of_stream", *run)
    client = start("-u", "-c", local(*examples("security", "python")))
    viewers = [
        start("-m", "a2of_stream", *command, "--port", "0")
        for command in (view_with_keys, [*view, local("tcp://127.0.0.1:5555")])
    ]
    with_keys, without = (viewer.stdout.readline().split()[1] for viewer in viewers)
    fetch = build_opener(ProxyHandler({})).open
    until(lambda: b"\xff\xd8" in fetch(with_keys + "live").read(), timeout_s=120)
    assert b"simulated camera" in until(lambda: b"sources" in (status := fetch(with_keys + "status").read()) and status)
    assert b'"statuses": []' in fetch(without + "status").read()
    pipeline.send_signal(signal.SIGINT)
    assert pipeline.wait(60) == 0
    times_us = [int(line.split()[0]) for line in client.communicate(timeout=60)[0].splitlines()]
    assert times_us and times_us == sorted(set(times_us))
    with av.open(str(tmp_path / "live.mp4")) as video:
        assert len(list(video.decode(video=0))) >= len(times_us)
