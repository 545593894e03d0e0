"""The choices that make up a network. A weights file carries them, and a training recipe sets them."""

from typing import Literal

from pydantic import Field, model_validator

from a2of_stream.common.settings import Settings
from a2of_stream.model.registry import DEFAULT_NETWORK, NETWORKS, AnyNetworkName

Masks = Literal["anisotropic", "scalar", "linear"]
PwcSize = Literal["small", "published"]


class Architecture(Settings):
    network: AnyNetworkName = DEFAULT_NETWORK
    masks: Masks = "anisotropic"  # a share of the motion for each axis, one for both, or simply τ
    pwc: PwcSize | None = None  # `realtime` takes the small one unless told; `paper` takes none, and IFNet starts cold
    fusion: Literal["full", "light", "slim"] = "slim"  # the size of the last stages of `realtime`, falling
    width: float = Field(default=1.0, ge=0.125, le=2)  # scales the channels of `paper`

    @property
    def has_pwc(self) -> bool:
        return NETWORKS[self.network].always_has_pwc or self.pwc is not None

    @property
    def predicts(self) -> bool:
        return NETWORKS[self.network].predicts

    @model_validator(mode="after")
    def _width_applies(self) -> "Architecture":
        if self.width != 1 and not NETWORKS[self.network].has_width:
            raise ValueError(f"`width` does not apply to the {self.network} network")
        return self
