"""The trial of a poor trigger wire. A frame's picture tells which exposure it is of, and so its true time."""

import time
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from a2of_stream.cameras.simulated.rig import SimulatedCameraSettings, SimulatedSensorSettings, exposure_middle_us
from a2of_stream.cameras.simulated.scene import PERIOD_US
from a2of_stream.config import load_config
from a2of_stream.packets import host_now_us
from a2of_stream.transport.protocol import ReceivedFrame
from tools.soak.watch import Watched, require

_PRESET = "simulated_rig.yaml"
_SMALL = [f"{role}.{side}" for role in ("camera", "events") for side in ("width=160", "height=120")]
_FAULTS = ["camera.delay_ms=5", "camera.jitter_ms=95", "camera.lost_frames=0.05", "events.lost_edges=0.02"]
_RIG = [*_SMALL, *_FAULTS, "camera.fps=30", "events.trigger_fps=30", "factor=2", "max_delay_ms=2000"]
LEAST_TIMED = 0.99
EXACT_US = 50


def wire(seconds: float, assignments: Sequence[str]) -> Iterator[str]:
    config = load_config(_PRESET, [*_RIG, *assignments])
    camera, sensor = config.camera, config.events
    assert isinstance(camera, SimulatedCameraSettings) and isinstance(sensor, SimulatedSensorSettings)
    exposures_us = {
        zlib.crc32(image.data): exposure_middle_us(n, camera.fps) for n, image in enumerate(camera.images())
    }
    seen: list[tuple[bool, float, int]] = []

    def see(frame: ReceivedFrame) -> None:
        """The scene follows the host's clock. The sensor's has a rate and a start of its own."""
        exposure_us = exposures_us[zlib.crc32(frame.image.data)]
        on_host_us = frame.unix_us - time.time_ns() // 1000 + host_now_us()
        seen.append(
            (not frame.degraded, frame.t_us / (1 + sensor.drift_ppm / 1e6) - exposure_us, on_host_us - exposure_us)
        )

    with Watched(_PRESET, [*_RIG, *assignments], see) as run:
        run.wait_until_started()
        time.sleep(seconds)
        require(run.process.poll() is None, "the pipeline ended")
        unseen = run.subscriber.lost + run.status["losses"].get("captured frames shed", 0)
    timed, by_sensor_us, by_host_us = map(np.array, zip(*seen))
    require(timed.any(), "no frame was timed")
    # The sensor's clock shows exactly whether the frames agree with each other, and the host's whether most are right.
    errors_us = _around_zero(by_sensor_us[timed] - by_sensor_us[timed][0])
    errors_us = np.abs(errors_us - np.median(errors_us))
    require(abs(np.median(_around_zero(by_host_us[timed]))) < PERIOD_US / camera.fps / 4, "the wrong pulses were taken")
    share, wrong = timed.sum() / (len(timed) + unseen), np.count_nonzero(errors_us > EXACT_US)
    found = (
        f"{share:.2%} of {len(timed) + unseen:,} frames timed, {wrong} wrongly; worst error {errors_us.max():.0f} µs"
    )
    require(share >= LEAST_TIMED and not wrong, found)
    yield f"{seconds / 60:.3g} minutes on a poor wire: {found}"


def _around_zero(times_us: np.ndarray) -> np.ndarray:
    """The scene repeats."""
    return (times_us + PERIOD_US / 2) % PERIOD_US - PERIOD_US / 2
