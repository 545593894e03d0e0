"""The one table of networks. It imports none of them, so that settings can be checked without torch."""

from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator


class Entry(NamedTuple):
    class_path: str  # for `pkgutil.resolve_name`
    shipped_weights: Path | None
    always_has_pwc: bool
    has_width: bool
    predicts: bool = False


DEFAULT_NETWORK = "realtime"
SHIPPED_WEIGHTS = Path(__file__).with_name("realtime.safetensors")
SHIPPED_PREDICTOR = Path(__file__).with_name("predictor.safetensors")
NETWORKS = {
    "realtime": Entry("a2of_stream.model.realtime:RealtimeA2OF", SHIPPED_WEIGHTS, always_has_pwc=True, has_width=False),
    "paper": Entry("a2of_stream.model.paper:PaperA2OF", None, always_has_pwc=False, has_width=True),
    "predictor": Entry(
        "a2of_stream.model.predictor:PredictorA2OF",
        SHIPPED_PREDICTOR,
        always_has_pwc=True,
        has_width=False,
        predicts=True,
    ),
}


def check_network_name(name: str) -> str:
    """For the setting `network`, which names an interpolator."""
    interpolators = [key for key, entry in NETWORKS.items() if not entry.predicts]
    if name not in interpolators:
        problem = f"the {name} network does not interpolate" if name in NETWORKS else f"there is no network '{name}'"
        raise ValueError(f"{problem}; choose {' or '.join(interpolators)}")
    return name


def _check_any_name(name: str) -> str:
    if name not in NETWORKS:
        raise ValueError(f"there is no network '{name}'; choose {' or '.join(NETWORKS)}")
    return name


NetworkName = Annotated[str, AfterValidator(check_network_name)]
AnyNetworkName = Annotated[str, AfterValidator(_check_any_name)]
