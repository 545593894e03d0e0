"""A rough map from nothing, by SIFT features and RANSAC: any zoom, any turn, mirrored or not, and either polarity."""

from functools import cache
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.geometry.calibrate.samples import Plane, Sample
from a2of_stream.geometry.calibrate.views import Size, detail, event_detail, rescale, shrunk
from a2of_stream.geometry.calibration import FORMAT_VERSION, Calibration, Lens, Points

SIDE_PX = 400
MAX_SAMPLES = 8
MAX_FEATURES = 800  # in each picture
MIN_MATCHES = 6
LOWE_RATIO = 0.8  # of the distances to the best descriptor and to the next
INLIER_DISTANCE = 1 / 80  # of the frame's width
MAX_STRETCH = 2
RANSAC_ITERATIONS = 20_000
SIFT_CONTRAST = 0.02  # half of OpenCV's default, since pictures of change are faint


class Features(NamedTuple):
    points: Points  # in the pixels of the full, unmirrored picture
    descriptors: NDArray[np.float32]


class Guess(NamedTuple):
    votes: int  # the features that agree with it
    calibration: Calibration


class FirstGuess:
    def __init__(self, samples: list[Sample]) -> None:
        self.at = cache(self._guess)
        self._samples = sorted(samples, key=lambda sample: -sample.changed_share)[:MAX_SAMPLES]
        self._frame_size, self._sensor_size = samples[0].before.image.shape[:2], samples[0].sensor_size
        changes = [detail(sample.frame_change(), _small(self._frame_size)) for sample in self._samples]
        self._frame_features = [
            [_features(sign * change, self._frame_size, mirror) for change in changes]
            for sign, mirror in product((1, -1), (False, True))
        ]

    def _guess(self, offset_us: float) -> Guess | None:
        """The map that most features agree with at this clock offset."""
        changes = (event_detail(sample.event_change(offset_us), _small(self._sensor_size)) for sample in self._samples)
        event_features = [_features(change, self._sensor_size, mirror=False) for change in changes]
        guesses = [self._fit(event_features, frame_features) for frame_features in self._frame_features]
        return max(filter(None, guesses), key=lambda guess: guess.votes, default=None)

    def _fit(self, event_features: list[Features], frame_features: list[Features]) -> Guess | None:
        matches = np.concatenate(list(map(_matches, event_features, frame_features)))
        # Each point votes once, or a map that squeezes the picture onto one popular point would win.
        for columns in (np.s_[:, :2], np.s_[:, 2:]):
            _, firsts = np.unique(matches[columns].round(), axis=0, return_index=True)
            matches = matches[firsts]
        if len(matches) < MIN_MATCHES:
            return None
        source, target = (np.ascontiguousarray(points) for points in np.hsplit(matches, 2))
        threshold_px = INLIER_DISTANCE * max(self._frame_size)
        affine, inliers = cv2.estimateAffine2D(
            source, target, ransacReprojThreshold=threshold_px, maxIters=RANSAC_ITERATIONS
        )
        if affine is None or inliers.sum() < MIN_MATCHES or not np.linalg.cond(affine[:, :2]) < MAX_STRETCH:
            return None
        sensor, frame = (Lens(width=width, height=height) for height, width in (self._sensor_size, self._frame_size))
        homography = affine[0].tolist(), affine[1].tolist(), (0, 0, 1)
        calibration = Calibration(version=FORMAT_VERSION, sensor=sensor, frame=frame, homography=homography)
        return Guess(int(inliers.sum()), calibration)


def _small(size: Size) -> Size:
    return shrunk(size, max(size) / SIDE_PX)


def _features(change: Plane, full_size: Size, mirror: bool) -> Features:
    strong = np.percentile(np.abs(change), 99) + 1e-6
    picture = (127.5 + 127.5 * np.tanh(change / strong)).astype(np.uint8)
    sift = cv2.SIFT.create(MAX_FEATURES, contrastThreshold=SIFT_CONTRAST, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(picture[:, ::-1] if mirror else picture, None)
    points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
    if mirror:
        points[:, 0] = picture.shape[1] - 1 - points[:, 0]
    return Features(rescale(points, change.shape[:2], full_size), np.asarray(descriptors))


def _matches(source: Features, target: Features) -> Points:
    """Rows of a source point and its target. A matrix product finds them several times faster than `cv2.BFMatcher`."""
    if min(len(source.points), len(target.points)) < 2:
        return np.empty((0, 4))
    # |a − b|² = |a|² + |b|² − 2 a·b, of which the first term is the same along a row.
    own = np.square(source.descriptors).sum(1)
    squares = np.square(target.descriptors).sum(1) - 2 * source.descriptors @ target.descriptors.T
    rows, best = np.arange(len(squares)), squares.argmin(1)
    nearest = own + squares[rows, best]
    squares[rows, best] = np.inf
    second_nearest = own + squares.min(1)
    return np.hstack([source.points, target.points[best]])[nearest < LOWE_RATIO**2 * second_nearest]
