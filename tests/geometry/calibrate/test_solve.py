from dataclasses import replace

import cv2
import numpy as np
import pytest

from a2of_stream.cameras.simulated.event_sensor import Traits
from a2of_stream.errors import InputError
from a2of_stream.geometry.calibrate import samples, solve
from a2of_stream.geometry.calibrate.board import board_image
from a2of_stream.geometry.calibrate.parameters import distance_px
from a2of_stream.geometry.calibrate.quality import overlap, parallax
from a2of_stream.geometry.calibrate.result import report, solve_packets
from a2of_stream.geometry.calibration import Calibration, pixel_centres
from a2of_stream.packets import EventBatch, Frame, make_events, within
from a2of_stream.recordings import open_recording
from tests.rig_clips import INTERVAL_US, film, look, panned, true_map, waved

BOARD = cv2.GaussianBlur(board_image()[::2, ::2] / np.float32(255), (0, 0), 1)


def blinking(points, t_s, camera):
    return look(BOARD if int(t_s / 0.4 + 0.45) % 2 else 1 - BOARD, points * 2.5) ** 2


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 4)


def test_ordinary_motion_gives_the_map_in_spite_of_the_clocks_and_the_polarity():
    truth = true_map(zoom=0.8, degrees=95, mirror=False, view=1.3)
    packets = film(waved(), truth, frames=16, late_us=110_000)
    for packet in packets:
        if isinstance(packet, EventBatch):
            packet.events["on"] ^= True
    solution = solve_packets(packets, truth.sensor.size)
    assert distance_px(truth, solution.calibration) < 0.15
    assert abs(solution.offset_us + 110_000) < 0.05 * INTERVAL_US
    assert "invert_polarity: true" in report(solution) and "mirrored  no" in report(solution)
    shared = overlap(solution.calibration)
    seen = within(truth.to_sensor(pixel_centres(truth.frame.size)), truth.sensor.size)
    left, top, width, height = shared.crop
    assert shared.of_frame == pytest.approx(seen.mean(), abs=0.01)
    assert seen[top : top + height, left : left + width].mean() > 0.99 and width * height > 0.7 * seen.sum()


def test_the_blinking_board_gives_the_map_through_a_mirror():
    truth = true_map()
    solution = solve_packets(film(blinking, truth, 25, late_us=50_000, degraded="no lock"), truth.sensor.size)
    on_sensor = pixel_centres(truth.sensor.size)
    errors_px = np.linalg.norm(solution.calibration.to_frame(on_sensor) - truth.to_frame(on_sensor), axis=-1)
    assert np.percentile(errors_px[within(truth.to_frame(on_sensor), truth.frame.size)], 99) < 0.5
    assert solution.calibration.mirrored and not solution.inverted and parallax(solution).worst_px < 0.5


def test_a_nearer_object_shows_as_parallax():
    truth, scene = true_map(zoom=1), waved()

    def with_depth(points, t_s, camera):
        near = (np.abs(points[..., :1]) < 0.13) & (camera == "frame")
        return scene(points + near * np.array([0, 5 / 160]), t_s, camera)

    solution = solve_packets(film(with_depth, truth), truth.sensor.size)
    assert parallax(solution).median_px < 1 and parallax(solution).worst_px == pytest.approx(5, abs=1)
    assert "No one map fits all depths" in report(solution)


def test_in_an_even_pan_a_sensor_s_lag_passes_for_neither_a_shift_nor_an_offset():
    truth = true_map(zoom=1)
    packets = film(panned(), truth, frames=10, traits=Traits(on_step=0.4, off_step=0.4))
    solution = solve_packets(packets, truth.sensor.size)
    assert distance_px(truth, solution.calibration) < 0.2 and solution.offset_us is None


def test_one_small_thing_does_not_bend_the_rest_of_the_view():
    """The frames are also softer than the events, which makes bright things larger."""
    truth, scene = Calibration.aligned((120, 160), (120, 160)), waved()

    def through_a_window(points, t_s, camera):
        inside = (np.abs(points - [0.1, 0.05]) < 0.15).all(-1)
        light = np.where(inside, scene(points, t_s, camera), scene(points, 0, camera))
        return cv2.GaussianBlur(light, (0, 0), 1) if camera == "frame" else light

    solution = solve_packets(film(through_a_window, truth), truth.sensor.size)
    error_px, weak_prior_error_px, moved_error_px, moved_share = solution.accuracy
    assert distance_px(truth, solution.calibration) < min(0.5, error_px)
    assert moved_error_px < 0.3 < error_px < weak_prior_error_px and 0.1 < moved_share < 0.3


def test_noise_between_the_board_s_flashes_does_not_hide_it(monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 8)
    truth, rng = true_map(zoom=1), np.random.default_rng(0)

    def noisy(points, t_s, camera):
        return blinking(points, t_s, camera) * (rng.lognormal(0, 0.15, points.shape[:2]) if camera == "frame" else 1)

    solution = solve_packets(film(noisy, truth, 22), truth.sensor.size)
    assert len(solution.samples) > 4 and solution.match > 0.7 and distance_px(truth, solution.calibration) < 0.2


@pytest.mark.parametrize("corners_are_tracked", [True, False])
def test_an_even_pan_on_unlocked_clocks_is_refused(monkeypatch, corners_are_tracked):
    """A shift in time then looks exactly like a shift in space."""
    if not corners_are_tracked:
        monkeypatch.setattr(solve, "is_even", lambda samples: False)
    truth = true_map(zoom=1)
    solution = solve_packets(film(panned(), truth, late_us=80_000, degraded="no lock"), truth.sensor.size)
    with pytest.raises(InputError, match="motion is too even"):
        report(solution)


def test_an_offset_half_way_between_two_steps_is_found():
    truth = true_map((90, 120), zoom=1)
    solution = solve_packets(film(waved(), truth, 10, late_us=INTERVAL_US // 2), truth.sensor.size)
    assert solution.offset_us == pytest.approx(-INTERVAL_US / 2, abs=0.05 * INTERVAL_US)


def test_cameras_with_nothing_in_common_are_refused():
    truth, scenes = true_map(zoom=1), {"frame": waved(0), "sensor": waved(1)}
    with pytest.raises(InputError, match="nothing in common"):
        solve_packets(film(lambda *view: scenes[view[2]](*view), truth, 4), truth.sensor.size)
    with pytest.raises(InputError, match="nothing moves"):
        solve_packets(film(lambda points, t_s, camera: scenes["frame"](points, 0, camera), truth, 6), truth.sensor.size)


def warped(path, truth):
    where = truth.to_sensor(pixel_centres(truth.frame.size)).astype(np.float32)
    return [
        replace(p, image=cv2.remap(p.image, where, None, cv2.INTER_CUBIC)) if isinstance(p, Frame) else p
        for p in open_recording(path)
    ]


def test_a_real_sensor_that_moves_one_way_is_calibrated_within_half_a_pixel(recordings):
    truth = true_map((180, 240), zoom=1, view=0.9)
    solution = solve_packets(warped(recordings / "ecd_slider_depth", truth), truth.sensor.size)
    assert distance_px(truth, solution.calibration) < 0.5


def test_a_few_real_cars_fix_the_road_and_the_rest_is_called_a_guess(recordings, monkeypatch):
    monkeypatch.setattr(samples, "MAX_SAMPLES", 6)
    monkeypatch.setattr(solve, "MOST_STARTS", 1)  # the others only take time
    truth = true_map((260, 346), zoom=1, view=0.9)
    solution = solve_packets(warped(recordings / "davis346.aedat4", truth), truth.sensor.size)
    road = np.linspace([100, 215], [290, 150])
    assert np.linalg.norm(solution.calibration.to_frame(road) - truth.to_frame(road), axis=-1).max() < 0.5
    assert solution.accuracy.moved_share < 0.25 and "the map is a guess" in report(solution)


def test_a_long_stream_is_sampled_evenly_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(samples, "MAX_BYTES", 300_000)
    rng, sampler = np.random.default_rng(0), samples.Sampler((16, 16))
    for t_us in range(0, 4_000_000, 10_000):
        sampler.add(EventBatch(make_events(np.full(1500, t_us - 5000), 1, 2, True), t_us))
        sampler.add(Frame(rng.integers(0, 255, (16, 16), np.uint8), t_us))
    kept = sampler.finish()
    assert len(kept) >= 3 and sampler._held_bytes() <= 300_000 and len(sampler._chunks) < 20
    assert kept[-1].after.t_us - kept[0].after.t_us > 2_000_000
    assert kept[1].event_change(30_000)[2, 1] == 1500
