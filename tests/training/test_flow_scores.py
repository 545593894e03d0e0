import sys

import cv2
import numpy as np
import pytest

from a2of_stream.errors import InputError
from a2of_stream.training import flow_scores


def test_the_shipped_pwc_net_finds_a_large_shift(photos, tmp_path, monkeypatch, capsys):
    photo = cv2.resize(cv2.imread(str(photos / "0.png")), (400, 400))
    files = [str(tmp_path / name) for name in ("first.png", "second.png", "truth.flo")]
    cv2.imwrite(files[0], photo[:200, 40:340]), cv2.imwrite(files[1], photo[9:209, :300])
    truth = np.full((200, 300, 2), (40, -9), np.float32)
    truth[:, 260:] = 1e10  # unknown
    cv2.writeOpticalFlow(files[2], truth)
    monkeypatch.setattr(sys, "argv", ["flow_scores", *files])
    flow_scores.main()
    words = capsys.readouterr().out.split()
    assert float(words[3]) == 41 and float(words[-2]) < 2


def test_kitti_flow_is_read_with_its_holes(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.array([[[1, 32768 - 64, 32768 + 160], [0, 5, 5]]], np.uint16))
    np.testing.assert_equal(flow_scores.read_true_flow(tmp_path / "a.png"), [[[2.5, -1], [np.nan, np.nan]]])
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((2, 2, 3), np.uint8))
    with pytest.raises(InputError, match="neither"):
        flow_scores.read_true_flow(tmp_path / "a.png")
