import numpy as np
import pytest
import torch

from a2of_stream.cameras.simulated.event_sensor import EventSensor, Pixels, Traits
from a2of_stream.errors import InputError
from a2of_stream.packets import EVENT_DTYPE
from tests.simulated_events import simulate_events

QUIET = Traits(on_noise_hz=0, off_noise_hz=0, jitter=0)


def test_events_count_the_change_in_log_brightness_in_order():
    frames = np.full((11, 20, 60), 0.4)
    frames[:, :, :20] = np.linspace(0.1, 0.9, 11)[:, None, None]
    frames[:, :, 40:] = np.linspace(0.9, 0.1, 11)[:, None, None]
    events = simulate_events(frames, range(5000, 16000, 1000), QUIET)
    assert events.dtype == EVENT_DTYPE
    assert (np.diff(events["t_us"]) >= 0).all() and events["t_us"][0] > 5000 and events["t_us"][-1] <= 15000
    on, off = events[events["on"]], events[~events["on"]]
    assert on["x"].max() == 19 and off["x"].min() == 40
    assert [len(on) / 400, len(off) / 400] == pytest.approx([np.log(0.94 / 0.14) / 0.2 - 0.5] * 2, abs=0.3)


def test_a_still_scene_gives_noise_at_its_rate():
    events = simulate_events(np.full((101, 50, 50), 0.5), range(0, 1010000, 10000), Traits(0.2, 0.2, 2, 1))
    assert [events["on"].sum(), (~events["on"]).sum()] == pytest.approx([5000, 2500], rel=0.08)


def test_numpy_and_torch_agree():
    frames = np.random.default_rng(0).random((6, 16, 16))
    counts = []
    for xp in (np, torch):
        pixels = Pixels(xp.asarray(frames[0]), Traits(forgetting=0.5, delivered=0.7), xp, lambda x: x * 997 % 1)
        counts.append(np.array([[np.asarray(c) for c in pixels.step(xp.asarray(f), 1e-3)] for f in frames[1:]]))
    assert counts[0].sum() > 1000 and (counts[0] == counts[1]).all()


def test_time_must_rise():
    sensor = EventSensor()
    sensor.see(np.zeros((4, 4)), 10)
    with pytest.raises(InputError, match="must rise"):
        sensor.see(np.zeros((4, 4)), 10)
