"""Intrinsics in YAML, as ROS's camera_calibration, OpenCV's FileStorage and `ros2 topic echo` write them."""

import re
from pathlib import Path
from typing import Any

from a2of_stream.common.settings import read_yaml
from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import PLUMB_BOB, CameraInfo

# A calibration file's keys, and those of the message.
_MESSAGE_KEYS = {
    "image_width": "width",
    "image_height": "height",
    "camera_matrix": "k",
    "camera_model": "distortion_model",  # as some releases of camera_calibration have it
    "distortion_coefficients": "d",
    "rectification_matrix": "r",
    "projection_matrix": "p",
}
_MODELS_BY_COUNT = {0: PLUMB_BOB, 5: PLUMB_BOB} | dict.fromkeys([8, 12, 14], "rational_polynomial")
_ROI_KEYS = ("x_offset", "y_offset", "width", "height")


def load_camera_info(path: Path) -> CameraInfo:
    values = {}
    for key, value in read_yaml(path, _as_plain_yaml).items():
        name = str(key).lower()
        values[_MESSAGE_KEYS.get(name, name)] = value.get("data", value) if isinstance(value, dict) else value
    try:
        if "k" not in values:
            raise ValueError("it has no `camera_matrix`")
        info = CameraInfo.from_dict(values | {"distortion_model": _distortion_model(values)})
        binning = [int(values.get(f"binning_{axis}") or 0) for axis in "xy"]
        return info.binned(binning, [int(dict(values.get("roi") or {}).get(key, 0)) for key in _ROI_KEYS])
    except (ValueError, TypeError) as error:
        raise InputError(f"camera_info: {path} is not a ROS camera calibration: {error}") from error


def _as_plain_yaml(text: bytes) -> bytes:
    """Without OpenCV's `%YAML:1.0`, which is no valid directive, and without the messages after the first."""
    return re.sub(rb"(?ms)(^\w.*?)^---.*", rb"\1", text.replace(b"%YAML:", b"#", 1), count=1)


def _distortion_model(values: dict[str, Any]) -> str:
    """Four coefficients fit a fisheye and an ordinary lens alike."""
    model = values.get("distortion_model") or _MODELS_BY_COUNT.get(len(values.get("d") or []))
    if not model:
        raise ValueError(f"it needs `distortion_model`: {PLUMB_BOB}, or equidistant for a fisheye")
    return str(model)
