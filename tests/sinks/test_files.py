import resource
import signal

import av
import cv2
import numpy as np
import pytest

from a2of_stream.errors import InputError, ProductError
from a2of_stream.packets import Frame
from a2of_stream.recordings import open_recording
from a2of_stream.sinks.files import open_output
from a2of_stream.sinks.side_by_side import SideBySide

EPOCH_US = 1_700_000_000_000_000


def write(path, frames, **options):
    with open_output(path, **options) as sink:
        for frame in frames:
            sink.write(frame)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("suffix", "slowdown"), [(".mp4", 1), (".MP4", 8), (".mov", 8), (".mkv", 8), (".webm", 8)])
def test_a_video_has_every_frame_at_its_time_and_in_its_colour(suffix, slowdown, tmp_path):
    times_us = np.cumsum([0, 5001, 4999, 500, 2_000_000, 5000, 5000])  # uneven, with a gap
    colours = [(40 * number, 255 - 40 * number, 30) for number in range(7)]
    path = tmp_path / "new: földer" / f"100%d{suffix}"
    frames = [Frame(np.full((35, 51, 3), colour, np.uint8), EPOCH_US + t) for colour, t in zip(colours, times_us)]
    write(path, frames, slowdown=slowdown)
    with av.open(str(path)) as video:
        pictures = list(video.decode(video=0))
        assert video.duration == pytest.approx((times_us[-1] + 5000) * slowdown, abs=1000)
    tolerance_s = 1e-3 if suffix in (".mkv", ".webm") else 1e-7
    assert [picture.time for picture in pictures] == pytest.approx(times_us * slowdown / 1e6, abs=tolerance_s)
    for picture, colour in zip(pictures, colours):
        assert (picture.format.name, picture.height, picture.width) == ("yuv420p", 36, 52)
        assert np.abs(picture.to_ndarray(format="rgb24").astype(int) - colour).max() <= 6
    assert names(path.parent) == [path.name]


def test_an_mp4_has_its_index_first_and_keeps_black_and_white(tmp_path):
    image = np.repeat(np.array([[0, 128, 255]], np.uint8), 16, 1).repeat(16, 0)
    write(tmp_path / "one.mp4", [Frame(image, 5)])
    data = (tmp_path / "one.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(str(tmp_path / "one.mp4")) as video:
        (picture,) = video.decode(video=0)
    assert picture.to_ndarray(format="rgb24")[8, 8::16, 1] == pytest.approx([0, 128, 255], abs=2)


def test_an_animation_loops_at_the_frames_times(tmp_path, numbered):
    write(tmp_path / "a.webp", map(numbered, range(4)), slowdown=8)
    _, animation = cv2.imreadanimation(str(tmp_path / "a.webp"))
    assert (list(animation.durations), animation.loop_count) == ([40] * 4, 0)


def test_a_folder_is_exact(tmp_path, numbered):
    frames = [numbered(0, (5, 7)), numbered(1, (5, 7, 3))]
    write(tmp_path / "take.2", frames, slowdown=8)
    assert names(tmp_path / "take.2") == ["000000.png", "000001.png", "captured.txt", "timestamps.txt"]
    assert (tmp_path / "take.2/timestamps.txt").read_text() == "0\n5000\n"
    grey, colour = (cv2.imread(str(tmp_path / f"take.2/00000{number}.png"), -1) for number in (0, 1))
    assert np.array_equal(grey, frames[0].image) and np.array_equal(colour[..., ::-1], frames[1].image)


def test_a_folder_names_its_captured_frames_and_still_opens_as_a_recording(tmp_path, numbered):
    write(tmp_path, map(numbered, range(9)))
    assert (tmp_path / "captured.txt").read_text().splitlines()[1:] == ["000000.png", "000004.png", "000008.png"]
    assert [frame.t_us for frame in open_recording(tmp_path).frames()] == list(range(0, 45_000, 5000))
    with (tmp_path / "captured.txt").open("a") as captured:
        captured.write("my notes on these\n")
    with pytest.raises(InputError, match=r"captured\.txt is not from an earlier output"):
        open_output(tmp_path, overwrite=True)


def test_overwriting_a_folder_removes_only_what_was_written(tmp_path, numbered):
    write(tmp_path, map(numbered, range(3)))
    for name in ("notes.txt", "cover.png"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        open_output(tmp_path)
    write(tmp_path, [numbered(9)], overwrite=True)
    assert names(tmp_path) == ["000000.png", "captured.txt", "cover.png", "notes.txt", "timestamps.txt"]
    assert (tmp_path / "timestamps.txt").read_text() == "45000\n"
    for name in ("000001.png", "captured.txt", "timestamps.txt"):
        (tmp_path / name).write_text("0.5 mine")
        with pytest.raises(InputError, match=f"{name} is not from an earlier output"):
            open_output(tmp_path, overwrite=True)
        (tmp_path / name).unlink()


@pytest.mark.parametrize("name", ["out.mp4", "out"])
@pytest.mark.parametrize("existing", [False, True])
def test_an_interrupted_output_leaves_things_as_they_were(name, existing, tmp_path, numbered):
    def snapshot():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    if existing:
        write(tmp_path / name, [numbered(99)])
    before = snapshot()
    with pytest.raises(KeyboardInterrupt), open_output(tmp_path / name, overwrite=True) as sink:
        for number in range(50):
            sink.write(numbered(number))
        assert before.items() <= snapshot().items() and (tmp_path / name).exists() == existing
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="no frames"):
        write(tmp_path / name, [], overwrite=True)
    assert snapshot() == before


@pytest.mark.parametrize("name", ["out.mp4", "out"])
def test_a_full_disk_is_an_error_and_leaves_nothing(name, tmp_path, numbered):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with pytest.raises(ProductError, match=r"cannot write .*too large"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
            write(tmp_path / name, (numbered(number * 7, (100, 100)) for number in range(40)))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("old.mp4", {"overwrite": False}, "--overwrite"),
        ("clip/out.mp4", {}, "lies inside it"),
        ("link/deep/out", {}, "lies inside it"),
        ("clip", {}, "is the input"),
        ("frames.mp4", {}, "is the input"),
        ("out.avi", {}, r"choose \.mp4"),
        ("old.mp4/out.mp4", {}, "cannot write"),
        ("notes", {}, "is not a folder"),
        ("out.mp4", {"slowdown": 0}, "slowdown"),
        ("out.mp4", {"slowdown": float("nan")}, "slowdown"),
    ],
)
def test_refusals_come_at_opening(name, options, cause, tmp_path):
    (tmp_path / "clip").mkdir()
    (tmp_path / "link").symlink_to("clip")
    for file in ("old.mp4", "frames.mp4", "notes"):
        (tmp_path / file).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    inputs = [tmp_path / "clip", tmp_path / "frames.mp4"]
    with pytest.raises(InputError, match=cause):
        open_output(tmp_path / name, **{"overwrite": True, "inputs": inputs} | options)
    assert sorted(tmp_path.rglob("*")) == before


def test_side_by_side_holds_the_captured_frame(tmp_path, numbered):
    with SideBySide(open_output(tmp_path)) as sink:
        for number in range(6):
            sink.write(numbered(number))
    for number, held in enumerate([0, 0, 0, 0, 4, 4]):
        both = cv2.imread(str(tmp_path / f"{number:06}.png"))[..., 0]
        assert np.array_equal(both[-48:, :64], numbered(held).image)
        assert np.array_equal(both[-48:, -64:], numbered(number).image)
        assert np.ptp(both[:-48]) > 50  # the labels
