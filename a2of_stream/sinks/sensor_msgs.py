"""The stream as serialised ROS 2 messages, for the bag and the bridge alike. It needs no ROS."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.packets import Image, ImuSamples

NAMESPACE = "/a2of"
IMAGE, CAMERA_INFO, IMU = "image_raw", "camera_info", "imu"
TYPES = {IMAGE: "sensor_msgs/msg/Image", CAMERA_INFO: "sensor_msgs/msg/CameraInfo", IMU: "sensor_msgs/msg/Imu"}
CAMERA_FRAME_ID, IMU_FRAME_ID = "a2of_camera", "a2of_imu"

_UNKNOWN_COVARIANCE = np.zeros(9)
_NO_ESTIMATE = np.array([-1.0, *[0.0] * 8])  # as a covariance


class RosMessage(NamedTuple):
    topic: str  # within the namespace
    stamp_us: int
    cdr: bytes


class SensorMsgs:
    def __init__(self) -> None:
        from rosbags.typesys import Stores, get_typestore  # late: few runs need it

        self._store: Any = get_typestore(Stores.ROS2_HUMBLE)  # later releases have the same three messages

    def definition(self, topic: str) -> str:
        return self._store.generate_msgdef(TYPES[topic], ros_version=2)[0]

    def of_frame(self, image: Image, stamp_us: int, info: CameraInfo | None) -> list[RosMessage]:
        """An image, and its intrinsics with the same stamp. Zeros tell ROS that the camera is not calibrated."""
        height, width = image.shape[:2]
        info = info or CameraInfo(width, height, "", np.zeros(0), np.zeros(9), np.zeros(9), np.zeros(12))
        whole_image = self._new("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
        matrices = {name: getattr(info, name).ravel() for name in "dkrp"}
        pixels = np.ascontiguousarray(image).reshape(-1)
        encoding = "mono8" if image.ndim == 2 else "rgb8"
        intrinsics = {"distortion_model": info.distortion_model, "binning_x": 0, "binning_y": 0, "roi": whole_image}
        picture = {"encoding": encoding, "is_bigendian": 0, "step": len(pixels) // height, "data": pixels}
        return [
            self._message(CAMERA_INFO, stamp_us, CAMERA_FRAME_ID, height=height, width=width, **intrinsics, **matrices),
            self._message(IMAGE, stamp_us, CAMERA_FRAME_ID, height=height, width=width, **picture),
        ]

    def of_imu(self, samples: ImuSamples, offset_us: int) -> Iterator[RosMessage]:
        """`offset_us` leads from the samples' times to their stamps."""
        for t_us, acceleration, angular_velocity in samples.tolist():
            yield self._message(
                IMU,
                t_us + offset_us,
                IMU_FRAME_ID,
                orientation=self._new("geometry_msgs/msg/Quaternion", 0.0, 0.0, 0.0, 1.0),
                orientation_covariance=_NO_ESTIMATE,
                angular_velocity=self._new("geometry_msgs/msg/Vector3", *angular_velocity),
                angular_velocity_covariance=_UNKNOWN_COVARIANCE,
                linear_acceleration=self._new("geometry_msgs/msg/Vector3", *acceleration),
                linear_acceleration_covariance=_UNKNOWN_COVARIANCE,
            )

    def _message(self, topic: str, stamp_us: int, frame_id: str, **fields: Any) -> RosMessage:
        seconds, microseconds = divmod(stamp_us, 10**6)
        if not 0 <= seconds < 1 << 31:
            raise ValueError(f"the time {stamp_us / 1e6:.6f} s lies outside ROS's, which runs from 0 to 2³¹ s")
        stamp = self._new("builtin_interfaces/msg/Time", seconds, microseconds * 1000)
        message = self._new(TYPES[topic], self._new("std_msgs/msg/Header", stamp, frame_id), **fields)
        return RosMessage(topic, stamp_us, bytes(self._store.serialize_cdr(message, TYPES[topic])))

    def _new(self, kind: str, *values: Any, **fields: Any) -> Any:
        return self._store.types[kind](*values, **fields)
