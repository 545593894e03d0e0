import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from a2of_stream.packets import Break, EventBatch, Frame, ImuBatch, make_events, make_imu, no_events
from a2of_stream.timesync.clock import StreamClock

IMAGE = np.zeros((2, 2), np.uint8)
EPOCH_US = 1_700_000_000_000_000


@given(st.lists(st.tuples(st.sampled_from("fer"), st.integers(0, 1 << 52), st.integers(0, 100_000)), max_size=40))
def test_time_never_goes_back_whatever_the_sensor_says(steps):
    clock, host_us, frames_us, untils_us = StreamClock(), 0, [], []
    for kind, sensor_us, elapsed_us in steps:
        host_us += elapsed_us
        if kind == "r":
            clock.restart()
        elif kind == "f":
            frames_us.append(clock.push(Frame(IMAGE, sensor_us), host_us)[-1].t_us)
        else:
            batch = clock.push(EventBatch(make_events([sensor_us], [0], [0], [1]), sensor_us), host_us)[-1]
            assert batch.events["t_us"][0] <= batch.until_us
            untils_us.append(batch.until_us)
    assert (np.diff(frames_us) > 0).all() and (np.diff(untils_us) >= 0).all()


@given(st.lists(st.integers(0, 3_000_000), min_size=1, max_size=30))
def test_a_steady_sensor_keeps_its_own_times_however_late_they_arrive(delays_us):
    clock, host_us = StreamClock(), 0
    for index, delay_us in enumerate([0, *delays_us]):
        t_us, host_us = EPOCH_US + index * 40_000, max(host_us, index * 40_000 + delay_us)
        assert [packet.t_us for packet in clock.push(Frame(IMAGE, t_us), host_us)] == [t_us]


def test_the_host_carries_the_time_over_a_reset():
    clock = StreamClock()
    clock.push(EventBatch(no_events(), EPOCH_US), 1000)
    mark, _, batch = clock.push(EventBatch(make_events([40], [0], [0], [1]), 50), 3_001_000)
    (frame,) = clock.push(Frame(IMAGE, 20_050), 3_030_000)
    assert isinstance(mark, Break) and clock.losses == {"clock resets": 1}
    assert abs(batch.until_us - (EPOCH_US + 3_000_000)) < 1000
    assert (batch.events["t_us"][0], frame.t_us) == (batch.until_us - 10, batch.until_us + 20_000)
    assert abs(clock.host_us(batch.until_us) - 3_001_000) < 10


def test_the_imu_follows_a_reset_and_never_goes_back():
    clock = StreamClock()

    def imu_times_us(*times_us):
        batches = clock.push(ImuBatch(make_imu(times_us, [0, 0, 0], [0, 0, 0])), 0)
        return [t_us for batch in batches for t_us in batch.samples["t_us"].tolist()]

    clock.push(EventBatch(no_events(), 5_000_000), 100_000)
    assert imu_times_us(5_000_000, 5_001_000, 10) == [5_000_000, 5_001_000] and imu_times_us(1010) == []
    resumed_us = clock.push(EventBatch(no_events(), 2000), 110_000)[-1].until_us
    assert imu_times_us(2000, 3000) == [resumed_us, resumed_us + 1000]
