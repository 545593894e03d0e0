"""What keeps a stream from the rate that was asked for, in a sentence for the terminal and for the viewer."""

from collections import deque
from typing import Any, NamedTuple

from a2of_stream.packets import Status

_RECENT_S = 3.0  # how long a loss counts as the cause of a low rate
_MAX_RECENT = 64
_FULL_RATE = 0.95  # of the rate asked for: a second's count is off by a burst
_NOTABLE_WARP_SHARE = 0.05
_UNINTERPOLATED = "pairs across a "


class Advice(NamedTuple):
    cause: str  # building, no engine, no camera, no events, too slow, warping or breaks
    sentence: str


class Adviser:
    """Takes one stream's statuses in order. They may come off the wire, so any key can be missing or mistyped."""

    def __init__(self) -> None:
        self._recent: deque[Status] = deque(maxlen=_MAX_RECENT)

    def advise(self, status: Status) -> Advice | None:
        losses = self._recent_losses(status)
        return _absence(status) or _shedding(status, losses) or _warping(status) or _breaks(status, losses)

    def _recent_losses(self, status: Status) -> dict[str, float]:
        """For the first status, all so far."""
        since_s = (_number(status, "uptime_s") or 0) - _RECENT_S
        while len(self._recent) > 1 and (_number(self._recent[1], "uptime_s") or 0) <= since_s:
            self._recent.popleft()
        before = self._recent[0] if self._recent else {}
        self._recent.append(status)
        counts = {
            str(cause): (_number(status, "losses", cause) or 0) - (_number(before, "losses", cause) or 0)
            for cause in _table(status, "losses")
        }
        return {cause: count for cause, count in counts.items() if count > 0}


def _absence(status: Status) -> Advice | None:
    if failure := _failure(status, "camera"):
        return Advice("no camera", f"The camera is lost ({failure}). The pipeline keeps trying to open it.")
    if status.get("state") == "building":
        return Advice("building", "Building an engine, which can take minutes. Until then, captured frames are sent.")
    if status.get("state") == "no engine":
        return Advice(
            "no engine", "The engine has failed, so only captured frames are sent. The pipeline's log says why."
        )
    if failure := _failure(status, "events"):
        return Advice("no events", f"The event camera is lost ({failure}). The pipeline keeps trying to open it.")
    is_idle = _number(status, "rates", "captured_fps") == 0 and not _number(status, "rates", "sent_fps")
    if is_idle and (_number(status, "uptime_s") or 0) >= 1:  # a status can precede the first frame
        return Advice("no camera", "The camera has sent no frame in the last second.")
    return None


def _shedding(status: Status, losses: dict[str, float]) -> Advice | None:
    shortfalls = []
    if losses.keys() & {"new frames shed", "captured frames shed"}:
        shortfalls.append(_shortfall(status, "wanted_fps", "sent_fps", "frames/s"))
    if "predicted frames shed" in losses:
        shortfalls.append(_shortfall(status, "wanted_predicted_fps", "predicted_fps", "predicted frames/s"))
    if not any(shortfalls):
        return None
    rates = ", and ".join(filter(None, shortfalls))
    return Advice("too slow", f"Sending {rates}, because the machine is too slow. {_remedy(status)}")


def _warping(status: Status) -> Advice | None:
    share, rate_key = max(
        (_number(status, "methods", "warp") or 0, "wanted_fps"),
        (_number(status, "predicted_warp_share") or 0, "wanted_predicted_fps"),
    )
    if share < _NOTABLE_WARP_SHARE:
        return None
    wanted_fps = _number(status, "rates", rate_key)
    rate = f"the {wanted_fps:,.0f} frames/s" if wanted_fps else "the rate"
    cause = f"The machine is too slow for the network to make {rate} asked for"
    return Advice(
        "warping", f"{cause}, so {share:.0%} of the frames are warps, of slightly lower quality. {_remedy(status)}"
    )


def _breaks(status: Status, losses: dict[str, float]) -> Advice | None:
    kinds = [cause.removeprefix(_UNINTERPOLATED) for cause in losses if cause.startswith(_UNINTERPOLATED)]
    if kinds and (rates := _shortfall(status, "wanted_fps", "sent_fps", "frames/s")):
        return Advice("breaks", f"Sending {rates}, because nothing is interpolated across a {' or a '.join(kinds)}.")
    return None


def _shortfall(status: Status, wanted_key: str, sent_key: str, unit: str) -> str | None:
    wanted_fps, sent_fps = _number(status, "rates", wanted_key), _number(status, "rates", sent_key)
    if sent_fps is None:
        return None
    if wanted_fps is None:  # an earlier release does not tell it
        return f"{sent_fps:,.0f} {unit}, fewer than asked for"
    return f"{sent_fps:,.0f} of the {wanted_fps:,.0f} {unit} asked for" if sent_fps < _FULL_RATE * wanted_fps else None


def _remedy(status: Status) -> str:
    on_gpu = any(word in str(status.get("backend")) for word in ("tensorrt", "torch float16"))
    return f"Lower `factor` or `fps`, set `scale` or `crop`, or use a {'faster GPU' if on_gpu else 'GPU'}."


def _failure(status: Status, role: str) -> str | None:
    source = _table(_table(status, "sources"), role)
    return str(source.get("failure") or "no cause given") if source.get("state") == "lost" else None


def _table(table: dict[Any, Any], key: str) -> dict[Any, Any]:
    return inner if isinstance(inner := table.get(key), dict) else {}


def _number(table: dict[Any, Any], *path: str) -> float | None:
    for key in path[:-1]:
        table = _table(table, key)
    return value if isinstance(value := table.get(path[-1]), int | float) else None
