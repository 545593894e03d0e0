"""A two-camera rig on paper: the packets that a frame timer would get, with the truth beside them."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from a2of_stream.cameras.simulated.event_sensor import EventSensor, Traits
from a2of_stream.packets import EventBatch, Frame, Trigger, UntimedFrame, join_events, no_events, shift_events

HEIGHT, WIDTH = 48, 64
INTERVAL_US, STEPS = 33_336, 8
STEP_US = INTERVAL_US // STEPS
LOOP = 67  # frames after which the motion repeats
SENSOR_START_US, HOST_START_US = 9_000_000, 500_000_000  # so the sensor's time soon passes 2²⁴ µs


@cache
def scene(speed=1.0, noise_hz=0.5):
    """One loop of a shaken texture: an image for each interval, and the events of each step, from time 0."""
    random = np.random.default_rng(1)
    texture = sum(cv2.GaussianBlur(random.standard_normal((256, 256)), (0, 0), sigma) * sigma for sigma in (1.5, 4))
    texture = np.exp(texture / texture.std() * 0.6 - 1.3).clip(0, 1).astype(np.float32)
    sensor = EventSensor(Traits(on_noise_hz=noise_hz, off_noise_hz=noise_hz))
    images, events = [], []
    for step in range(-4 * STEPS, LOOP * STEPS + 1):
        turn = 2 * np.pi * step / (LOOP * STEPS)
        x, y = speed * (24 * np.cos(turn) + 2 * np.sin(5 * turn)), speed * (20 * np.sin(turn) + 2 * np.cos(3 * turn))
        light = cv2.warpAffine(texture, np.array([[1, 0, x - 96], [0, 1, y - 104]]), (WIDTH, HEIGHT))
        events.append(sensor.see(light, step * STEP_US))
        if step >= 0 and step % STEPS == 0:
            images.append((light * 255 + random.normal(0, 1.5, light.shape)).clip(0, 255).astype(np.uint8))
    return images[:LOOP], events[-LOOP * STEPS :]


def recording(frames=25, offset_us=0, stride=1, still=range(0), **details):
    """The packets of a clip whose frames are stamped `offset_us` late, which may be a function of their true time."""
    for index in range(frames):
        images, events = scene(speed=0.0) if index in still else scene(**details)
        if index % stride == 0:
            t_us = index * INTERVAL_US
            yield Frame(images[index % LOOP], t_us + round(offset_us(t_us) if callable(offset_us) else offset_us))
        loops, step = divmod(index * STEPS, LOOP * STEPS)
        batch = shift_events(join_events(events[step : step + STEPS]), loops * LOOP * INTERVAL_US)
        yield EventBatch(batch, (index + 1) * INTERVAL_US)


@dataclass
class Rig:
    """Latencies are in frame intervals. `still` and `silent` are ranges of frames."""

    frames: int = 300
    latency: float = 1.3
    jitter: float = 0.1
    stalls: float = 0.0  # the share of frames that are held up for as long as `stall` at most
    stall: float = 3.0
    lost_frames: float = 0.0
    wire: bool = True
    inverted: bool = False
    exposure_us: int = 8000
    lost_edges: float = 0.0
    doubled_edges: float = 0.0
    counter: bool = False
    tells_exposure: bool = False
    drift_ppm: float = 0.0
    speed: float = 1.0
    still: range = range(0)
    silent: range = range(0)
    latency_from: tuple[int, float] | None = None  # a frame, and the latency from there on
    seed: int = 0

    def host_us(self, t_us):
        return HOST_START_US + round((t_us - SENSOR_START_US) * (1 + self.drift_ppm * 1e-6))

    def packets(self):
        """In order of arrival. `true_us` gets the true time of each frame that arrives."""
        self.true_us, pending, arrival_us = [], [], 0
        random, edge_random = np.random.default_rng(self.seed), np.random.default_rng(self.seed + 1)
        halves = {speed: _halves(speed) for speed in {self.speed, *([0.0] if self.still else [])}}
        for index in range(self.frames):
            speed = 0.0 if index in self.still else self.speed
            t_us = SENSOR_START_US + index * INTERVAL_US
            latency = self.latency_from[1] if self.latency_from and index >= self.latency_from[0] else self.latency
            latency += self.jitter * random.random() + self.stall * random.random() * (random.random() < self.stalls)
            if random.random() >= self.lost_frames:
                arrival_us = max(self.host_us(t_us) + round(latency * INTERVAL_US), arrival_us + 200)
                image, exposure_us = scene(speed)[0][index % LOOP], self.exposure_us if self.tells_exposure else None
                pending.append(
                    (arrival_us, UntimedFrame(image, arrival_us, index if self.counter else None, exposure_us))
                )
                self.true_us.append(t_us)
            if index not in self.silent:
                pending += self._sensor_packets(index, t_us, halves[speed], edge_random)
            pending.sort(key=lambda item: item[0])
            while pending and pending[0][0] < self.host_us(t_us - 5 * INTERVAL_US):
                yield pending.pop(0)[1]
        yield from (packet for _, packet in pending)

    def _sensor_packets(self, index, t_us, halves, random):
        packets = []
        for edge_us, rising in ((t_us - self.exposure_us // 2, True), (t_us + self.exposure_us // 2, False)):
            if self.wire and random.random() >= self.lost_edges:
                echoes_us = [0, int(random.choice([20, 700, 3000]))] if random.random() < self.doubled_edges else [0]
                for echo_us in echoes_us:
                    packets.append(
                        (self.host_us(edge_us + echo_us), Trigger(edge_us + echo_us, rising != self.inverted))
                    )
        for half in (0, 1):
            until_us = t_us + (half + 1) * INTERVAL_US // 2
            host_us = self.host_us(until_us) + 500 + round(random.exponential(700))
            events = shift_events(halves[index % LOOP * 2 + half], t_us - index % LOOP * INTERVAL_US)
            packets.append((host_us, EventBatch(events if len(events) else no_events(), until_us, host_us)))
        return packets


@cache
def _halves(speed):
    events = scene(speed)[1]
    return [join_events(events[step : step + STEPS // 2]) for step in range(0, len(events), STEPS // 2)]
