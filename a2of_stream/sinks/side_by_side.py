"""Shows what the camera gave beside what the pipeline made of it."""

from collections import deque
from dataclasses import replace

import numpy as np
from typing_extensions import Self

from a2of_stream.packets import Frame, Image, Sink
from a2of_stream.sinks.pictures import as_rgb, fit

_GAP_PX = 4
_BACKGROUND = (15, 18, 24)
_LABEL_COLOURS = ((245, 182, 90), (84, 214, 200))


class SideBySide(Sink):
    """The last captured frame, held, on the left, and the stream on the right, each under its label."""

    def __init__(self, sink: Sink, labels: tuple[str, str] = ("Camera", "a2of-stream")) -> None:
        self._sink, self._labels = sink, labels
        self._canvas: Image | None = None  # the labels and the held frame
        self._captured: deque[Frame] = deque()  # they come ahead of the stream, which with `fps` may lack them

    def __enter__(self) -> Self:
        self._sink.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._sink.__exit__(*exception)

    def write_camera(self, frame: Frame) -> None:
        self._captured.append(frame)

    def write(self, frame: Frame) -> None:
        camera = frame.image if self._canvas is None or not frame.interpolated else None
        while self._captured and self._captured[0].t_us <= frame.t_us:
            camera = self._captured.popleft().image
        self.write_beside(camera, frame)

    def write_beside(self, camera: Image | None, frame: Frame) -> None:
        """With `camera` on the left, or else what was there before."""
        if self._canvas is None:
            self._size = frame.image.shape[:2]
            self._canvas = _labelled_canvas(self._size[0], self._size[1], self._labels)
        height, width = self._size
        if camera is not None:
            self._canvas[-height:, :width] = as_rgb(fit(camera, height, width))
        both = self._canvas.copy()
        both[-height:, -width:] = as_rgb(fit(frame.image, height, width))
        self._sink.write(replace(frame, image=both))


def _labelled_canvas(height: int, width: int, labels: tuple[str, str]) -> Image:
    import cv2

    bar = 2 * max(12, width // 26)
    canvas = np.full((bar + height, 2 * width + _GAP_PX, 3), _BACKGROUND, np.uint8)
    for left, label, colour in zip((0, width + _GAP_PX), labels, _LABEL_COLOURS):
        origin = (left + bar // 3, round(bar * 0.7))
        cv2.putText(canvas, label, origin, cv2.FONT_HERSHEY_SIMPLEX, bar / 52, colour, 1 + bar // 64, cv2.LINE_AA)
    return canvas
