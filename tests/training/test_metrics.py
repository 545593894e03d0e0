import numpy as np
import pytest
from skimage import metrics as reference

from a2of_stream.evaluation import metrics


@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3)])
def test_metrics_agree_with_scikit_image(shape):
    rng = np.random.default_rng(0)
    truth = rng.integers(20, 230, shape, np.uint8)
    frame = (truth + rng.integers(-20, 20, shape)).astype(np.uint8)
    assert metrics.psnr_db(frame, truth) == pytest.approx(reference.peak_signal_noise_ratio(truth, frame))
    assert metrics.interpolation_error(frame, truth) ** 2 == pytest.approx(reference.mean_squared_error(truth, frame))
    expected = reference.structural_similarity(
        truth, frame, gaussian_weights=True, use_sample_covariance=False, channel_axis=2 if len(shape) == 3 else None
    )
    assert metrics.ssim(frame, truth) == pytest.approx(expected, abs=1e-6)
