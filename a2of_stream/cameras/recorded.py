"""A recording that stands in for a camera."""

from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar, Literal

from a2of_stream.cameras.playback import Playback, in_short_batches, later, time_of
from a2of_stream.cameras.source import Source, SourceSettings
from a2of_stream.packets import Break, Packet
from a2of_stream.recordings import Recording, RecordingSettings

_LOOP_GAP_US = 20_000


def _looped(packets: Callable[[], Iterable[Packet]]) -> Iterator[Packet]:
    offset_us = 0
    while True:
        span_us: list[int] = []
        for packet in packets():
            if (t_us := time_of(packet)) is not None:
                span_us = [min([t_us, *span_us]), max([t_us, *span_us])]
            yield later(packet, offset_us)
        offset_us += span_us[1] - span_us[0] + _LOOP_GAP_US
        yield Break("loop")


class RecordedSettings(SourceSettings, RecordingSettings):
    kind: Literal["recording"] = "recording"
    loop: bool = False
    is_file: ClassVar[bool] = True

    def open(self) -> Source:
        recording = Recording(self.path, self)
        recording.require_frames_and_events()
        recording.note_separate_starts()
        playback = Playback(in_short_batches(_looped(recording.packets) if self.loop else recording.packets()))
        playback.name, playback.frame_format = self.path.name, recording.frame_format
        playback.sensor_size, playback.camera_info = recording.sensor_size, recording.camera_info
        return playback
