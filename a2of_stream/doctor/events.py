"""What the events alone tell: their rate, hot pixels and flickering light."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from a2of_stream.doctor.findings import Finding, note, ok, problem
from a2of_stream.packets import EventBatch, Events

BIN_US = 250
MOST_BINS = 1 << 20
STORM_PER_S = 50e6  # in a burst; a 720p sensor's read-out starts to delay and drop events near this
HOT_PER_S, HOT_LEAST_EVENTS, HOT_TIMES_NEIGHBOURS = 20, 50, 10
LISTED_HOT_PIXELS = 40
FLICKER_HZ = 80, 1500
FLICKER_SHARE = 0.2  # the swing of ON less OFF events, against the mean rate of both


class EventCounts:
    def __init__(self, sensor_size: tuple[int, int]) -> None:
        self._per_pixel = np.zeros(sensor_size, np.int64)
        self._per_bin = np.zeros((MOST_BINS, 2), np.int64)  # OFF and ON; untouched pages cost nothing
        self._start_us: int | None = None
        self._until_us = 0

    def add(self, batch: EventBatch) -> None:
        events: Events = batch.events
        if self._start_us is None:
            self._start_us = int(events["t_us"].min(initial=batch.until_us))
        self._until_us = batch.until_us
        np.add.at(self._per_pixel.reshape(-1), events["y"].astype(np.intp) * self._per_pixel.shape[1] + events["x"], 1)
        bins = ((events["t_us"] - self._start_us) // BIN_US).clip(0, MOST_BINS - 1)
        np.add.at(self._per_bin.reshape(-1), 2 * bins + events["on"], 1)

    def findings(self) -> Iterator[Finding]:
        total, duration_us = int(self._per_pixel.sum()), max(BIN_US, self._until_us - (self._start_us or 0))
        if total == 0:
            yield problem("event rate", "there are no events", "Take the lens cap off, and move something in view.")
            return
        per_bin = self._per_bin[: min(duration_us // BIN_US + 1, MOST_BINS - 1)]
        yield _rate(per_bin, total * 1e6 / duration_us)
        yield _hot_pixels(self._per_pixel, duration_us / 1e6)
        yield _flicker(per_bin)
        on_share = per_bin[:, 1].sum() / max(1, int(per_bin.sum()))
        if total > 5000 and not 0.1 < on_share < 0.9:
            advice = "Bring the sensor's ON and OFF biases closer together. For a text file, check --columns."
            yield problem("balance", f"{on_share:.0%} of the events are ON", advice)


def _rate(per_bin: NDArray[np.int64], mean_per_s: float) -> Finding:
    window = min(len(per_bin), 10_000 // BIN_US)
    peak_per_s = max(mean_per_s, np.convolve(per_bin.sum(1), np.ones(window), "valid").max() * 1e6 / (window * BIN_US))
    text = f"{mean_per_s / 1e6:.3g} million a second, and {peak_per_s / 1e6:.3g} million in the busiest 10 ms"
    if peak_per_s > STORM_PER_S:
        return problem("event rate", text, "Raise the ON and OFF biases: a saturated sensor sends its events late.")
    return ok("event rate", text)


def _hot_pixels(counts: NDArray[np.int64], duration_s: float) -> Finding:
    # Against the second highest of its neighbours: a thin line has two busy ones, and a pair of hot pixels one.
    padded = cv2.copyMakeBorder(counts.astype(np.float32), 1, 1, 1, 1, cv2.BORDER_REFLECT_101)
    y, x = np.nonzero(counts >= max(HOT_LEAST_EVENTS, HOT_PER_S * duration_s))
    around = np.stack([padded[y + dy, x + dx] for dy in range(3) for dx in range(3) if (dy, dx) != (1, 1)])
    hot = counts[y, x] > HOT_TIMES_NEIGHBOURS * (np.sort(around, 0)[-2] + 1)
    order = np.argsort(-counts[y, x][hot], kind="stable")
    pixels, share = np.column_stack([x, y])[hot][order], counts[y, x][hot].sum() / counts.sum()
    if len(pixels) == 0:
        return ok("hot pixels", "none")
    advice = f"Mask them in the event sensor's section: hot_pixels: {pixels[:LISTED_HOT_PIXELS].tolist()}"
    if len(pixels) > LISTED_HOT_PIXELS:
        advice += f"\nThose are the worst {LISTED_HOT_PIXELS}. For so many, cool the sensor or raise its biases."
    return (problem if share > 0.05 else note)("hot pixels", f"{len(pixels)}, with {share:.1%} of the events", advice)


def _flicker(per_bin: NDArray[np.int64]) -> Finding:
    """Motion makes ON and OFF events at once. A lamp makes them in turn."""
    length = min(len(per_bin), 250_000 // BIN_US)
    if length * BIN_US < 40_000:
        return note("flicker", "there is too little to tell", "Give it at least 40 ms of events.")
    pieces = (per_bin[:, 1] - per_bin[:, 0])[: len(per_bin) // length * length].reshape(-1, length)
    window = np.hanning(length)
    spectra = np.fft.rfft((pieces - pieces.mean(1, keepdims=True)) * window, 4 * length)
    swing = 2 * np.sqrt(np.mean(np.abs(spectra) ** 2, 0)) / window.sum()
    hz = np.fft.rfftfreq(4 * length, BIN_US / 1e6)
    swing, hz = (values[(hz >= FLICKER_HZ[0]) & (hz <= FLICKER_HZ[1])] for values in (swing, hz))
    share = swing.max() / max(per_bin.sum(1).mean(), 1e-9)
    first = np.argmax(swing >= 0.8 * swing.max())  # short pulses have harmonics that are as strong
    peak_hz = hz[first + swing[first : first + 8].argmax()]
    # A DAVIS's frame read-out disturbs its events too, with a comb of lines at the frame rate's multiples.
    line_hz = 2.5e6 / (length * BIN_US)
    comb = swing[(hz > peak_hz + line_hz) & (hz < 2 * peak_hz - line_hz)].max(initial=0) > 0.6 * swing.max()
    if share < FLICKER_SHARE or swing.max() < 6 * np.median(swing) or comb:
        return ok("flicker", "none")
    source = "mains lighting" if min(abs(peak_hz - 100), abs(peak_hz - 120)) < 4 else "a dimmed LED or a screen"
    advice = "Use daylight or DC lamps, or raise the sensor's ON and OFF biases until it no longer sees it."
    return problem("flicker", f"the light flickers at {peak_hz:.0f} Hz, as {source} does", advice)
