"""A live run's status as a line for people, or as JSON logs."""

import json
import logging
import shutil
import sys
from datetime import datetime, timezone

from a2of_stream.common.redaction import redact
from a2of_stream.packets import Sink, Status

_CLEAR_LINE = "\r\x1b[K"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

log = logging.getLogger(__name__)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD_FIELDS}
        entry = {"time": time, "level": record.levelname.lower(), "message": redact(record.getMessage())}
        return json.dumps(entry | fields, default=str)


def status_line(status: Status) -> str:
    rates, latencies, totals = status["rates"], status["delays_ms"], status["totals"]
    losses = ", ".join(f"{count:,} {cause}" for cause, count in status["losses"].items()) or "none"
    if status["state"] == "ended":
        return f"sent {totals['sent']:,} frames, {totals['new']:,} of them new | losses: {losses}"
    absent = "".join(f"{role} {source['state']} | " for role, source in status["sources"].items() if source["failure"])
    return (
        f"{absent}{rates['captured_fps']:.0f} → {rates['sent_fps']:.0f} frames/s | "
        f"{rates['events_per_s'] / 1e6:.2f} M events/s | "
        f"latency {latencies['interval']:.0f} + {latencies['total']:.0f} ms | losses: {losses}"
    )


class StatusLog(Sink):
    """It also sets the form of all other messages, so that they go together."""

    def __init__(self, log_format: str) -> None:
        self._in_place = log_format == "text" and sys.stderr.isatty()
        for handler in logging.root.handlers:
            if log_format == "json":
                handler.setFormatter(JsonFormatter())
            elif self._in_place:
                handler.setFormatter(logging.Formatter(_CLEAR_LINE + "%(message)s"))

    def report(self, status: Status) -> None:
        line = status_line(status)
        if self._in_place and status["state"] != "ended":
            print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
        else:
            log.info("%s", line, extra={"event": "status", "status": status})
