import os
import signal
from pathlib import Path

import cv2
import hypothesis
import numpy as np
import pytest

from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.packets import EventBatch, Frame, join_events

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Tests send Ctrl-C to subprocesses, which would inherit its being ignored in a background job.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_modifyitems(items):
    """The soak mostly waits, so it starts first and the other worker has work meanwhile."""
    items.sort(key=lambda item: item.path.parent.name != "tools")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture
def cuda():
    """A simulated GPU, on which the test must leave no race."""
    from tests.simulated_cuda import SimulatedCuda

    with SimulatedCuda() as simulation:
        yield simulation
    assert not simulation.races


@pytest.fixture(params=["cpu", "simulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "simulated":
        request.getfixturevalue("cuda")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture(scope="session", autouse=True)
def engines(tmp_path_factory):
    """One folder for the whole run, and for its subprocesses, so that each engine is built once."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "engines"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("A2OF_STREAM_ENGINES", str(folder))
        yield folder


@pytest.fixture(scope="session")
def recordings():
    """Public recordings, which are kept beside the project because of their licences."""
    if not (SHARED / "recordings").is_dir():
        pytest.skip("needs ../shared/recordings")
    return SHARED / "recordings"


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Eleven 64×48 grey frames, 40 ms apart, in the Time Lens layout."""
    folder, frames, parts = tmp_path_factory.mktemp("clip"), [], []
    for packet in SimulatorSettings(width=64, height=48, colour=False).packets():
        if len(frames) == 11:
            break
        frames += [packet] if isinstance(packet, Frame) else []
        parts += [packet.events] if isinstance(packet, EventBatch) else []
    for name in ("images", "events"):
        (folder / name).mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(str(folder / "images" / f"{index:06d}.png"), frame.image)
    np.savetxt(folder / "images" / "timestamp.txt", [frame.t_us for frame in frames], "%d")
    events = join_events(parts)
    np.savez(folder / "events" / "000001.npz", x=events["x"], y=events["y"], t=events["t_us"], p=events["on"])
    return folder
