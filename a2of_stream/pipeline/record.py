"""`record`: a rig's cameras into an MCAP file, with the settings that replay needs."""

import logging
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from a2of_stream.config import Config
from a2of_stream.errors import ProductError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.pipeline.live_input import LiveInput
from a2of_stream.pipeline.rig import Rig
from a2of_stream.recordings import Recording, open_recording
from a2of_stream.recordings.mcap.recorder import IMU_SAMPLES, Recorder, check_new, dated

log = logging.getLogger(__name__)


def open_recorder(
    path: Path, config: Config, cameras: LiveInput, overwrite: bool = False, calibrated: bool = True
) -> Recorder:
    geometry = (config.calibration() or config.geometry) if calibrated else None
    settings = config.model_copy(update={"geometry": geometry}).model_dump(mode="json")
    camera_info = config.intrinsics(cameras.frame_format[:2], cameras.camera_info)
    return Recorder(dated(path), cameras.sensor_size, settings | {"machine": platform.node()}, overwrite, camera_info)


def record(rig: Rig, path: Path, duration_s: float | None = None, overwrite: bool = False) -> Recorder:
    """Ends after `duration_s`, with a source, or at Ctrl-C. The recorder's `lost` includes what capture lost."""
    check_new(dated(path), overwrite, rig.config.input_paths)
    with LiveInput(rig.config) as cameras:
        if rig.calibrated:
            Geometry(rig.config, cameras.frame_format, cameras.sensor_size)  # what replay would refuse is refused now
        with open_recorder(path, rig.config, cameras, overwrite, rig.calibrated) as recorder:
            log.info("recording %s", " and ".join(device.name for device in cameras.supervisor.devices.values()))
            with suppress(KeyboardInterrupt):
                for packets in cameras.polls(duration_s):
                    recorder.write_all(packets)
                    if recorder.failure:
                        break
        recorder.lost.update(cameras.supervisor.losses)
        for cause, count in (+cameras.clock.losses).items():
            log.info("%d %s", count, cause)
    return recorder


def summary(recorder: Recorder) -> str:
    kinds = ("frames", "events", "triggers", IMU_SAMPLES)
    counts = ", ".join(f"{recorder.written[what]} {what}" for what in kinds)
    losses = ", ".join(f"{count} {what}" for what, count in (+recorder.lost).items())
    return f"{recorder.path}: {counts}, {recorder.path.stat().st_size / 1e6:.1f} MB; lost: {losses or 'nothing'}"


@contextmanager
def captured(rig: Rig, duration_s: float) -> Iterator[Recording]:
    """A passing recording, so that however slowly it is examined, no packet is lost to that."""
    with tempfile.TemporaryDirectory(prefix="a2of-stream-") as folder:
        recorder = record(rig, Path(folder, "cameras.mcap"), duration_s)
        for what in ("frames", "events"):
            if not recorder.written[what]:
                raise ProductError(f"the cameras opened, but gave no {what} in {duration_s:g} s")
        yield open_recording(recorder.path)
