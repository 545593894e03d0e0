"""Where a live run's status goes besides the wire: a line for people, JSON logs, and Prometheus."""

import json
import logging
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timezone
from typing import Any

from a2of_stream.common.redaction import redact
from a2of_stream.config import Config
from a2of_stream.pipeline.prometheus import serve_metrics

_CLEAR_LINE = "\r\x1b[K"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

Status = dict[str, Any]
log = logging.getLogger(__name__)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        entry = {"time": time, "level": record.levelname.lower(), "message": redact(record.getMessage())}
        return json.dumps(entry | fields, default=str)


def status_line(status: Status) -> str:
    rates, delays, totals = status["rates"], status["delays_ms"], status["totals"]
    losses = ", ".join(f"{count:,} {cause}" for cause, count in status["losses"].items()) or "none"
    if status["state"] == "ended":
        return f"sent {totals['sent']:,} frames, {totals['new']:,} of them new | losses: {losses}"
    absent = "".join(f"{role} {source['state']} | " for role, source in status["sources"].items() if source["failure"])
    return (
        f"{absent}{rates['captured_fps']:.0f} → {rates['sent_fps']:.0f} frames/s | "
        f"{rates['events_per_s'] / 1e6:.2f} M events/s | "
        f"delay {delays['interval']:.0f} + {delays['total']:.0f} ms | losses: {losses}"
    )


def _log_status(status: Status) -> None:
    log.info("%s", status_line(status), extra={"event": "status", "status": status})


def _show_status(status: Status) -> None:
    if status["state"] == "ended":
        _log_status(status)
    else:
        print(
            _CLEAR_LINE + status_line(status)[: shutil.get_terminal_size().columns - 1],
            end="",
            file=sys.stderr,
            flush=True,
        )


@contextmanager
def open_reporters(config: Config) -> Iterator[list[Callable[[Status], None]]]:
    in_place = config.log_format == "text" and sys.stderr.isatty()
    for handler in logging.root.handlers:
        if config.log_format == "json":
            handler.setFormatter(JsonFormatter())
        elif in_place:
            handler.setFormatter(logging.Formatter(_CLEAR_LINE + "%(message)s"))
    with ExitStack() as stack:
        reporters: list[Callable[[Status], None]] = [_show_status if in_place else _log_status]
        if config.metrics.port:
            reporters.append(
                stack.enter_context(serve_metrics(config.metrics.host, config.metrics.port, config.insecure))
            )
        yield reporters
