"""A small rig in DSEC's layout: a distorted event sensor beside a larger, rectified and rotated frame camera."""

import dataclasses

import cv2
import h5py
import numpy as np
import pytest
import yaml

from a2of_stream.config import Processing
from a2of_stream.doctor.summary import summarise
from a2of_stream.errors import InputError
from a2of_stream.pipeline.recording_input import prepare
from a2of_stream.recordings import open_recording
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE, assert_events

FRAME_SIZE = (135, 180)
SENSOR_MATRIX, DISTORTION = np.array([[56.0, 0, 34], [0, 56, 22], [0, 0, 1]]), np.array([-0.1, 0.2, 0.002, -0.008])
RECTIFIED = {"event": [58.0, 58.0, 33.0, 23.0], "frame": [120.0, 120.0, 91.0, 66.0]}


def rotation(*vector):
    return cv2.Rodrigues(np.array(vector, float))[0]


def matrix(fx, fy, cx, cy):
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def pixels(size):
    return np.indices(size)[::-1].reshape(2, -1).T.astype(float)


# From the rig's axes to each camera's, and from those to its rectified ones.
POSES = [rotation(0.01, 0.02, 0), rotation(-0.01, 0.05, 0.03), rotation(0.03, -0.02, 0.02), rotation(0, 0.02, -0.03)]
RECTIFYING = [rotation(0.02, 0, 0.04), rotation(0, -0.03, 0.01), rotation(-0.02, 0.02, 0), rotation(0.03, 0, -0.02)]


def write_sequence(folder, clip):
    """The clip is what each event sensor sees. The frames follow by OpenCV's projection of their rays."""
    calibration = {"intrinsics": {}, "extrinsics": {}}
    for camera, kind in enumerate(["event", "frame", "frame", "event"]):
        size = SIZE if kind == "event" else FRAME_SIZE
        calibration["intrinsics"][f"camRect{camera}"] = {
            "camera_matrix": [*RECTIFIED[kind]],
            "resolution": [*size[::-1]],
        }
        calibration["extrinsics"][f"R_rect{camera}"] = RECTIFYING[camera].tolist()
        if camera:
            transform = np.eye(4)
            transform[:3] = np.c_[POSES[camera] @ POSES[camera - 1].T, [-0.045, 0, 0]]
            calibration["extrinsics"][f"T_{camera}{camera - 1}"] = transform.tolist()
    (folder / "calibration").mkdir()
    (folder / "calibration/cam_to_cam.yaml").write_text(yaml.safe_dump(calibration))

    for side, sensor, camera in ("left", 0, 1), ("right", 3, 2):
        rays = np.c_[pixels(FRAME_SIZE), np.ones(np.prod(FRAME_SIZE))] @ np.linalg.inv(matrix(*RECTIFIED["frame"])).T
        rays = rays @ RECTIFYING[camera] @ POSES[camera] @ POSES[sensor].T
        on_sensor = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), SENSOR_MATRIX, DISTORTION)[0]
        on_sensor = on_sensor.reshape(*FRAME_SIZE, 2).astype(np.float32)
        images = [cv2.remap(x, on_sensor, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE) for x in clip.images]
        frames = dataclasses.replace(clip, images=images)
        clips.write_images(folder / f"images/{side}/rectified", frames, stamps="../../timestamps.txt")

        (folder / f"events/{side}").mkdir(parents=True)
        writers.write_hdf5(folder / f"events/{side}/events.h5", clip.events)
        rectified = cv2.undistortPoints(
            pixels(SIZE)[:, None], SENSOR_MATRIX, DISTORTION, R=RECTIFYING[sensor], P=matrix(*RECTIFIED["event"])
        )
        with h5py.File(folder / f"events/{side}/rectify_map.h5", "w") as file:
            file["rectify_map"] = rectified.reshape(*SIZE, 2).astype(np.float32)
    return folder


@pytest.fixture
def clip():
    return clips.make_clip().coloured().shifted(50_000_000_000)


@pytest.mark.parametrize("camera", [None, "right"])
def test_the_frames_show_what_the_event_sensor_sees(tmp_path, clip, camera):
    recording = open_recording(write_sequence(tmp_path, clip), camera=camera)
    frames = list(recording.frames())
    assert [frame.t_us for frame in frames] == clip.times_us
    errors = np.abs(np.array([frame.image for frame in frames], int) - clip.images)
    assert errors.mean() < 1.2  # a shift of half a pixel gives 4
    assert_events(recording, clip.events)
    assert recording.notes == []
    assert tmp_path / "calibration/cam_to_cam.yaml" in recording.inputs


def test_it_replays_with_default_settings(tmp_path, clip):
    recording = open_recording(write_sequence(tmp_path, clip))
    assert prepare(recording, Processing()).geometry.output_format == (*SIZE, 3)
    assert not recording.one_clock and summarise(recording).correlation > 0.6


def test_naming_the_events_keeps_the_stored_frames(tmp_path, clip):
    recording = open_recording(write_sequence(tmp_path, clip), tmp_path / "events/left/events.h5")
    assert recording.frame_format == (*FRAME_SIZE, 3)


def test_a_damaged_or_missing_calibration_is_named(tmp_path, clip):
    file = write_sequence(tmp_path, clip) / "calibration/cam_to_cam.yaml"
    file.write_text(file.read_text().replace("R_rect1", "other"))
    with pytest.raises(InputError, match=r"cam_to_cam\.yaml is not a DSEC calibration.*R_rect1"):
        open_recording(tmp_path)
    file.unlink()
    recording = open_recording(tmp_path, sensor_size=SIZE)
    assert "cam_to_cam.yaml is missing" in recording.notes[0]
    with pytest.raises(InputError, match="different grids"):
        prepare(recording, Processing())
