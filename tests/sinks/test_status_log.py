import logging

import pytest

from a2of_stream.sinks.advice import Adviser
from a2of_stream.sinks.status_log import StatusLog, status_line

REMEDY = "Lower `factor` or `fps`, set `scale` or `crop`, or use a GPU."


def status(second=1, losses=None, rates=None, **more):
    usual_rates = {"captured_fps": 25, "sent_fps": 200, "wanted_fps": 200, "events_per_s": 1e5}
    return {
        "state": "running",
        "backend": "openvino float32",
        "uptime_s": second,
        "sources": {},
        "totals": {},
        "delays_ms": {"interval": 40, "total": 30},
        "losses": losses or {},
        "rates": usual_rates | (rates or {}),
    } | more


@pytest.mark.parametrize(
    ("report", "words"),
    [
        (status(1, {"new frames shed": 150}, {"sent_fps": 50}), ["50 of the 200 frames/s", "too slow", REMEDY]),
        (status(1, {"new frames shed": 150}, {"sent_fps": 50, "wanted_fps": None}), ["50 frames/s, fewer", REMEDY]),
        (
            status(1, {"predicted frames shed": 9}, {"predicted_fps": 120, "wanted_predicted_fps": 400}),
            ["Sending 120 of the 400 predicted frames/s", REMEDY],
        ),
        (status(methods={"warp": 0.5}, backend="tensorrt float16"), ["200 frames/s", "50% of", "a faster GPU"]),
        (status(1, {"pairs across a scene cut": 9}, {"sent_fps": 137}), ["137 of the 200", "across a scene cut"]),
        (status(1, {"new frames shed": 150}, {"sent_fps": 25}, state="building"), ["Building an engine"]),
        (status(rates={"captured_fps": 0, "sent_fps": 0}), ["The camera has sent no frame"]),
    ],
)
def test_the_advice_gives_the_rate_the_cause_and_a_remedy(report, words):
    sentence = Adviser().advise(report).sentence
    assert [word for word in words if word not in sentence] == []


def test_no_advice_for_a_stray_loss_an_old_one_or_a_mistyped_status():
    assert Adviser().advise(status(1, {"new frames shed": 2}, {"sent_fps": 198})) is None
    assert Adviser().advise({"losses": {"new frames shed": "x"}, "rates": 3, "sources": {"camera": []}}) is None
    adviser = Adviser()
    advised = [bool(adviser.advise(status(second, {"new frames shed": 9}, {"sent_fps": 50}))) for second in range(3)]
    assert advised == [True, False, False]


def test_the_terminal_is_advised_once_each_time_that_the_machine_stays_too_slow(caplog):
    sink, shed, warned_at = StatusLog("text"), 0, []
    for second in range(200):
        is_slow = second == 0 or 10 <= second < 100 or second >= 180
        shed += 150 * is_slow
        caplog.clear()
        sink.report(status(second, {"new frames shed": shed}, {"sent_fps": 50 if is_slow else 200}))
        warned_at += [
            second for record in caplog.records if record.levelno == logging.WARNING and REMEDY in record.getMessage()
        ]
    assert warned_at == [11, 181]


def test_the_status_line_tells_of_warps_predictions_and_a_build():
    assert status_line(status()) == "25 → 200 frames/s | 0.10 M events/s | latency 40 + 30 ms | losses: none"
    assert status_line(status(state="building")).startswith("building an engine | 25 → ")
    assert "200 frames/s, 25% warps |" in status_line(status(methods={"warp": 0.25}))
    predicting = status(rates={"predicted_fps": 400}, mode="predict")
    predicting["delays_ms"]["prediction"] = 2.5
    assert status_line(predicting).startswith("25 → 400 predicted frames/s | 0.10 M events/s | prediction 2.5 ms |")
