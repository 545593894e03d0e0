import numpy as np
import pytest
import torch

from a2of_stream.config import Processing
from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.events import cuda_store
from a2of_stream.events.ring import EventRing
from a2of_stream.events.tensor import event_tensors
from a2of_stream.geometry.calibration import Calibration, Lens
from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import EventBatch, Frame, FrameFormat, make_events, within
from a2of_stream.pipeline.frame_maker import FrameMaker, configured_networks
from tests.rig_clips import film, panned, true_map

SENSOR = (48, 64)
# Frame pixels per sensor pixel, along x and y. The last is coarser on the whole and still has holes.
ZOOMS = [(3.1, 3.1), (1.05, 1.05), (-0.8, 0.8), (0.37, 0.37), (0.25, 1.5)]


@pytest.fixture(autouse=True)
def small_graphs(monkeypatch):
    monkeypatch.setattr(cuda_store, "CHUNK_EVENTS", (1 << 14,))


def turned_rig(zoom_x, zoom_y):
    frame = Lens(width=round(84 * abs(zoom_x)), height=round(44 * zoom_y))
    sensor = Lens(width=SENSOR[1], height=SENSOR[0], k1=-0.05)
    linear = np.diag([zoom_x, zoom_y]) @ [[0.99, -0.1], [0.1, 0.99]]
    homography = [*np.column_stack([linear, frame.middle - linear @ sensor.middle]).tolist(), [0, 0, 1]]
    calibration = Calibration(version=1, sensor=sensor, frame=frame, homography=homography)
    return Geometry(calibration, FrameFormat(*frame.size, 1), SENSOR)


def random_events(count=20_000):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, SENSOR[1] + 3, count), rng.integers(0, SENSOR[0] + 3, count)
    return make_events(np.sort(rng.integers(0, 1100, count)), x, y, rng.random(count) < 0.5)


def filled(geometry, events, device="cpu"):
    ring = EventRing(device, 1 << 15, geometry.event_map)
    height, width, _ = geometry.output_format
    out = torch.full((3, 4, height + 5, width + 3), 9.0, device=device)
    ring.push(EventBatch(events, 1100))
    assert ring.fill(out, 0, 1000, [250, 600])
    assert not out[:, :, height:].any() and not out[:, :, :, width:].any()
    return out[:, :, :height, :width].cpu().numpy()


@pytest.mark.parametrize("zoom", ZOOMS)
def test_an_even_flash_stays_even_with_no_holes(zoom, device):
    geometry = turned_rig(*zoom)
    y, x = np.indices(SENSOR).reshape(2, -1)
    t_us = np.repeat([200, 500, 900], len(x))
    out = filled(geometry, make_events(t_us, np.tile(x, 3), np.tile(y, 3), t_us < 900), device)
    seen = within(geometry.event_map.to_sensor, SENSOR)
    for slot, values in enumerate([(2, 1, 0.5, 0.9), (1, 0, 0.2, 0), (2, 0, 0.5, 0)]):
        np.testing.assert_allclose(out[slot][:, seen].T, np.broadcast_to(values, (seen.sum(), 4)), atol=1e-6)
    far = ~within(geometry.event_map.to_sensor + 4, (SENSOR[0] + 8, SENSOR[1] + 8))
    assert far.any() and not out[:, :, far].any()


@pytest.mark.parametrize("zoom", ZOOMS)
def test_a_spot_lands_where_the_calibration_says(zoom):
    geometry = turned_rig(*zoom)
    y, x = np.mgrid[10:19, 40:49].reshape(2, -1)
    counts = filled(geometry, make_events(np.full(81, 5), x, y, True))[0, 0]
    centre = (np.indices(counts.shape)[::-1] * counts).sum((1, 2)) / counts.sum()
    np.testing.assert_allclose(centre, geometry.calibration.to_frame(np.array([44.0, 14.0])), atol=0.3)


@pytest.mark.parametrize("device", ["simulated", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("zoom", ZOOMS)
def test_the_cpu_kernels_equal_the_definition(zoom, device):
    geometry, events = turned_rig(*zoom), random_events()
    geometry.event_map = geometry.event_map._replace(inverted=zoom[0] < 0)
    np.testing.assert_allclose(filled(geometry, events, device), filled(geometry, events), atol=1e-5)


def test_crop_and_inversion_are_exact_and_half_scale_is_the_mean():
    events = random_events()
    whole = event_tensors(events, SENSOR, 0, 1000, [250, 600])
    cropped = Geometry(GeometrySettings(crop=(5, 7, 30, 20)), FrameFormat(*SENSOR, 1), SENSOR)
    np.testing.assert_array_equal(filled(cropped, events), whole[:, :, 7:27, 5:35])
    inverted = Geometry(GeometrySettings(invert_polarity=True), FrameFormat(*SENSOR, 1), SENSOR)
    np.testing.assert_array_equal(filled(inverted, events), whole[:, [1, 0, 3, 2]])
    halved = filled(Geometry(GeometrySettings(scale=0.5), FrameFormat(*SENSOR, 1), SENSOR), events)
    np.testing.assert_array_equal(halved[:, :2], torch.nn.functional.avg_pool2d(whole[:, :2], 2))
    np.testing.assert_array_equal(halved[:, 2:], torch.nn.functional.max_pool2d(whole[:, 2:], 2))


def test_beyond_the_sensor_s_view_motion_is_interpolated_from_the_frames():
    narrow = true_map((64, 64), zoom=1, view=2.6)
    narrow = narrow.model_copy(update={"sensor": Lens(width=64, height=64)})  # its distortion holds only in its view
    scene = panned()
    packets = film(lambda points, t_s, camera: scene(points / 2.6, t_s, camera), narrow, frames=3)
    first, middle, last = (packet for packet in packets if isinstance(packet, Frame))
    geometry = Geometry(narrow, FrameFormat.of(first.image), narrow.sensor.size)
    settings = Processing(factor=2, engine={"backend": "torch"})
    maker = FrameMaker(configured_networks(settings), settings, geometry)
    for batch in packets:
        if isinstance(batch, EventBatch):
            maker.ring.push(batch)
    image = next(maker.interpolate(first, last, [middle.t_us], maker.plan(None), 1)).frames()[0].image
    blend = (first.image / 2 + last.image / 2).astype(np.uint8)
    unseen = ~within(geometry.event_map.to_sensor, narrow.sensor.size)
    assert unseen.mean() > 0.8
    assert psnr_db(image[unseen], middle.image[unseen]) > psnr_db(blend[unseen], middle.image[unseen]) + 3
