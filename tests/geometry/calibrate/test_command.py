import cv2
import numpy as np

from a2of_stream.cli import main
from a2of_stream.geometry.calibrate import samples
from a2of_stream.geometry.calibrate.parameters import distance_px
from a2of_stream.geometry.calibration import Calibration, load_calibration


def test_two_cameras_with_no_wire_are_calibrated_on_a_wheel_that_repeats_within_the_latency(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 8)
    keys = "camera.mirrored=true camera.turn_degrees=8 camera.delay_ms=220 events.trigger_fps=null"
    keys += f" camera.width=240 camera.height=180 geometry={tmp_path}/map.yaml"
    settings = [word for key in keys.split() for word in ("--set", key)]
    assert main(["calibrate", "--config", "simulated_rig.yaml", *settings, "--no-board", "--duration", "1.5"]) == 0
    turned = np.vstack([cv2.getRotationMatrix2D((119.5, 89.5), 8, 1), [0, 0, 1]])
    homography = ([[-1, 0, 239], [0, 1, 0], [0, 0, 1]] @ turned).tolist()
    truth = Calibration.aligned((180, 240), (180, 240)).model_copy(update={"homography": homography})
    error_px = distance_px(truth, load_calibration(tmp_path / "map.yaml"))
    assert error_px < 0.5


def test_settings_that_would_do_nothing_are_refused(capsys):
    assert main(["calibrate", "clip.mcap", "--set", "invert_polarity=true"]) == 2
    assert "needs --config" in capsys.readouterr().err
