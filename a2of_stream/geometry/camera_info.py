"""A camera's intrinsics, with the names of ROS's sensor_msgs/CameraInfo. A pixel's centre has whole coordinates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from a2of_stream.packets import MAX_SIDE_PX

PLUMB_BOB = "plumb_bob"
PLUMB_BOB_COEFFICIENTS = 5  # k1, k2, p1, p2, k3

Matrix = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class CameraInfo:
    """`k` and `d` are OpenCV's `cameraMatrix` and `distCoeffs`."""

    width: int
    height: int
    distortion_model: str
    d: Matrix  # distortion coefficients
    k: Matrix  # (3, 3), projects into the image as it is
    r: Matrix  # (3, 3), the rotation that rectifies a stereo camera
    p: Matrix  # (3, 4), projects into the rectified image

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """`r` and `p` may be missing. `ValueError` says what is wrong."""
        width, height = (_side(values.get(name), name) for name in ("width", "height"))
        k = _matrix(values.get("k"), "the camera matrix", (3, 3))
        if not (k[0, 0] > 0 and k[1, 1] > 0 and k[2].tolist() == [0, 0, 1]):
            raise ValueError("the camera matrix is not [fx, 0, cx, 0, fy, cy, 0, 0, 1] with fx and fy above 0")
        d = _matrix(values.get("d"), "the distortion coefficients", (-1,))
        model = str(values.get("distortion_model") or PLUMB_BOB)
        if model == PLUMB_BOB:
            d = np.pad(d, (0, max(0, PLUMB_BOB_COEFFICIENTS - len(d))))
        r = _optional_matrix(values.get("r"), "the rectification matrix", np.eye(3))
        p = _optional_matrix(values.get("p"), "the projection matrix", k @ np.eye(3, 4))
        return cls(width, height, model, d, k, r, p)

    @classmethod
    def pinhole(cls, size: Sequence[int], fx_fy_cx_cy: Sequence[float], d: ArrayLike = ()) -> Self:
        """`size` is (H, W)."""
        fx, fy, cx, cy = fx_fy_cx_cy
        return cls.from_dict({"height": size[0], "width": size[1], "k": [fx, 0, cx, 0, fy, cy, 0, 0, 1], "d": d})

    def as_dict(self) -> dict[str, Any]:
        """For msgpack and JSON. Matrices go row by row."""
        return {name: x.ravel().tolist() if isinstance(x, np.ndarray) else x for name, x in vars(self).items()}

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    def resampled(self, window: Sequence[int], size: Sequence[int]) -> Self:
        """Of the part `window` (left, top, width, height) of the image, resized to `size` (H, W).

        The window's borders stay the image's, so x′ = (x − left + ½) · scale − ½. Distortion acts before the pixels.
        """
        left, top, width, height = window
        scale_x, scale_y = size[1] / width, size[0] / height
        to_new_pixels = np.array(
            [[scale_x, 0, (0.5 - left) * scale_x - 0.5], [0, scale_y, (0.5 - top) * scale_y - 0.5], [0, 0, 1]]
        )
        return replace(self, height=size[0], width=size[1], k=to_new_pixels @ self.k, p=to_new_pixels @ self.p)

    def binned(self, binning: Sequence[int], roi: Sequence[int]) -> Self:
        """Of the images that a ROS driver sends with this `binning` (x, y) and `roi`. Zeros mean none."""
        window = roi if all(roi[2:]) else (0, 0, self.width, self.height)
        step_x, step_y = (max(step, 1) for step in binning)
        size = _side(window[3] // step_y, "binned height"), _side(window[2] // step_x, "binned width")
        return self.resampled((window[0], window[1], size[1] * step_x, size[0] * step_y), size)

    def rectified(self) -> Self:
        """Of the images after rectification."""
        no_distortion = np.zeros(PLUMB_BOB_COEFFICIENTS)
        return replace(self, distortion_model=PLUMB_BOB, d=no_distortion, k=self.p[:, :3].copy(), r=np.eye(3))

    def mismatch(self, frame_size: Sequence[int]) -> str | None:
        if self.size == tuple(frame_size):
            return None
        return f"is for {self.width}×{self.height} frames, but these are {frame_size[1]}×{frame_size[0]}"


def _side(value: Any, name: str) -> int:
    side = _matrix(value, f"the image's {name}", (1,))[0]
    if side % 1 or not 1 <= side <= MAX_SIDE_PX:
        raise ValueError(f"the image's {name} must be a whole number from 1 to {MAX_SIDE_PX}, and is {side:g}")
    return int(side)


def _optional_matrix(values: Any, name: str, default: Matrix) -> Matrix:
    """Drivers fill the matrices that they do not know with zeros."""
    matrix = default if values is None else _matrix(values, name, default.shape)
    return matrix if matrix.any() else default


def _matrix(values: Any, name: str, shape: tuple[int, ...]) -> Matrix:
    if values is None:
        raise ValueError(f"nothing gives {name}")
    try:
        numbers = np.array(values, np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers ({error})") from error
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite numbers")
    if shape != (-1,) and len(numbers) != np.prod(shape):
        raise ValueError(f"{name} needs {np.prod(shape)} numbers, and has {len(numbers)}")
    return numbers.reshape(shape)
