"""The choices that make up a network. A weights file carries them, and a training recipe sets them."""

from typing import Literal

from pydantic import Field, model_validator

from a2of_stream.common.settings import Settings

Masks = Literal["anisotropic", "scalar", "linear"]
PwcSize = Literal["small", "published"]


class Architecture(Settings):
    network: Literal["realtime", "paper"] = "realtime"
    masks: Masks = "anisotropic"  # a share of the motion for each axis, one for both, or simply τ
    pwc: PwcSize | None = None  # `realtime` takes the small one unless told; `paper` takes none, and IFNet starts cold
    fusion: Literal["full", "light", "slim"] = "full"  # the size of the last stages of `realtime`, falling
    width: float = Field(default=1.0, ge=0.125, le=2)  # scales the channels of `paper`

    @model_validator(mode="after")
    def _width_is_for_paper(self) -> "Architecture":
        if self.network == "realtime" and self.width != 1:
            raise ValueError("`width` applies only to the paper network")
        return self
