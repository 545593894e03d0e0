import numpy as np

from a2of_stream.packets import Frame
from a2of_stream.sinks.side_by_side import SideBySide
from tests.moving_clips import Keeper


def test_the_camera_shows_captured_frames_that_are_off_the_streams_grid():
    sink = SideBySide(kept := Keeper())
    for t_us in (0, 40, 80):
        sink.write_camera(Frame(np.full((8, 8), t_us, np.uint8), t_us))
    for t_us in (0, 30, 60, 90):
        sink.write(Frame(np.full((8, 8), t_us, np.uint8), t_us, interpolated=t_us > 0))
    assert [frame.image[-1, [0, -1], 0].tolist() for frame in kept.frames] == [[0, 0], [0, 30], [40, 60], [80, 90]]
