"""A DAVIS's IMU in aedat2, where each sample comes as seven addresses that hold one raw 16-bit reading each."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from a2of_stream.packets import ImuBatch, make_imu_from_g
from a2of_stream.recordings.contents import Array, Reading
from a2of_stream.recordings.formats.aedat2_chips import DAVIS_IMU_BIT, DAVIS_SAMPLE_BIT

READINGS = 7  # acceleration x, y and z, the temperature, and angular velocity x, y and z
KIND_SHIFT, KIND_MASK = 28, 0b111
VALUE_SHIFT = 12
FULL_SCALE = 1 << 15
DEFAULT_RANGE_G, DEFAULT_RANGE_DEG_S = 8, 1000  # jAER's
_IMU_BITS = DAVIS_SAMPLE_BIT | DAVIS_IMU_BIT
_ACCELEROMETER_SETTING = rb'IMU\.AccelScale" value="ImuAccelScaleG(\d{1,2})"'
_GYROSCOPE_SETTING = rb'IMU\.GyroScale" value="GyroFullScaleDegPerSec(\d{1,4})"'


class ImuDecoder:
    """For one pass. The axes are the chip's own."""

    def __init__(self, header: bytes, chip_name: str, path: Path, reading: Reading) -> None:
        self._header, self._chip_name, self._path, self._reading = header, chip_name, path, reading
        self._t_us, self._address = np.empty(0, np.int64), np.empty(0, np.uint32)  # a block may end within a sample

    def decode(self, t_us: Array, address: Array) -> Iterator[ImuBatch]:
        """Samples that have lost a reading are left out."""
        is_imu = (address & _IMU_BITS) == _IMU_BITS
        t_us, address = np.append(self._t_us, t_us[is_imu]), np.append(self._address, address[is_imu])
        self._t_us, self._address = t_us[1 - READINGS :], address[1 - READINGS :]
        if len(address) < READINGS:
            return
        runs = sliding_window_view(address, READINGS)
        (starts,) = (((runs >> KIND_SHIFT) & KIND_MASK) == np.arange(READINGS)).all(1).nonzero()
        if len(starts):
            shares = (runs[starts] >> VALUE_SHIFT).astype(np.int16) / FULL_SCALE
            range_g, range_deg_s = self._ranges
            yield ImuBatch(make_imu_from_g(t_us[starts], shares[:, :3] * range_g, shares[:, 4:] * range_deg_s))

    @cached_property
    def _ranges(self) -> tuple[int, int]:
        """The header holds jAER's preferences, perhaps for other chips too."""
        key = rb'key="(?:%s\.)?' % self._chip_name.encode()
        accelerometer, gyroscope = (
            re.search(key + setting, self._header) for setting in (_ACCELEROMETER_SETTING, _GYROSCOPE_SETTING)
        )
        if accelerometer and gyroscope:
            return int(accelerometer[1]), int(gyroscope[1])
        self._reading.note(
            f"{self._path} does not name its IMU's ranges, so jAER's ±{DEFAULT_RANGE_G} g and "
            f"±{DEFAULT_RANGE_DEG_S}°/s are assumed"
        )
        return DEFAULT_RANGE_G, DEFAULT_RANGE_DEG_S
