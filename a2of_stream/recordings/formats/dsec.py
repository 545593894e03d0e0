"""DSEC's rectified 1440×1080 frames, resampled to what its distorted 640×480 event sensor sees.

`rectify_map.h5` takes each sensor pixel to the rectified event camera, and a homography from `cam_to_cam.yaml` takes
that to the rectified frame camera. The cameras are 4.5 cm apart, so this is exact for far objects.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from a2of_stream.common.settings import read_yaml
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibration import project
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.geometry.mapping import Resampler
from a2of_stream.packets import Break, within
from a2of_stream.recordings.contents import Array, Contents, Reading, StoredFrame, checked_size, damage
from a2of_stream.recordings.formats import hdf5_file
from a2of_stream.recordings.options import RecordingOptions
from a2of_stream.recordings.timestamps.stamps import read_stamps

_CAMERAS = {"left": (0, 1), "right": (3, 2)}  # the numbers of the event camera and of the frame camera
_CAMERAS_FILE = "calibration/cam_to_cam.yaml"


def describe(contents: Contents, sequence: Path, side: str, reading: Reading) -> None:
    """Adds the exposures and the intrinsics of the frames as they are stored."""
    assert contents.frames
    if (sequence / _CAMERAS_FILE).is_file():
        contents.camera_info = lambda _: _intrinsics(sequence / _CAMERAS_FILE, f"camRect{_CAMERAS[side][1]}")
    exposures_us = _exposures_us(sequence / "images" / side / "exposure_timestamps.txt", reading)
    stored_frames = contents.frames.frames

    def frames() -> Iterator[StoredFrame | Break]:
        for frame, exposure_us in zip(stored_frames(), exposures_us):
            yield frame._replace(exposure_us=exposure_us) if isinstance(frame, StoredFrame) else frame

    if len(exposures_us) == contents.frames.count:
        contents.frames = replace(contents.frames, frames=frames)


def align(contents: Contents, sequence: Path, side: str, reading: Reading) -> None:
    """Without the calibration both stay on their own grids, which the pipeline then refuses."""
    assert contents.frames and contents.events
    map_file = sequence / "events" / side / "rectify_map.h5"
    cameras_file = sequence / _CAMERAS_FILE
    if missing := [file for file in (map_file, cameras_file) if not file.is_file()]:
        reading.note(f"{missing[0]} is missing, so the frames are not aligned with the events; DSEC publishes it")
        return
    reading.inputs += [map_file, cameras_file]
    homography, frame_size = _read_cameras(cameras_file, *_CAMERAS[side])
    on_frame = project(homography, _read_rectify_map(map_file, reading))
    if not within(on_frame, frame_size).any():
        raise InputError(f"by {cameras_file} and {map_file}, the event sensor sees no part of the frames")
    resample = Resampler(on_frame, frame_size)
    stored_frames = contents.frames.frames

    def load(frame: StoredFrame) -> Array:
        image = frame.load()
        if image.shape[:2] != frame_size:
            raise InputError(
                f"{sequence} has a frame of {image.shape[1]}×{image.shape[0]}, but {cameras_file.name} is for "
                f"{frame_size[1]}×{frame_size[0]}"
            )
        return resample(image)

    def frames() -> Iterator[StoredFrame | Break]:
        for frame in stored_frames():
            yield frame._replace(load=partial(load, frame)) if isinstance(frame, StoredFrame) else frame

    contents.frames = replace(contents.frames, frames=frames)
    contents.camera_info = lambda _: _intrinsics(cameras_file, f"cam{_CAMERAS[side][0]}")
    contents.events.size = on_frame.shape[:2]
    reading.details["alignment"] = f"frames of {frame_size[1]}×{frame_size[0]} resampled by {cameras_file.name}"


def _exposures_us(path: Path, reading: Reading) -> list[int]:
    try:
        exposures_us = (
            read_stamps(path, RecordingOptions(stamp_unit="us"), None).exposures_us if path.exists() else None
        )
    except InputError as error:
        reading.note(f"{error}; the exposures are left out")
        return []
    return [] if exposures_us is None else exposures_us.tolist()


def _intrinsics(path: Path, name: str) -> CameraInfo:
    """All of DSEC's lenses have OpenCV's radial and tangential distortion."""
    values = read_yaml(path)
    with _calibration_errors(path):
        camera = values["intrinsics"][name]
        distortion = () if name.startswith("camRect") else camera["distortion_coeffs"]
        return CameraInfo.pinhole(camera["resolution"][::-1], camera["camera_matrix"], distortion)


def _read_rectify_map(path: Path, reading: Reading) -> Array:
    with damage(path, *hdf5_file.ERRORS), hdf5_file.open_file(path, reading) as file:
        points = hdf5_file.read_whole(file["rectify_map"], path).astype(np.float64)
    if points.ndim != 3 or points.shape[2] != 2:
        raise InputError(f"{path} holds an array of the shape {points.shape}, not (H, W, 2)")
    checked_size(points.shape[0], points.shape[1], path)
    return points


def _read_cameras(path: Path, event_camera: int, frame_camera: int) -> tuple[Array, tuple[int, int]]:
    """The homography from rectified event pixels to rectified frame pixels, and the frames' (H, W)."""
    values = read_yaml(path)
    with _calibration_errors(path):
        # T_10 leads from camera 0 to camera 1, and T_32 from 2 to 3.
        low, high = sorted((event_camera, frame_camera))
        rotation = np.array(values["extrinsics"][f"T_{high}{low}"], float)[:3, :3]
        if event_camera == high:
            rotation = rotation.T
        homography = _projection(values, frame_camera) @ rotation @ np.linalg.inv(_projection(values, event_camera))
        width, height = map(int, values["intrinsics"][f"camRect{frame_camera}"]["resolution"])
    return homography, checked_size(height, width, path)


@contextmanager
def _calibration_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, IndexError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else "a matrix or a size is malformed"
        raise InputError(f"{path} is not a DSEC calibration: {problem}") from error


def _projection(values: dict[str, Any], camera: int) -> Array:
    """From rays in a camera's own axes to its rectified pixels."""
    fx, fy, cx, cy = map(float, values["intrinsics"][f"camRect{camera}"]["camera_matrix"])
    intrinsics = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    return intrinsics @ np.array(values["extrinsics"][f"R_rect{camera}"], float)
