"""Serves the page and answers it. The page asks for each picture, so a slow browser skips frames and queues none."""

import contextlib
import ipaddress
import json
import secrets
import shutil
import socket
import socketserver
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from a2of_stream.errors import InputError, ProductError
from a2of_stream.transport.endpoints import check_endpoint, is_loopback
from a2of_stream.transport.subscriber import Subscriber
from a2of_stream.viewer.clips import Clips, describe_clip, save_clip
from a2of_stream.viewer.feed import Feed
from a2of_stream.viewer.health import Health
from a2of_stream.viewer.history import History, Timelines
from a2of_stream.viewer.moments import Moment, lead_of, live_moment, moment_of, pack_moment

MAX_SECONDS = 60
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_FILES = {path.name: path for path in _PAGE.iterdir()} | {"": _PAGE / "index.html"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Viewer(socketserver.ThreadingTCPServer):
    """Not an `HTTPServer`, which asks DNS for the machine's name."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 64

    def __init__(self, feed: Feed, host: str, port: int, secret: bool) -> None:
        self.feed, self.host = feed, host
        self.clips = Clips()
        self.root = f"/{secrets.token_urlsafe(16)}/" if secret else "/"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Request)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}{self.root}"

    def answers_to(self, name: str) -> bool:
        """Another site can point its own name at this machine, and its pages would then count as ours."""
        if is_loopback(name) or is_loopback(self.host):
            return is_loopback(name)
        with contextlib.suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        return name in (self.host.lower(), socket.gethostname().lower(), f"{socket.gethostname().lower()}.local")


@contextlib.contextmanager
def open_viewer(
    endpoint: str,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    seconds: float = 5.0,
    insecure: bool = False,
    server_key: Path | None = None,
    secret_key: Path | None = None,
) -> Iterator[Viewer]:
    """Serves the page until the block is left. `viewer.feed.record()` feeds it."""
    if not (is_loopback(host) or insecure):
        raise InputError(f"--host {host} would show the camera to the network: use an SSH tunnel, or pass --insecure")
    if not 0 < seconds <= MAX_SECONDS:
        raise InputError(f"--seconds must be above 0 and at most {MAX_SECONDS}")
    keys: dict[str, Any] = {"server_key": server_key, "secret_key": secret_key}
    subscribe = partial(Subscriber, endpoint, follow=True, jpeg=True, decode=False, **keys)
    health = Health(check_endpoint(endpoint), has_keys=secret_key is not None)
    with contextlib.closing(Feed(subscribe, History(seconds), health)) as feed:
        try:
            # A stream that needs keys must not be open to the machine's other users through its viewer.
            viewer = Viewer(feed, host.strip("[]"), port, secret=secret_key is not None)
        except (OSError, OverflowError) as error:
            reason = getattr(error, "strerror", None) or "ports end at 65535"
            raise InputError(f"cannot serve on {host}:{port}: {reason}; choose another --port or --host") from error
        with viewer:
            threading.Thread(target=viewer.serve_forever, args=(0.05,), name="a2of-viewer", daemon=True).start()
            try:
                yield viewer
            finally:
                viewer.shutdown()


class _Request(BaseHTTPRequestHandler):
    server: Viewer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the page was closed
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        try:
            url = urlsplit(self.path)
            root = self.server.root
            route = url.path[len(root) :]
            if not (secrets.compare_digest(url.path[: len(root)].encode(), root.encode()) and self._is_ours(route)):
                return self.send_error(HTTPStatus.FORBIDDEN, explain="Open the address that the viewer printed")
            return self._answer(route, dict(parse_qsl(url.query, max_num_fields=8)))
        except LookupError:
            return self.send_error(HTTPStatus.NOT_FOUND)
        except (ValueError, ProductError) as error:
            return self.send_error(HTTPStatus.BAD_REQUEST, explain=str(error))

    def do_POST(self) -> None:
        self.close_connection = True  # no body is ever read
        self.do_GET()

    def end_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        super().end_headers()

    def _is_ours(self, route: str) -> bool:
        host = self.headers.get("Host", "")
        is_link_to_page = route == "" and self.headers.get("Sec-Fetch-Dest") == "document"
        return (
            self.server.answers_to(urlsplit(f"//{host}").hostname or "")
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and (self.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin") or is_link_to_page)
        )

    def _answer(self, route: str, query: dict[str, str]) -> None:
        feed, clips = self.server.feed, self.server.clips
        panes = query.get("panes", "stream").split(",")
        match self.command, route.split("/"):
            case "GET", ["status"]:
                feed.ask_for(panes)
                has_clip = clips.use(query.get("clip", "")) is not None
                self._send_json(feed.health.summary() | {"has_clip": has_clip})
            case "GET", ["live"]:
                feed.ask_for(panes)
                self._send_moment(*live_moment(feed.history, panes, int(query.get("shown", 0)), timeout_s=1))
            case "POST", ["clips"]:
                clip = feed.history.snapshot()
                self._send_json({"name": clips.keep(clip), "leads": describe_clip(clip)})
            case "POST", ["clips", name, "release"]:
                clips.release(name)
                self._send_json(None)
            case "GET", ["clips", name, "video"]:
                self._send_video(self._clip(name), panes, float(query.get("slowdown", 1)))
            case "GET", ["clips", name, index]:
                clip = self._clip(name)
                self._send_moment(int(index), moment_of(clip, panes, clip[lead_of(panes)][int(index)]))
            case _:
                path = _PAGE_FILES[route]
                self._send(f"{_TYPES[path.suffix]}; charset=utf-8", path.read_bytes())

    def _clip(self, name: str) -> Timelines:
        if (clip := self.server.clips.use(name)) is None:
            raise KeyError(name)
        return clip

    def _send_moment(self, number: int, moment: Moment) -> None:
        self._send("application/octet-stream", pack_moment(number, moment))

    def _send_video(self, clip: Timelines, panes: list[str], slowdown: float) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "clip.mp4"
            save_clip(clip, lead_of(panes), path, slowdown, with_camera="camera" in panes)
            self._begin("video/mp4", path.stat().st_size)
            with path.open("rb") as file:
                shutil.copyfileobj(file, self.wfile)

    def _send_json(self, value: object) -> None:
        self._send("application/json", json.dumps(value).encode())

    def _send(self, content_type: str, body: bytes) -> None:
        self._begin(content_type, len(body))
        self.wfile.write(body)

    def _begin(self, content_type: str, size_bytes: int) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(size_bytes))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
