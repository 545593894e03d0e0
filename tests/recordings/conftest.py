import pytest

from tests.recordings.clips import make_clip


@pytest.fixture
def clip():
    return make_clip()
