import itertools
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.cameras.simulated.event_sensor import EventSensor, Traits
from a2of_stream.packets import REORDER_US, Break, EventBatch, Frame, join_events, make_events, no_events
from a2of_stream.recordings import open_recording
from a2of_stream.timesync import matching, offset
from a2of_stream.timesync.offset import find_offset, with_offset
from tests.timesync.rig import INTERVAL_US, recording


def changed(packets, kind, change):
    return (change(packet) if isinstance(packet, kind) else packet for packet in packets)


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize("intervals", [-3, -0.6, 1, 2.7])
def test_an_offset_is_found_within_a_tenth_of_an_interval(intervals, stride):
    found = find_offset(recording(offset_us=round(intervals * INTERVAL_US), stride=stride), stride=stride)
    assert found.sure and found.clear
    assert found.offset_us / INTERVAL_US == pytest.approx(-intervals, abs=0.1)
    assert found.correlation > 0.8 and found.correlation > found.correlation_as_given


@pytest.mark.parametrize("speed", [1.0, 0.3])
def test_the_sensors_hysteresis_is_not_taken_for_an_offset(speed):
    found = find_offset(recording(speed=speed))
    assert abs(found.offset_us) < 0.1 * INTERVAL_US and not found.clear


def test_a_plain_edge_that_each_pixel_sees_once_is_not_taken_to_be_early():
    sensor, packets = EventSensor(Traits(on_step=0.3, off_step=0.3)), []
    distance = np.hypot(*np.mgrid[-32:32, -32:32])
    for step in range(24 * 8):
        light = 0.15 + 0.55 * ((8 + step / 40 - distance) / 2).clip(0, 1)
        packets.append(EventBatch(sensor.see(light, step * 4000), step * 4000))
        packets += [Frame((light * 255).astype(np.uint8), step * 4000)] * (step % 8 == 0)
    assert abs(find_offset(packets).offset_us) < 0.1 * 32_000


def test_a_still_scene_gives_no_answer():
    assert find_offset(recording(speed=0.0, noise_hz=20, offset_us=INTERVAL_US)) is None
    assert find_offset([]) is None


def test_an_offset_out_of_reach_is_not_corrected():
    found = find_offset(recording(60, offset_us=9 * INTERVAL_US))
    assert found is None or not found.clear


def test_motion_that_repeats_is_not_corrected():
    """Stripes that come round every three intervals."""
    columns, rows = np.meshgrid(np.arange(60), np.arange(40))
    packets = []
    for index in range(20):
        packets.append(Frame(np.where((columns - 4 * index) % 12 < 6, 200, 50).astype(np.uint8), (index + 1) * 4000))
        for step in range(4 * index + 1, 4 * index + 5):
            edge = (columns - step + 1) % 6 == 0
            x, y = columns[edge], rows[edge]
            packets.append(
                EventBatch(make_events(np.full(len(x), step * 1000), x, y, (x - step) % 12 < 6), step * 1000)
            )
    found = find_offset(packets)
    assert abs(found.correlation) > 0.6 and not found.sure and not found.clear


def test_inverted_polarity_shows_in_the_sign():
    def invert(batch):
        events = join_events([batch.events])
        events["on"] ^= True
        return replace(batch, events=events)

    found = find_offset(changed(recording(offset_us=INTERVAL_US), EventBatch, invert))
    assert found.correlation < -0.8
    assert found.offset_us / INTERVAL_US == pytest.approx(-1, abs=0.1)


def test_hot_pixels_flicker_thinning_and_another_grid_do_not_mislead(monkeypatch):
    def heat(batch):
        t_us = np.linspace(batch.until_us - INTERVAL_US + 1, batch.until_us, 1000).astype(int)
        events = join_events([batch.events, make_events(t_us, 8, 8, True)])
        return replace(batch, events=join_events([events[np.argsort(events["t_us"], kind="stable")]]))

    def enlarge(frame):
        dimmed = (frame.image * (1 - 0.2 * (frame.t_us // INTERVAL_US % 2))).astype(np.uint8)
        return replace(frame, image=cv2.cvtColor(cv2.resize(dimmed[:, ::-1], None, fx=2, fy=2), cv2.COLOR_GRAY2RGB))

    monkeypatch.setattr(matching, "EVENTS_PER_INTERVAL", 2000)
    monkeypatch.setattr(matching, "MAX_CELLS", 800)
    packets = changed(changed(recording(offset_us=-2 * INTERVAL_US), EventBatch, heat), Frame, enlarge)
    found = find_offset(packets, lambda image: cv2.resize(image, None, fx=0.5, fy=0.5)[:, ::-1])
    assert found.clear and found.offset_us / INTERVAL_US == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("speed", [1.0, 0.0])
def test_only_the_start_of_a_long_recording_is_read(speed):
    packets, counter = recording(10**9, speed=speed), itertools.count()
    find_offset(packet for packet, _ in zip(packets, counter))
    assert next(counter) <= 4 * offset.MAX_FRAMES


@given(st.integers(-50_000, 50_000), st.lists(st.integers(1, 9000), min_size=1, max_size=30), st.integers(1, 5))
def test_moved_frames_follow_their_events_at_once(offset_us, steps_us, batches_per_frame):
    packets = []
    for index, until_us in enumerate(itertools.accumulate(steps_us)):
        packets.append(EventBatch(no_events(), until_us))
        packets += [Frame(None, until_us - REORDER_US - 1), Break("gap")] * (index % batches_per_frame == 0)
    moved = list(with_offset(packets, lambda _: offset_us))
    batches = [packet for packet in packets if isinstance(packet, EventBatch)]
    assert [packet for packet in moved if isinstance(packet, EventBatch)] == batches
    frames = [packet for packet in moved if not isinstance(packet, EventBatch)]
    assert [frame.t_us - offset_us for frame in frames[::2]] == [p.t_us for p in packets if isinstance(p, Frame)]
    assert set(frames[1::2]) == {Break("gap")}
    for frame in frames[::2]:
        needed = next((n + 1 for n, one in enumerate(batches) if one.until_us > frame.t_us + REORDER_US), len(batches))
        assert sum(isinstance(packet, EventBatch) for packet in moved[: moved.index(frame)]) == needed


def real_offset(packets, stride, added_us=0):
    count = itertools.count()
    kept = (packet for packet in packets if not isinstance(packet, Frame) or next(count) % stride == 0)
    return find_offset(with_offset(kept, lambda _: added_us), stride=stride)


@pytest.mark.parametrize(
    ("clip", "published"), [("davis346.aedat4", 0.1), ("ecd_slider_depth", 0.12), ("hsergb_spinning_plate", 0.4)]
)
def test_real_clips_are_left_alone_until_a_fault_is_added(recordings, clip, published):
    packets = list(open_recording(recordings / clip).packets())
    for stride in (1, 4):
        own = real_offset(packets, stride)
        assert not own.clear and abs(own.offset_us) < published * own.interval_us
        for intervals in (-3, -0.5, 1, 2.4):
            found = real_offset(packets, stride, round(intervals * own.interval_us))
            assert found.clear
            assert (own.offset_us - found.offset_us) / own.interval_us == pytest.approx(intervals, abs=0.02)


def test_the_time_lens_example_as_it_was_published(recordings):
    packets = list(open_recording(recordings / "timelens_example").packets())
    for stride in (1, 4):
        found = real_offset(packets, stride, -6255)
        assert found.clear and found.offset_us - 6255 == pytest.approx(1500, abs=600)
