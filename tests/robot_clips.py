"""Intrinsics and IMU samples for the small clip, and one of our recordings that holds them all."""

import numpy as np

from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import EventBatch, Frame, ImuBatch, make_imu
from a2of_stream.recordings.mcap.recorder import Recorder
from tests.recordings.clips import SIZE, make_clip

PINHOLE, DISTORTION = [70.5, 71.25, 30.5, 25.0], [-0.14, 0.09, -0.0003, 0.0002, 0.01]
INTRINSICS = CameraInfo.pinhole(SIZE, PINHOLE, DISTORTION)
CALIBRATION_YAML = """\
image_width: 64
image_height: 48
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [ 70.5    ,   0.     ,  30.5    ,
           0.     ,  71.25   ,  25.     ,
           0.     ,   0.     ,   1.     ]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.140000, 0.090000, -3e-04, 0.000200, 0.010000]
rectification_matrix:
  rows: 3
  cols: 3
  data: [1., 0., 0., 0., 1., 0., 0., 0., 1.]
projection_matrix:
  rows: 3
  cols: 4
  data: [70.5, 0., 30.5, 0., 0., 71.25, 25., 0., 0., 0., 1., 0.]
"""


def imu_of(clip):
    """A sample every 2 ms, from before the first frame to after the last."""
    t_us = np.arange(clip.times_us[0] - 10_000, clip.times_us[-1] + 10_000, 2000)
    noise = np.random.default_rng(2).normal(size=(2, len(t_us), 3)).round(6)
    return make_imu(t_us, noise[0] + [0, -9.75, 0], noise[1])


def joined_imu(packets):
    return np.concatenate([packet.samples for packet in packets if isinstance(packet, ImuBatch)])


def write_recording(path, clip=None):
    """Frame n is exposed for 4000 + n µs."""
    clip = clip or make_clip()
    with Recorder(path, SIZE, {"camera": {"kind": "davis"}}, camera_info=INTRINSICS) as recorder:
        recorder.write(ImuBatch(imu_of(clip)))
        recorder.write(EventBatch(clip.events, int(clip.events["t_us"].max())))
        for index, (image, t_us) in enumerate(zip(clip.images, clip.times_us)):
            recorder.write(Frame(image, t_us, exposure_us=4000 + index))
    return path
