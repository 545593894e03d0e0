"""The counts, rates and latencies that `status` reports."""

import time
from collections import Counter, defaultdict
from typing import Any

STATUS_S = 1.0
TOTALS = ("captured", "new", "sent", "events", "warped", "predicted", "predicted_warped")
STAGES = ("interval", "capture", "pairing", "engine", "publish", "total", "prediction")
_RATES = {
    "captured_fps": "captured",
    "new_fps": "new",
    "sent_fps": "sent",
    "events_per_s": "events",
    "predicted_fps": "predicted",
}


class Statistics:
    def __init__(self) -> None:
        self.totals: Counter[str] = Counter(dict.fromkeys(TOTALS, 0))
        self.losses: Counter[str] = Counter()
        self._started_s = self._since_s = time.monotonic()
        self._totals_before = self.totals.copy()
        self._latencies_us: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])
        self._worst_total_us = 0.0

    @property
    def age_s(self) -> float:
        """Of the window that the next report covers."""
        return time.monotonic() - self._since_s

    def latency(self, **stages_us: float) -> None:
        for stage, latency_us in stages_us.items():
            self._latencies_us[stage][0] += latency_us
            self._latencies_us[stage][1] += 1
        self._worst_total_us = max(self._worst_total_us, stages_us.get("total", 0))

    def report(self) -> dict[str, Any]:
        """Rates and mean latencies since the last report, and counts since the start."""
        window_s, fresh = max(self.age_s, 1e-6), self.totals - self._totals_before
        delays_ms = {
            stage: round(self._latencies_us[stage][0] / max(self._latencies_us[stage][1], 1) / 1e3, 2)
            for stage in STAGES
        }
        methods = {
            "captured": fresh["sent"] - fresh["new"],
            "network": fresh["new"] - fresh["warped"],
            "warp": fresh["warped"],
        }
        report = {
            "rates": {rate: round(fresh[total] / window_s, 1) for rate, total in _RATES.items()},
            "methods": {method: round(count / max(fresh["sent"], 1), 3) for method, count in methods.items()},
            "predicted_warp_share": round(fresh["predicted_warped"] / max(fresh["predicted"], 1), 3),
            "delays_ms": delays_ms | {"worst": round(self._worst_total_us / 1e3, 2)},
            "totals": dict(self.totals),
            "uptime_s": round(time.monotonic() - self._started_s, 3),
        }
        self._since_s, self._totals_before, self._worst_total_us = time.monotonic(), self.totals.copy(), 0
        self._latencies_us.clear()
        return report
