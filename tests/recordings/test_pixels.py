"""Bit depths and orientation tags of images and videos."""

import dataclasses
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from a2of_stream.errors import InputError
from a2of_stream.recordings import open_recording, recording
from tests.recordings import clips
from tests.recordings.clips import SIZE


def images(path, **options):
    return np.array([frame.image for frame in open_recording(path, **options).frames()])


def write_16_bits(folder, clip, stored):
    return clips.write_images(folder, dataclasses.replace(clip, images=list(stored)))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("given", [False, True])
def test_bits_in_16_bit_images_with_a_hot_pixel(tmp_path, clip, bits, given):
    stored, expected = np.array(clip.images, np.uint16) << (bits - 8), np.array(clip.images)
    stored[:, 5, 7], expected[:, 5, 7] = 65535, 255
    assert np.array_equal(images(write_16_bits(tmp_path, clip, stored), bit_depth=bits if given else None), expected)


def test_a_dark_beginning_does_not_settle_the_depth(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "SAMPLE_FRAMES", 3)
    clip = clips.make_clip(12)
    stored = np.array(clip.images, np.uint16) << 4
    stored[:8] >>= 4
    assert np.array_equal(images(write_16_bits(tmp_path, clip, stored)), stored >> 4)
    stored[9] <<= 2  # between the frames that are sampled
    with pytest.raises(InputError, match="--bit-depth 14"):
        images(write_16_bits(tmp_path, clip, stored))
    assert np.array_equal(images(tmp_path, bit_depth=14), stored >> 6)


@pytest.mark.parametrize(
    ("pixel_format", "shift"), [("gbrp16le", 4), ("gbrp16le", 8), ("gray16le", 4), ("gbrp12le", 8), ("gray12le", 8)]
)
def test_deep_video(tmp_path, clip, pixel_format, shift):
    grey = "gray" in pixel_format
    expected = np.array((clip if grey else clip.coloured()).images)
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *SIZE, pixel_format
        for index, image in enumerate(expected.astype(np.uint16) << shift):
            frame = av.VideoFrame.from_ndarray(image, "gray16le" if grey else "rgb48le")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert np.abs(images(tmp_path / "a.mkv").astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda image: cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE)),  # a phone held upright
        ((0, -1, 1, 0), lambda image: cv2.rotate(image, cv2.ROTATE_90_COUNTERCLOCKWISE)),
        ((-1, 0, 0, -1), lambda image: cv2.rotate(image, cv2.ROTATE_180)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_a_videos_display_matrix(tmp_path, clip, matrix, shown):
    def track_matrix(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    path = clips.write_video(tmp_path / "a.mp4", clip, "libx264")
    stored = images(path)
    before, _, after = path.read_bytes().rpartition(track_matrix(1, 0, 0, 1))
    path.write_bytes(before + track_matrix(*matrix) + after)
    assert np.array_equal(images(path), [shown(image) for image in stored])


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
def test_an_images_exif_orientation(tmp_path, clip, suffix, orientation):
    image = Image.fromarray(clip.images[0])
    image.getexif()[0x0112] = orientation
    image.save(tmp_path / f"0.{suffix}", exif=image.getexif(), quality=100)
    (found,) = images(tmp_path, frame_rate=25)
    assert np.abs(found.astype(int) - np.array(ImageOps.exif_transpose(image))).max() <= 2
