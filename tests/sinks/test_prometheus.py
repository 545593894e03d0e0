from urllib.request import ProxyHandler, build_opener

from a2of_stream.sinks.prometheus import Metrics


def test_the_optional_numbers_are_exported_when_the_status_has_them(port):
    status = {"sources": {}, "totals": {"sent": 3}, "losses": {}, "delays_ms": {}, "rates": {"wanted_fps": None}}
    more = {
        "rates": {"wanted_fps": 200},
        "methods": {"warp": 0.25},
        "delays_ms": {"prediction": 2},
        "event_latency_ms": 3.5,
    }
    pages = []
    with Metrics("127.0.0.1", port, insecure=False) as metrics:
        for report in (status, status | more):
            metrics.report(report)
            pages.append(build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read().decode())
    assert 'a2of_items_total{kind="sent"} 3.0' in pages[0] and "wanted_fps" not in pages[0]
    assert set(pages[1].splitlines()) >= {
        'a2of_rate_per_second{kind="wanted_fps"} 200.0',
        'a2of_method_ratio{method="warp"} 0.25',
        'a2of_delay_seconds{stage="prediction"} 0.002',
        "a2of_event_latency_seconds 0.0035",
    }
