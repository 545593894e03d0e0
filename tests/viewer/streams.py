"""What the viewer's tests feed it, and how they ask it."""

import http.client
import json
from urllib.parse import urlsplit

import numpy as np

from a2of_stream.packets import Frame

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


def ask(url, path="", method="GET", **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    connection.request(method, parts.path + path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    with connection.getresponse() as response:
        answer = response.status, response.read()
    connection.close()
    return answer


def summary(viewer):
    return json.loads(ask(viewer.url, "status")[1])
