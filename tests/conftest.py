from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def engines(tmp_path_factory):
    """One folder for the whole run, and for its subprocesses, so that each engine is built once."""
    folder = tmp_path_factory.mktemp("engines")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("A2OF_STREAM_ENGINES", str(folder))
        yield folder


@pytest.fixture(scope="session")
def recordings():
    """Public recordings, which are kept beside the project because of their licences."""
    if not (SHARED / "recordings").is_dir():
        pytest.skip("needs ../shared/recordings")
    return SHARED / "recordings"
