"""A page, complete in one file, of the frames that scored worst and their error maps."""

import base64
import html
from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np

from a2of_stream.evaluation.evaluate import OURS, Comparison
from a2of_stream.packets import Image

FRAMES_EACH = 4  # of a recording
ERROR_GAIN = 4
_STYLE = """body { font: 15px sans-serif; margin: 2em; background: #181818; color: #eee }
section { display: flex; gap: 8px } figure { margin: 0; flex: 1 } img { width: 100%; image-rendering: pixelated }"""


class WorstFrames:
    """Ours must be scored first. Other methods' frames are kept where ours was among the worst."""

    def __init__(self) -> None:
        self._worst: dict[Path, dict[int, list[Comparison]]] = {}  # by the true frame's time

    def observer(self, path: Path) -> Callable[[Comparison], None]:
        worst = self._worst.setdefault(path, {})

        def observe(comparison: Comparison) -> None:
            if comparison.method == OURS:
                worst[comparison.truth.t_us] = [comparison]
                if len(worst) > FRAMES_EACH:
                    del worst[max(worst, key=lambda t_us: _psnr_db(worst[t_us]))]
            elif comparison.truth.t_us in worst:
                worst[comparison.truth.t_us].append(comparison)

        return observe

    def sections(self) -> list[str]:
        """HTML for `page`."""
        parts = []
        for path, worst in self._worst.items():
            for comparisons in sorted(worst.values(), key=_psnr_db):
                ours = comparisons[0]
                parts.append(f"<h2>{html.escape(str(path))} at {ours.truth.t_us} µs</h2><section>")
                parts.append(_figure(ours.truth.image, "true frame"))
                parts += [_figure(x.image, f"{x.method}, {x.scores['psnr_db']:.2f} dB") for x in comparisons]
                error = _error_map(ours.image, ours.truth.image)
                parts += [_figure(error, f"error of {OURS}: 0 to {256 // ERROR_GAIN} grey levels"), "</section>"]
        return parts


def page(table: str, sections: Iterable[str]) -> str:
    head = f"<!doctype html><meta charset=utf-8><title>Worst frames</title><style>{_STYLE}</style>"
    return "\n".join([head, f"<h1>Worst frames</h1><pre>{html.escape(table)}</pre>", *sections])


def _psnr_db(comparisons: list[Comparison]) -> float:
    return comparisons[0].scores["psnr_db"]


def _error_map(image: Image, truth: Image) -> Image:
    error = np.atleast_3d(cv2.convertScaleAbs(cv2.absdiff(image, truth), alpha=ERROR_GAIN)).max(2)
    return np.asarray(cv2.applyColorMap(error, cv2.COLORMAP_INFERNO), np.uint8)[..., ::-1]


def _figure(image: Image, caption: str) -> str:
    png = base64.b64encode(cv2.imencode(".png", np.atleast_3d(image)[..., ::-1])[1].tobytes()).decode()
    return f'<figure><img src="data:image/png;base64,{png}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
