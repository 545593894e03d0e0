"""Short clips from two cameras whose true map, clock offset and faults are known."""

import cv2
import numpy as np

from a2of_stream.cameras.simulated.event_sensor import EventSensor
from a2of_stream.geometry.calibration import Calibration, Lens, pixel_centres
from a2of_stream.packets import EventBatch, Frame, shift_events
from a2of_stream.recordings.mcap.recorder import Recorder

INTERVAL_US = 40_000
STEPS = 5  # of the sensor in each interval


def true_map(sensor_size=(120, 160), zoom=1.5, degrees=6, mirror=True, view=0.95):
    sensor = Lens(width=sensor_size[1], height=sensor_size[0], k1=-0.06, k2=0.01, centre_offset_px=(2, -1))
    frame = Lens(width=round(sensor.width * zoom * view), height=round(sensor.height * zoom * view), k1=0.03)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = zoom * np.array([[cos, -sin], [sin, cos]]) @ np.diag([-1 if mirror else 1, 1])
    rows = np.column_stack([linear, frame.middle - linear @ sensor.middle + 3]).tolist()
    tilt = [0.02 / sensor.width, -0.03 / sensor.width, 1]
    return Calibration(version=1, sensor=sensor, frame=frame, homography=[*rows, tilt])


def texture(seed=0, side=512):
    rng = np.random.default_rng(seed)
    image = np.full((side, side), 0.4, np.float32)
    for radius in np.sort(rng.uniform(1.6, 6, 2500) ** 2)[::-1] * side / 512:
        cv2.circle(image, rng.integers(0, side, 2).tolist(), int(radius * rng.random()) + 2, rng.uniform(0.05, 0.9), -1)
    return cv2.GaussianBlur(image, (0, 0), 1.2 * side / 512)


def look(image, points):
    """`points` are in widths of the sensor's view, from its middle."""
    where = np.nan_to_num(points * len(image) / 2 + np.array(image.shape[::-1]) / 2).astype(np.float32)
    return cv2.remap(image, where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def waved(seed=0, image=None):
    image = texture(seed) if image is None else image
    return lambda points, t_s, camera: look(image, points + 0.05 * np.array([np.sin(9 * t_s), np.cos(7 * t_s)]))


def panned():
    image = texture()
    return lambda points, t_s, camera: look(image, points + np.array([0.4 * t_s, 0]))


def film(scene, truth, frames=14, late_us=0, degraded=None, traits=None):
    """`scene(points, t_s, camera)` gives brightness. The frames' times are `late_us` too late."""
    rng, sensor, packets = np.random.default_rng(1), EventSensor(traits), []
    rays = {"sensor": pixel_centres(truth.sensor.size), "frame": truth.to_sensor(pixel_centres(truth.frame.size))}
    rays = {name: (truth.sensor.undistort(p) - truth.sensor.middle) / truth.sensor.width for name, p in rays.items()}
    for step in range(frames * STEPS):
        t_us = step * INTERVAL_US // STEPS
        events = sensor.see(scene(rays["sensor"], t_us / 1e6, "sensor"), t_us)
        packets.append(EventBatch(shift_events(events, 10**6), t_us + 10**6))
        if step % STEPS == 0:
            light = scene(rays["frame"], t_us / 1e6, "frame")
            image = (255 * light**0.6 + rng.normal(0, 1.5, light.shape)).clip(0, 255).astype(np.uint8)
            packets.append(Frame(image, t_us + 10**6 + late_us, degraded=degraded))
    return packets


def write_clip(path, packets, truth, settings=None):
    with Recorder(path, truth.sensor.size, settings or {}) as recorder:
        recorder.write_all(packets)
    return path
