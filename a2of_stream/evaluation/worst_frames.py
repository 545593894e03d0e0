"""A page, complete in one file, of the frames that scored worst and their error maps."""

import base64
import html
from pathlib import Path

import cv2
import numpy as np

from a2of_stream.evaluation.evaluate import OURS, Comparison
from a2of_stream.packets import Image
from a2of_stream.recordings import Recording

FRAMES_EACH = 4  # of a recording
ERROR_GAIN = 4
_STYLE = """body { font: 15px sans-serif; margin: 2em; background: #181818; color: #eee }
section { display: flex; gap: 8px } figure { margin: 0; flex: 1 } img { width: 100%; image-rendering: pixelated }"""


class WorstFrames:
    def __init__(self) -> None:
        self._worst: dict[Path, list[Comparison]] = {}

    def observe(self, recording: Recording, comparison: Comparison) -> None:
        candidates = [*self._worst.get(recording.path, []), comparison]
        self._worst[recording.path] = sorted(candidates, key=lambda x: x.scores[OURS]["psnr_db"])[:FRAMES_EACH]

    def page(self, table: str) -> str:
        parts = [f"<!doctype html><meta charset=utf-8><title>Worst frames</title><style>{_STYLE}</style>"]
        parts.append(f"<h1>Worst frames</h1><pre>{html.escape(table)}</pre>")
        for path, comparisons in self._worst.items():
            for truth, images, scores in comparisons:
                parts.append(f"<h2>{html.escape(str(path))} at {truth.t_us} µs</h2><section>")
                parts.append(_figure(truth.image, "true frame"))
                parts += [_figure(image, f"{way}, {scores[way]['psnr_db']:.2f} dB") for way, image in images.items()]
                error = _error_map(images[OURS], truth.image)
                parts += [_figure(error, f"error of {OURS}: 0 to {256 // ERROR_GAIN} grey levels"), "</section>"]
        return "\n".join(parts)


def _error_map(image: Image, truth: Image) -> Image:
    error = np.atleast_3d(cv2.convertScaleAbs(cv2.absdiff(image, truth), alpha=ERROR_GAIN)).max(2)
    return np.asarray(cv2.applyColorMap(error, cv2.COLORMAP_INFERNO))[..., ::-1]


def _figure(image: Image, caption: str) -> str:
    png = base64.b64encode(cv2.imencode(".png", np.atleast_3d(image)[..., ::-1])[1].tobytes()).decode()
    return f'<figure><img src="data:image/png;base64,{png}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
