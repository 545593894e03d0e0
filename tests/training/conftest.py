import cv2
import numpy as np
import pytest

from a2of_stream.training.scenes import Scenes
from a2of_stream.training.textures import pictures_in


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for n in range(3):
        cv2.imwrite(str(folder / f"{n}.png"), cv2.resize(rng.integers(0, 256, (24, 24, 3), np.uint8), (200, 200)))
    return folder


@pytest.fixture(scope="session")
def scenes(photos):
    return Scenes(pictures_in(photos), 96, (5, 8))(6, 1)
