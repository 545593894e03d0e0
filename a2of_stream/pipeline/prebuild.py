"""Builds the engine that a configuration will need, ahead of its first run."""

import logging
from collections.abc import Sequence

from a2of_stream.cameras.davis import DavisSettings
from a2of_stream.capture.supervisor import Supervisor
from a2of_stream.common.settings import validate
from a2of_stream.config import Config, Processing, load_config
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import FrameFormat

DAVIS346 = FrameFormat(260, 346, 1)

log = logging.getLogger(__name__)


def prebuild(config_name: str | None, assignments: Sequence[str], size: tuple[int, int] | None, grey: bool) -> None:
    """`size` is the camera's (width, height). Without it, the camera is opened and asked."""
    settings = (
        load_config(config_name, assignments) if config_name else validate(Processing, {}, None, None, assignments)
    )
    if size:
        frame_format = FrameFormat(size[1], size[0], 1 if grey else 3)
    elif isinstance(settings, Config):
        frame_format = _camera_format(settings)
    else:
        raise InputError("give --config, or the frames' --size")
    cut = settings.model_copy(update={"geometry": None})  # the engine does not depend on the event sensor's grid
    output_format = Geometry(cut, frame_format, frame_format[:2]).output_format

    from a2of_stream.engine.canvases import canvas_sizes  # late: torch is slow to import
    from a2of_stream.engine.loading import build_engine, planned_device
    from a2of_stream.pipeline.frame_maker import configured_networks, most_new_frames

    for network in configured_networks(settings):
        sizes = canvas_sizes(network, output_format, settings.engine, planned_device(settings.engine))
        for canvas in (output_format, *(FrameFormat(*size, output_format.channels) for size in sizes)):
            build_engine(network, canvas, settings.engine, most_new_frames(settings, network))
    log.info("the engine for %s frames is ready in %s", output_format, settings.engine.directory)


def _camera_format(config: Config) -> FrameFormat:
    try:
        with Supervisor({"camera": config.camera}) as supervisor:
            frame_format = supervisor.devices["camera"].frame_format
    except InputError as error:
        cause = str(error).splitlines()[0]
        if not isinstance(config.camera, DavisSettings):
            raise InputError(f"{cause}\nTo build without the camera, give its --size.") from error
        log.info("%s, so this is for a DAVIS346 (%s); --size chooses another", cause, DAVIS346)
        return DAVIS346
    assert frame_format
    return frame_format
