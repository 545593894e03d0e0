"""The files that the Event Camera Dataset keeps beside `images.txt` and `events.txt`."""

from functools import partial
from pathlib import Path

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import G_M_S2, ImuSamples, make_imu, within
from a2of_stream.recordings.contents import Array, Contents, damage
from a2of_stream.recordings.formats import text
from a2of_stream.recordings.normalise import to_us

CALIBRATION_COLUMNS = "fx fy cx cy k1 k2 p1 p2 k3"
IMU_COLUMNS = "t ax ay az gx gy gz"


def describe(contents: Contents, folder: Path) -> None:
    contents.one_clock = True
    if (folder / "calib.txt").is_file():
        contents.camera_info = partial(_camera_info, folder / "calib.txt")
    if (folder / "imu.txt").is_file():
        contents.imu = partial(_imu, folder / "imu.txt")


def _camera_info(path: Path, frame_size: tuple[int, int]) -> CameraInfo:
    """The file names no size, so only its principal point can show that it is for other frames."""
    numbers = _table(path, CALIBRATION_COLUMNS)[0]
    if numbers[:2].min() <= 0 or not within(numbers[2:4], frame_size):
        raise InputError(f"{path} is not {CALIBRATION_COLUMNS} of {frame_size[1]}×{frame_size[0]} frames")
    return CameraInfo.pinhole(frame_size, numbers[:4].tolist(), numbers[4:])


def _imu(path: Path) -> ImuSamples:
    table = _table(path, IMU_COLUMNS)
    acceleration_m_s2 = table[:, 1:4]
    if np.median(np.linalg.norm(acceleration_m_s2, axis=1)) < G_M_S2 / 2:  # other data sets put the gyroscope first
        raise InputError(f"{path}: columns 2 to 4 show no gravity in m/s², so it is not {IMU_COLUMNS}")
    return make_imu(to_us(table[:, 0], "s", path), acceleration_m_s2, table[:, 4:])


def _table(path: Path, columns: str) -> Array:
    with damage(path, OSError), text.as_text(path.open("rb")) as file:
        lines = [line for line in file if line.lstrip()[:1] in tuple("0123456789+-.")]  # without titles and comments
    try:
        table = np.loadtxt(lines, delimiter=text.delimiter_of(lines[0]), ndmin=2) if lines else np.empty((0, 0))
    except ValueError as error:
        raise InputError(f"{path} is not a table of {columns} ({str(error).partition(';')[0]})") from error
    if table.shape[1] != len(columns.split()) or not np.isfinite(table).all():
        raise InputError(f"{path} is not a table of {columns}")
    return table
