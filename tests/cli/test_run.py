import json
import os
import signal
import socket
import subprocess
import sys
import urllib.request
from itertools import islice, pairwise

import numpy as np
import pytest

import a2of_stream
from a2of_stream.cli import main

SMALL = ["camera.width=64", "camera.height=48", "camera.colour=false"]
# Refuses, and notes, every connection and name look-up that Python code attempts.
TRIPWIRE = """
import os, sys
def watch(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], str):
        return  # its own ipc endpoint, which it checks to be free
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "urllib.Request"):
        with open(os.path.join(os.path.dirname(__file__), "attempts"), "a") as file:
            print(event, arguments, file=file)
        raise OSError("no network")
sys.addaudithook(watch)
"""
# Its first argument is an expression for the simulated GPU's fate, which is evaluated before each batch of events.
ON_A_SIMULATED_GPU = """
import sys
from a2of_stream.cli import main
from a2of_stream.engine import loading
from a2of_stream.events import cuda_store, ring
from a2of_stream.pipeline import engine_slot, governor, run
from tests.simulated_cuda import SimulatedCuda

loading.BATCH_PIXELS, cuda_store.CHUNK_EVENTS, pushes, push = 200_000, (1 << 14,), [], ring.EventRing.push
ring.EventRing.push = lambda *arguments: (pushes.append(0), eval(sys.argv[1]), push(*arguments))[-1]
governor.KEY_SHARE = governor.BUSY_SHARE = 100  # this GPU is far too slow to keep up
with SimulatedCuda() as cuda:
    run.in_background = lambda job: engine_slot.in_background(cuda.in_this_thread()(job))
    status = main([*sys.argv[2:], "--set=engine.precision=float32", "--set=max_delay_ms=5000"])
assert not cuda.races and cuda.counts["captures"] > 5, (cuda.races, cuda.counts)
sys.exit(status)
"""


@pytest.fixture
def start(tmp_path):
    processes, endpoint = [], f"ipc://{tmp_path}/stream"

    def start(config, *assignments, program=("-m", "a2of_stream"), **options):
        sets = [f"--set={item}" for item in (f"output.endpoint={endpoint}", *assignments)]
        command = [sys.executable, *program, "run", "--config", config, *sets]
        subscriber = a2of_stream.Subscriber(endpoint, timeout_s=180)
        processes.append(
            subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options)
        )
        return processes[-1], subscriber

    yield start
    for process in processes:
        with process:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.main_job
def test_a_recording_streams_whole_into_a_subscriber(start, clip):
    process, subscriber = start("recording.yaml", f"camera.path={clip}", "factor=2", "max_delay_ms=2000")
    frames = list(subscriber)
    assert process.wait() == 0 and subscriber.status["backend"] != "torch float32"
    assert sum(not frame.interpolated for frame in frames) == 11 < len(frames)


def test_a_real_recording_streams_in_order_and_sheds_what_does_not_fit(start, recordings):
    path = recordings / "davis346.aedat4"
    settings = f"camera.path={path}", "factor=1024", "max_delay_ms=1000", "engine.sparse=false"
    process, subscriber = start("recording.yaml", *settings)
    frames = list(subscriber)
    assert process.wait() == 0 and subscriber.lost == 0

    captured = [index for index, frame in enumerate(frames) if not frame.interpolated]
    originals = list(a2of_stream.open_recording(path).frames())
    assert [frames[index].t_us for index in captured] == [frame.t_us for frame in originals]
    assert all(np.array_equal(frames[index].image, frame.image) for index, frame in zip(captured, originals))
    for first, second in pairwise(captured):
        steps_us = np.diff([frame.t_us for frame in frames[first : second + 1]])
        assert steps_us.min() > 0 and np.ptp(steps_us) <= 1
    new = len(frames) - len(captured)
    assert new == subscriber.status["totals"]["new"] > 0
    assert subscriber.status["losses"]["new frames shed"] == 58 * 1023 - new


@pytest.mark.parametrize("source", ["real", "simulated"])
def test_a_recording_streams_through_the_cuda_path_as_a_cpu_makes_it(start, request, clip, source):
    path = request.getfixturevalue("recordings") / "davis346.aedat4" if source == "real" else clip
    settings = f"camera.path={path}", "event_latency_ms=0", "factor=3"
    process, subscriber = start("recording.yaml", *settings, program=("-c", ON_A_SIMULATED_GPU, "0"))
    frames = list(subscriber)
    assert process.wait() == 0, process.stderr.read()
    assert subscriber.status["backend"] == "torch float32" and "engine errors" not in subscriber.status["losses"]

    recording, interpolate = a2of_stream.open_recording(path), a2of_stream.Interpolator(backend="torch", sparse=False)
    captured, events = [frame for frame in frames if not frame.interpolated], list(recording.events())
    assert [frame.t_us for frame in captured] == [frame.t_us for frame in recording.frames()]
    new = [frame for frame in frames if frame.method == "network" and not frame.degraded]
    assert new
    for frame in new[:3]:
        pair = next(pair for pair in pairwise(captured) if pair[1].t_us > frame.t_us)
        assert np.abs(interpolate(*pair, events, [frame.t_us])[0].astype(int) - frame.image).max() <= 1


def test_a_sticky_cuda_error_ends_it_with_1(start):
    fate = "len(pushes) == 50 and setattr(cuda, 'sticky_error', 'CUDA error: unspecified launch failure')"
    process, subscriber = start("simulator.yaml", *SMALL, program=("-c", ON_A_SIMULATED_GPU, fate))
    assert list(subscriber) and subscriber.status["final"]
    errors = process.communicate()[1]
    assert process.returncode == 1 and "Traceback" not in errors
    assert errors.splitlines()[-1].startswith("error: the GPU has failed")


def test_captured_frames_go_on_when_the_ring_fails(start):
    fate = "len(pushes) == 50 and exec('raise MemoryError(\"out of memory\")')"
    _, subscriber = start("simulator.yaml", *SMALL, program=("-c", ON_A_SIMULATED_GPU, fate))
    while not (subscriber.status and subscriber.status["losses"].get("engine errors")):
        next(subscriber)
    assert next(frame for frame in subscriber if not frame.interpolated) and subscriber.lost == 0


@pytest.mark.parametrize("stop", [pytest.param(signal.SIGINT, marks=pytest.mark.main_job), signal.SIGTERM])
def test_a_signal_ends_it_cleanly_and_it_reports_as_asked(start, stop, tmp_path):
    port, video = free_port(), tmp_path / "live.mkv"
    options = [f"metrics.port={port}", "log_format=json", f"output.video={video}", "max_delay_ms=2000"]
    process, subscriber = start("simulator.yaml", *SMALL, *options)
    while not (subscriber.status and subscriber.status["totals"]["new"]):
        next(subscriber)
    frame = list(islice(subscriber, 10))[-1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}") as page:
        metrics = page.read().decode()
    producer = subscriber.status["sources"]["camera"]["pid"]
    os.killpg(process.pid, stop)
    list(subscriber)
    entries = [json.loads(line) for line in process.communicate()[1].splitlines()]

    assert process.returncode == 0 and subscriber.status["final"] and video.stat().st_size > 1000
    assert 0 <= frame.sent_unix_us - frame.unix_us < 5_000_000
    assert 'a2of_source_up{role="camera"} 1.0' in metrics and 'a2of_items_total{kind="new"}' in metrics
    assert entries[-1]["status"]["state"] == "ended" and "started" in [entry.get("event") for entry in entries]
    with pytest.raises(ProcessLookupError):
        os.kill(producer, 0)


def test_it_opens_no_connection_even_while_building_an_engine(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(TRIPWIRE)
    environment = {key: value for key, value in os.environ.items() if key not in ("CI", "OPENVINO_TELEMETRY_OPTOUT")}
    environment |= {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assignments = [*SMALL, "engine.backend=openvino", f"engine.directory={tmp_path}/engines"]
    process, subscriber = start("simulator.yaml", *assignments, env=environment)
    next(subscriber)
    process.terminate()
    assert process.wait() == 0 and not (tmp_path / "attempts").exists()
    subprocess.run([sys.executable, "-c", "import socket; socket.getaddrinfo('127.0.0.1', 1)"], env=environment)
    assert (tmp_path / "attempts").exists()


def test_refusals_take_two_lines_at_most_and_exit_with_2(tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for config, assignment, cause in [
            ("davis.yaml", "factor=8", "no DAVIS camera was found"),
            ("simulator.yaml", "camera.widht=3", "did you mean 'width'"),
            ("recording.yaml", f"camera.path={tmp_path}/none.aedat4", "none.aedat4"),
            ("simulator.yaml", f"output.endpoint=tcp://127.0.0.1:{port}", "in use"),
            ("simulator.yaml", f"metrics.port={port}", "in use"),
            ("simulator.yaml", "metrics={port: 9, host: 0.0.0.0}", "insecure"),
        ]:
            own = f"--set=output.endpoint=ipc://{tmp_path}/stream"
            assert main(["run", "--config", config, own, "--set", assignment]) == 2
            message = capfd.readouterr().err
            assert cause in message and len(message.splitlines()) <= 2


def test_a_subscriber_and_a_producer_do_without_torch():
    imports = (
        "from a2of_stream import Subscriber, open_recording; "
        "import a2of_stream.capture.producer, a2of_stream.config, a2of_stream.pipeline.live_input"
    )
    subprocess.run([sys.executable, "-c", f"import sys; {imports}; assert 'torch' not in sys.modules"], check=True)
