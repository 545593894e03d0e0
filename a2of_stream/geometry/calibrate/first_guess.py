"""A rough map from nothing: any zoom, any turn, mirrored or not, and either polarity."""

from functools import cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.samples import Plane, Sample
from a2of_stream.geometry.calibrate.views import Size, detail, event_detail, rescale, shrunk
from a2of_stream.geometry.calibration import FORMAT_VERSION, Calibration, Lens, Points

SIDE_PX = 400
MOST_SAMPLES = 8
LEAST_MATCHES = 6

Features = tuple[Points, NDArray[np.float32]]


class FirstGuess:
    def __init__(self, samples: list[Sample]) -> None:
        self._samples = sorted(samples, key=lambda sample: -sample.changed_share)[:MOST_SAMPLES]
        self.at = cache(self._guess)
        self._frame_size, self._sensor_size = samples[0].before.image.shape[:2], samples[0].sensor_size
        changes = [detail(sample.frame_change(), _small(self._frame_size)) for sample in self._samples]
        self._frame_features = [
            [_features(sign * change, self._frame_size, mirror) for change in changes]
            for sign, mirror in product((1, -1), (False, True))
        ]

    def _guess(self, offset_us: float) -> tuple[int, Calibration] | None:
        """The map that most features agree with at this clock offset, and their number."""
        event_features = [
            _features(event_detail(sample.event_change(offset_us), _small(self._sensor_size)), self._sensor_size, False)
            for sample in self._samples
        ]
        guesses = [self._fit(event_features, frame_features) for frame_features in self._frame_features]
        return max(filter(None, guesses), key=lambda guess: guess[0], default=None)

    def _fit(self, event_features: list[Features], frame_features: list[Features]) -> tuple[int, Calibration] | None:
        matches = np.concatenate(list(map(_matches, event_features, frame_features)))
        if len(matches) < LEAST_MATCHES:
            return None
        # Each point votes once, or a map that squeezes the picture onto one popular point would win.
        for columns in (np.s_[:, :2], np.s_[:, 2:]):
            matches = matches[np.unique(matches[columns].round(), axis=0, return_index=True)[1]]
        if len(matches) < LEAST_MATCHES:
            return None
        source, target = (np.ascontiguousarray(points) for points in np.hsplit(matches, 2))
        affine, agree = cv2.estimateAffine2D(
            source, target, ransacReprojThreshold=max(self._frame_size) / 80, maxIters=20_000
        )
        if affine is None or agree.sum() < LEAST_MATCHES:
            return None
        longest, shortest = np.linalg.svd(affine[:, :2], compute_uv=False)
        if not longest < 2 * shortest:
            return None
        sensor, frame = (Lens(width=width, height=height) for height, width in (self._sensor_size, self._frame_size))
        homography = affine[0].tolist(), affine[1].tolist(), (0, 0, 1)
        return int(agree.sum()), Calibration(version=FORMAT_VERSION, sensor=sensor, frame=frame, homography=homography)


def _small(size: Size) -> Size:
    return shrunk(size, max(size) / SIDE_PX)


def _features(change: Plane, full_size: Size, mirror: bool) -> Features:
    """Points are in the pixels of the full, unmirrored picture."""
    strong = np.percentile(np.abs(change), 99) + 1e-6
    picture = (127.5 + 127.5 * np.tanh(change / strong)).astype(np.uint8)
    sift = cv2.SIFT.create(800, contrastThreshold=0.02, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(picture[:, ::-1] if mirror else picture, None)
    points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
    if mirror:
        points[:, 0] = picture.shape[1] - 1 - points[:, 0]
    return rescale(points, change.shape[:2], full_size), np.asarray(descriptors)


def _matches(source: Features, target: Features) -> Points:
    """Rows of a source point and its target. A matrix product finds them several times faster than `cv2.BFMatcher`."""
    if min(len(source[0]), len(target[0])) < 2:
        return np.empty((0, 4))
    squares = np.square(target[1]).sum(1) - 2 * source[1] @ target[1].T
    rows, best, own = np.arange(len(squares)), squares.argmin(1), np.square(source[1]).sum(1)
    least, squares[rows, best] = squares[rows, best], np.inf
    clear = least + own < 0.8**2 * (squares.min(1) + own)
    return np.hstack([source[0], target[0][best]])[clear]
