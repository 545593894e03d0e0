"""The loops that apply `model.fusion` to a frame, a row at a time so that it stays in the cache.

Each takes a run of rows. Maps of several planes are (H, planes, W), and repeat their outer columns where a Laplacian
reads them. Each inner loop does little, or the compiler would not vectorise it.
"""

import numpy as np
from numpy.typing import NDArray

from a2of_stream.engine import grain, graphs, key_flows
from a2of_stream.engine.key_flows import clamped_index
from a2of_stream.engine.per_pixel import kernel_with, per_pixel
from a2of_stream.model import fusion, integration, layers

Maps = NDArray[np.float32]
Bits = NDArray[np.unsignedinteger]  # of bfloat16 or float32 numbers

EVENT_INPUTS = 8  # the U-Net's last inputs. The mean, the gap and two residuals come first.
CELL_PX = grain.CELL_PX
_QUARTER, _WHITE = np.float32(0.25), np.float32(255)

_mean_and_gap, _residuals, _brightening, _recency = map(
    per_pixel, (fusion.mean_and_gap, fusion.residuals, fusion.brightening, fusion.recency)
)
_visibility, _trusted, _mixed, _blend = map(per_pixel, (fusion.visibility, fusion.trusted, fusion.mixed, fusion.blend))
_refined, _chroma_change, _sharpened, _doubt = map(
    per_pixel, (fusion.refined, fusion.chroma_change, fusion.sharpened, fusion.doubt)
)
_log_change, _changed_by, _activity = map(
    per_pixel, (integration.log_change, integration.changed_by, integration.log_activity)
)
_luma_of, _less_neighbours, _log_error = map(per_pixel, (layers.luma_of, layers.less_neighbours, layers.log_error))
_unclipped, _disagreement, _confidence = map(per_pixel, (fusion.unclipped, fusion.disagreement, graphs.confidence))


_kernel = kernel_with(fusion, integration, layers, graphs, key_flows)


@_kernel
def _rows(*shape: int) -> Maps:
    return np.empty(shape, np.float32)


@_kernel
def _taps(at: int, scale: int, count: int) -> tuple[int, int, np.float32]:
    """The two of `count` cells that bilinear enlarging mixes at a pixel, and the first one's share."""
    place = max((at + 0.5) / scale - 0.5, 0.0)
    return int(place), min(int(place) + 1, count - 1), np.float32(1 - place % 1)


@_kernel
def _enlarge_row(half: Maps, y: int, padded: Maps, out: Maps) -> None:
    above, below, share = _taps(y, 2, len(half))
    for x in range(half.shape[1]):
        padded[x + 1] = _mixed(half[above, x], half[below, x], share)
    padded[0], padded[-1] = padded[1], padded[-2]
    for x in range(half.shape[1]):
        out[2 * x] = _mixed(padded[x], padded[x + 1], _QUARTER)
        out[2 * x + 1] = _mixed(padded[x + 2], padded[x + 1], _QUARTER)


@_kernel
def write_corners(image: NDArray[np.uint8], corners: Bits) -> None:
    """For each pixel and channel, the four levels that bilinear sampling mixes, in one word. The border repeats."""
    height, _, channels = image.shape
    levels, words = image.reshape(height, -1), corners.reshape(len(corners), -1)
    pairs, padded = np.empty((2, words.shape[1]), np.uint32), np.empty(words.shape[1] + channels, np.uint8)
    for y in range(len(corners) + 1):
        row, here, right = levels[min(y, height - 1)], pairs[y % 2], padded[channels:]
        for x in range(len(row)):
            padded[x] = row[x]
        for x in range(len(row), len(padded)):
            padded[x] = padded[x - channels]
        for x in range(len(here)):
            here[x] = padded[x] | right[x] << 8
        for x in range(len(here) if y else 0):
            words[y - 1, x] = pairs[1 - y % 2, x] | here[x] << 16


@_kernel
def warp_row(corners: Bits, y: int, flow: Maps, found: Bits, out: Maps) -> None:
    """`flow` is overwritten."""
    (height, width, channels), words = corners.shape, corners.ravel()
    last_x, last_y, places, taken = np.float32(width - 1), np.float32(height - 1), found[0], found[1]
    for x in range(width):
        column, row = (
            clamped_index(np.float32(np.int32(x)) + flow[0, x], last_x),
            clamped_index(np.float32(y) + flow[1, x], last_y),
        )
        flow[0, x], flow[1, x] = column - np.floor(column), row - np.floor(row)
        places[x] = (np.int32(row) * width + np.int32(column)) * channels
    for channel in range(channels):
        of_channel = words[channel:]
        for x in range(width):
            taken[x] = of_channel[places[x]]
        for x in range(width):
            upper = _mixed(_corner(taken[x], 1), _corner(taken[x], 0), flow[0, x])
            lower = _mixed(_corner(taken[x], 3), _corner(taken[x], 2), flow[0, x])
            out[channel, x] = _mixed(lower, upper, flow[1, x])


@_kernel
def _corner(word: int, index: int) -> np.float32:
    return _unclipped(np.float32(np.int32(word >> 8 * index & 255)) / _WHITE)


@_kernel
def _luma_row(planes: Maps, out: Maps) -> None:
    if len(planes) == 1:
        for x in range(len(out)):
            out[x] = planes[0, x]
    else:
        for x in range(len(out)):
            out[x] = _luma_of(planes[0, x], planes[1, x], planes[2, x])


@_kernel
def _interleave(planes: Maps, pairs: Bits, out: Bits) -> None:
    """Into (W, channels) of float32, or half as many words of two bfloat16."""
    words = planes.view(np.uint32)
    if out.shape[1] < len(planes):
        for pair in range(len(pairs)):
            for x in range(pairs.shape[1]):
                low, high = np.uint32(words[2 * pair, x] + 0x8000), np.uint32(words[2 * pair + 1, x] + 0x8000)
                pairs[pair, x] = (low >> 16) | (high & 0xFFFF0000)
        words = pairs
    for word in range(0, out.shape[1], 2):
        for x in range(len(out)):
            out[x, word], out[x, word + 1] = words[word, x], words[word + 1, x]


@_kernel
def _event_rows(
    ends: Maps, steps: Maps, whole: Maps, before: Maps, tau: float, y: int, integrated: Maps, out: Maps
) -> None:
    width, on_step, off_step = out.shape[1], steps[0], steps[1]
    for polarity in range(2):
        for x in range(width):
            out[2 + polarity, x] = before[polarity, y, x]
            out[4 + polarity, x] = whole[polarity, y, x] - before[polarity, y, x]
            out[6 + polarity, x] = _recency(before[2 + polarity, y, x], tau)
    for end in range(2):
        sign, intensity, on, off = np.float32(1 - 2 * end), ends[end, y], out[2 + 2 * end], out[3 + 2 * end]
        for x in range(width):
            integrated[end, x] = _changed_by(intensity[x], sign * _log_change(on[x], off[x], on_step, off_step))
        for x in range(width):
            out[end, x] = _brightening(integrated[end, x], intensity[x])
    counts = out[2:6].ravel()
    for x in range(len(counts)):
        counts[x] = _activity(counts[x])


@_kernel
def _image_rows(warped: Maps, integrated: Maps, lumas: Maps, out: Maps, copy: Maps) -> None:
    _, channels, width = warped.shape
    for n in range(channels):
        for x in range(width):
            out[n, x], out[channels + n, x] = _mean_and_gap(warped[0, n, x], warped[1, n, x])
    _luma_row(out[:channels], lumas[0])
    _luma_row(out[channels:-2], lumas[1])
    for x in range(width):
        out[-2, x], out[-1, x] = _residuals(integrated[0, x], integrated[1, x], lumas[0, x], lumas[1, x])
    for n in range(len(out)):
        for x in range(width):
            copy[n, x] = out[n, x]


@_kernel
def make_inputs(
    start: int,
    stop: int,
    corners: Bits,
    ends: Maps,
    steps: Maps,
    whole: Maps,
    before: Maps,
    flows: Maps,
    tau: float,
    kept: Maps,
    packed: Bits,
) -> None:
    """Writes the U-Net's input to `packed`, and its first planes to `kept` as well, in full precision."""
    _, planes, width = kept.shape
    inputs, warped = _rows(planes + EVENT_INPUTS, width), _rows(2, planes // 2 - 1, width)
    flow, lumas, integrated, padded = _rows(2, width), _rows(2, width), _rows(2, width), _rows(width // 2 + 2)
    found, pairs = _rows(2, width).view(np.uint32), _rows(len(inputs) // 2, width).view(np.uint32)
    for y in range(start, stop):
        for end in range(2):
            for axis in range(2):
                _enlarge_row(flows[2 * end + axis], y, padded, flow[axis])
            warp_row(corners[end], y, flow, found, warped[end])
        _event_rows(ends, steps, whole, before, tau, y, integrated, inputs[planes:])
        _image_rows(warped, integrated, lumas, inputs[:planes], kept[y])
        _interleave(inputs, pairs, packed[y])


@_kernel
def _number(bits: int, size_bytes: int) -> np.float32:
    return np.uint32(bits << (32 - 8 * size_bytes)).view(np.float32)


@_kernel
def fuse(start: int, stop: int, kept: Maps, heads: Bits, prior_logit: float, frame: Maps, aside: Maps) -> None:
    """The frame before sharpening. `aside` gets how much to sharpen it, and the correction that the events made."""
    channels, width = frame.shape[1], kept.shape[2]
    maps, blend = _rows(heads.shape[2] // 4 - 1, width), _rows(channels, width)
    share, brightness = _rows(width), _rows(width)
    for y in range(start, stop):
        cells = heads[y // 2]
        for plane in range(len(maps)):  # a pixel shuffle of all but the error
            left = np.uint64(4 * plane + 2 * (y % 2))
            for x in range(width // 2):
                maps[plane, 2 * x] = _number(cells[x, left], heads.itemsize)
                maps[plane, 2 * x + 1] = _number(cells[x, left + np.uint64(1)], heads.itemsize)
        for x in range(width):
            share[x] = _visibility(maps[1, x], prior_logit)
        for x in range(width):
            first, second = _trusted(kept[y, -2, x], maps[2, x]), _trusted(kept[y, -1, x], maps[3, x])
            aside[y, 0, x], aside[y, 1, x] = maps[0, x], _mixed(first, second, share[x])
        for channel in range(channels):
            for x in range(width):
                blend[channel, x] = _blend(kept[y, channel, x], kept[y, channels + channel, x], share[x])
        _luma_row(blend, brightness)
        for channel in range(channels):
            for x in range(width):
                level = _refined(blend[channel, x], aside[y, 1, x], maps[4 + channel, x])
                if channels > 1:
                    level += _chroma_change(blend[channel, x], brightness[x], aside[y, 1, x], maps[-1, x])
                frame[y, channel, x + 1] = level
            frame[y, channel, 0], frame[y, channel, -1] = frame[y, channel, 1], frame[y, channel, -2]


@_kernel
def _laplacian_row(image: Maps, y: int, out: Maps) -> None:
    up, down = max(y - 1, 0), min(y + 1, len(image) - 1)
    for n in range(len(out)):
        for x in range(out.shape[1]):
            out[n, x] = _less_neighbours(
                image[y, n, x + 1], image[up, n, x + 1], image[down, n, x + 1], image[y, n, x], image[y, n, x + 2]
            )


@_kernel
def sharpen(start: int, stop: int, frame: Maps, aside: Maps, sharp: Maps, luma: Maps) -> None:
    edges = _rows(*sharp.shape[1:])
    for y in range(start, stop):
        _laplacian_row(frame, y, edges)
        for channel in range(len(edges)):
            for x in range(edges.shape[1]):
                sharp[y, channel, x] = _sharpened(frame[y, channel, x + 1], edges[channel, x], aside[y, 0, x])
        _luma_row(sharp[y], luma[y, 0, 1:-1])
        luma[y, 0, 0], luma[y, 0, -1] = luma[y, 0, 1], luma[y, 0, -2]


@_kernel
def square_detail(start: int, stop: int, luma: Maps, means: Maps) -> None:
    """The mean square of the Laplacian in each cell."""
    detail, sums = _rows(1, luma.shape[2] - 2), _rows(1, luma.shape[2] - 2)
    for row in range(start // CELL_PX, stop // CELL_PX):
        sums.fill(0)
        for y in range(row * CELL_PX, (row + 1) * CELL_PX):
            _laplacian_row(luma, y, detail)
            for x in range(detail.shape[1]):
                sums[0, x] += detail[0, x] * detail[0, x]
        for column in range(means.shape[1]):
            means[row, column] = sums[0, column * CELL_PX : (column + 1) * CELL_PX].sum() / CELL_PX**2


@_kernel
def _level(share: np.float32) -> np.uint8:
    return np.uint8(np.int32(np.rint(clamped_index(share * _WHITE, _WHITE))))


@_kernel
def make_levels(start: int, stop: int, sharp: Maps, luma: Maps, amounts: Maps, levels: NDArray[np.uint8]) -> None:
    """Adds the grain, by `amounts` for each pixel of each row of cells, and rounds into (H, W · channels)."""
    channels = sharp.shape[1]
    width = levels.shape[1] // channels
    detail, grainy = _rows(1, width), np.empty((channels, width), np.uint8)
    for y in range(start, min(stop, len(levels))):
        _laplacian_row(luma, y, detail)
        above, below, share = _taps(y, CELL_PX, len(amounts))
        for channel in range(channels):
            for x in range(width):
                amount = _mixed(amounts[above, x], amounts[below, x], share)
                grainy[channel, x] = _level(_sharpened(sharp[y, channel, x], detail[0, x], amount))
        if channels == 1:
            for x in range(width):
                levels[y, x] = grainy[0, x]
        else:
            for x in range(width):
                levels[y, 3 * x], levels[y, 3 * x + 1], levels[y, 3 * x + 2] = grainy[0, x], grainy[1, x], grainy[2, x]


@_kernel
def make_confidence(
    start: int, stop: int, kept: Maps, heads: Bits, frame: Maps, aside: Maps, levels: NDArray[np.uint8]
) -> None:
    """At half size."""
    channels, width = frame.shape[1], kept.shape[2]
    edges, gap_luma, edges_luma, doubts = _rows(channels, width), _rows(width), _rows(width), _rows(width)
    for row in range(start // 2, stop // 2):
        doubts.fill(0)
        for y in range(2 * row, 2 * row + 2):
            _laplacian_row(frame, y, edges)
            _luma_row(edges, edges_luma)
            _luma_row(kept[y, channels : 2 * channels], gap_luma)
            for x in range(width):
                doubts[x] += _doubt(_disagreement(aside[y, 1, x], gap_luma[x]), abs(edges_luma[x]))
        for x in range(width // 2):
            learned = _number(heads[row, x, -1], heads.itemsize)
            levels[row, x] = _level(_confidence(_log_error((doubts[2 * x] + doubts[2 * x + 1]) * _QUARTER, learned)))
