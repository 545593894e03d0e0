"""The `sync` section of a configuration."""

from typing import Literal

from pydantic import Field

from a2of_stream.common.settings import Settings


class SyncSettings(Settings):
    triggers: bool = True  # take the frames' times from a trigger wire, whenever edges come at the frame rate
    exposure_starts: Literal["auto", "rising", "falling"] = "auto"  # the edge, as the event sensor reports it
    delay_ms: float = Field(default=0, ge=-1000, le=2000)  # a first guess of the latency, from mid-exposure to arrival
    search_ms: float = Field(default=250, gt=0, le=1000)  # how much longer than that the true latency may be
