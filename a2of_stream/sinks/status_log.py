"""A live run's status as a line for people, or as JSON logs."""

import json
import logging
import math
import shutil
import sys
from datetime import datetime, timezone

from a2of_stream.common.redaction import redact
from a2of_stream.packets import Sink, Status
from a2of_stream.sinks.advice import Adviser

_CLEAR_LINE = "\r\x1b[K"
_ADVISED_CAUSES = ("too slow", "warping", "breaks")  # the pipeline logs its own failures
_ADVICE_QUIET_S = 60.0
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
        predicted = f", and {totals['predicted']:,} predicted" if totals.get("predicted") else ""
        return f"sent {totals['sent']:,} frames, {totals['new']:,} of them new{predicted} | losses: {losses}"
    absent = "".join(f"{role} {source['state']} | " for role, source in status["sources"].items() if source["failure"])
    building = "building an engine | " if status["state"] == "building" else ""
    parts = [f"{absent}{building}{rates['captured_fps']:.0f} → {_rates(status)}"]
    parts.append(f"{rates['events_per_s'] / 1e6:.2f} M events/s")
    if status.get("mode") != "predict":
        parts.append(f"latency {latencies['interval']:.0f} + {latencies['total']:.0f} ms")
    if latencies.get("prediction"):
        parts.append(f"prediction {latencies['prediction']:.1f} ms")
    return " | ".join([*parts, f"losses: {losses}"])


def _rates(status: Status) -> str:
    rates = status["rates"]
    sent = f"{rates['sent_fps']:.0f} frames/s{_warps((status.get('methods') or {}).get('warp'))}"
    predicted = f"{rates.get('predicted_fps') or 0:.0f} predicted frames/s{_warps(status.get('predicted_warp_share'))}"
    return {"predict": predicted, "both": f"{sent}, {predicted}"}.get(status.get("mode", ""), sent)


def _warps(share: float | None) -> str:
    return f", {share:.0%} warps" if share else ""


class StatusLog(Sink):
    """It also sets the form of all other messages, so that they go together."""

    def __init__(self, log_format: str) -> None:
        self._adviser = Adviser()
        self._cause: str | None = None
        self._lasted_s: dict[str, float] = {}  # when each cause last held
        self._in_place = log_format == "text" and sys.stderr.isatty()
        for handler in logging.root.handlers:
            if log_format == "json":
                handler.setFormatter(JsonFormatter())
            elif self._in_place:
                handler.setFormatter(logging.Formatter(_CLEAR_LINE + "%(message)s"))

    def report(self, status: Status) -> None:
        if status["state"] != "ended":
            self._advise(status)
        line = status_line(status)
        if self._in_place and status["state"] != "ended":
            print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
        else:
            log.info("%s", line, extra={"event": "status", "status": status})

    def _advise(self, status: Status) -> None:
        """Once a cause has held for two reports, and again only after it has been away for a while."""
        advice = self._adviser.advise(status)
        before, self._cause = self._cause, advice.cause if advice else None
        if advice and advice.cause == before and advice.cause in _ADVISED_CAUSES:
            if status["uptime_s"] - self._lasted_s.get(advice.cause, -math.inf) > _ADVICE_QUIET_S:
                log.warning("%s", advice.sentence, extra={"event": "advice", "cause": advice.cause})
            self._lasted_s[advice.cause] = status["uptime_s"]
