import contextlib
import socket
import tempfile
import time

import numpy as np
import pytest

from a2of_stream.packets import Frame
from a2of_stream.transport.publisher import Publisher, PublisherSettings
from a2of_stream.transport.subscriber import Subscriber


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def ipc():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders can be too long for a socket's path
        yield f"ipc://{folder}/stream"


@pytest.fixture(params=["tcp", "ipc"])
def endpoint(request, port, ipc):
    return ipc if request.param == "ipc" else f"tcp://127.0.0.1:{port}"


@pytest.fixture
def publish(stack):
    def publish(endpoint="tcp://127.0.0.1:*", *, lossless=False, burst=8, **settings):
        publisher = Publisher(PublisherSettings(endpoint=endpoint, **settings), lossless=lossless, burst=burst)
        stack.callback(publisher.close, wait=False)
        return publisher

    return publish


@pytest.fixture
def subscribe(stack):
    return lambda endpoint, **options: stack.enter_context(Subscriber(endpoint, **{"timeout_s": 20} | options))


@pytest.fixture(scope="session")
def numbered():
    """Makes frame `number` of a 200 fps stream at factor 4. Its pixels are its own."""
    noise = np.random.default_rng(0).integers(0, 256, 720 * 1280 * 3 + 10_000, np.uint8)

    def numbered(number, shape=(48, 64)):
        return Frame(noise[number : number + np.prod(shape)].reshape(shape).copy(), 5000 * number, number % 4 > 0)

    return numbered


@pytest.fixture(scope="session")
def until():
    def until(condition, timeout_s=20):
        deadline_s = time.monotonic() + timeout_s
        while not (result := condition()):
            assert time.monotonic() < deadline_s, "the condition never held"
            time.sleep(0.005)
        return result

    return until
