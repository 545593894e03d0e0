"""True frames from any recording: keep every (skip + 1)th as an input, and withhold those between."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from a2of_stream.config import Processing
from a2of_stream.errors import InputError
from a2of_stream.geometry.mapping import Geometry
from a2of_stream.packets import Break, Frame, Packet
from a2of_stream.pipeline.pairing import Pair, is_gap
from a2of_stream.pipeline.policy import Policy
from a2of_stream.pipeline.recording_input import Input, prepare
from a2of_stream.pipeline.schedule import Schedule
from a2of_stream.recordings import Recording

MOST_SKIP = 255


@dataclass(frozen=True, slots=True, eq=False)
class InputFrame(Frame):
    """It carries the frames that were withheld just before it, each with its share of the way from the last input."""

    withheld: tuple[tuple[float, Frame], ...] = ()


def prepare_withheld(recording: Recording, given: Processing, skip: int) -> Input:
    if not 1 <= skip <= MOST_SKIP:
        raise InputError(f"--skip must be from 1 to {MOST_SKIP}, and is {skip}")
    recording.require_frames_and_events()
    source = prepare(recording, given, skip + 1, partial(_withhold, skip=skip, usual_us=recording.usual_interval_us))
    return source._replace(settings=source.settings.model_copy(update={"factor": skip + 1, "fps": None}))


def _withhold(packets: Iterator[Packet], skip: int, usual_us: int) -> Iterator[Packet]:
    """The count starts again after a break or a gap."""
    run: list[Frame] = []  # from the last input on
    for packet in packets:
        if isinstance(packet, Frame) and run and is_gap(packet.t_us - run[-1].t_us, usual_us):
            run = []
            yield Break("camera gap")
        if not isinstance(packet, Frame):
            run = [] if isinstance(packet, Break) else run
            yield packet
        elif 0 < len(run) <= skip:
            run.append(packet)
        else:
            withheld = tuple(((x.t_us - run[0].t_us) / (packet.t_us - run[0].t_us), x) for x in run[1:])
            run = [packet]
            yield InputFrame(packet.image, packet.t_us, degraded=packet.degraded, withheld=withheld)


def true_frames(first: Frame, second: Frame, geometry: Geometry | None = None) -> list[Frame]:
    """They keep their places between the inputs, wherever the clock's correction has moved those."""
    assert isinstance(second, InputFrame)
    truths = [replace(x, t_us=first.t_us + round(share * (second.t_us - first.t_us))) for share, x in second.withheld]
    return [replace(x, image=geometry.frame(x.image)) for x in truths] if geometry else truths


class WithheldTimes(Policy):
    """Makes new frames where the true ones were."""

    def wanted(self, pair: Pair, schedule: Schedule) -> int:
        return len(self.times_us(pair, schedule, False)) if pair.first else 0

    def times_us(self, pair: Pair, schedule: Schedule, overtaken: bool) -> list[int]:
        assert pair.first
        return [truth.t_us for truth in true_frames(pair.first, pair.second)]
