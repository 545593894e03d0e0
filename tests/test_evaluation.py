import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from a2of_stream import Interpolator, open_recording
from a2of_stream.cli import main
from a2of_stream.sources.event_sensor import simulate_events
from a2of_stream.training.metrics import psnr_db

DOCS = Path(__file__).parents[1] / "docs"
EAGER = ["--set", "engine.backend=torch"]
TEXTURE = cv2.resize(np.random.default_rng(0).random((10, 24), np.float32) * 0.8 + 0.1, (192, 80), interpolation=2)


def film(folder, count=25, swap_polarity=False):
    """A texture that lurches, so that only events can tell where it is between every fourth frame."""
    times_us = np.arange(0, (count - 1) * 1000 + 1, 250)
    shifts = times_us / 1000 * 2 + 1.2 * np.sin(times_us / 4000 * 2 * np.pi)
    frames = [cv2.warpAffine(TEXTURE, np.array([[1, 0, -x], [0, 1, 0]]), (96, 64)).clip(0, 1) for x in shifts]
    events = simulate_events(frames, times_us + 1000)
    for part in ("images", "events"):
        (folder / part).mkdir(parents=True)
    np.savetxt(folder / "images/timestamp.txt", times_us[::4] + 1000, "%d")
    for n, frame in enumerate(frames[::4]):
        cv2.imwrite(str(folder / f"images/{n:06}.png"), (frame * 255).round().astype(np.uint8))
    columns = {"t": events["t_us"], "x": events["x"], "y": events["y"], "p": events["on"] ^ swap_polarity}
    np.savez(folder / "events/000000.npz", **columns)
    return folder


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("clips") / "<b>&lurch")


def scores(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--json", *EAGER]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_figures_are_those_of_the_skipped_frames(clip, capsys):
    frames, interpolate = list(open_recording(clip).frames()), Interpolator(backend="torch")
    events, ours, blend = list(open_recording(clip).events()), [], []
    for first, *truths, second in (frames[n : n + 5] for n in range(0, 24, 4)):
        for k, (image, truth) in enumerate(
            zip(interpolate(first, second, events, [x.t_us for x in truths]), truths), 1
        ):
            ours.append(psnr_db(image, truth.image))
            blend.append(
                psnr_db((first.image * (1 - k / 4) + second.image * (k / 4)).round().astype("u1"), truth.image)
            )
    result = scores(capsys, clip, "--skip", 3)["recordings"][0]
    assert result["frames"] == 18
    assert result["all"]["a2of"]["psnr_db"] == pytest.approx(np.mean(ours), abs=0.05)
    assert result["middle"]["a2of"]["psnr_db"] == pytest.approx(np.mean(ours[1::3]), abs=0.05)
    assert result["all"]["blend"]["psnr_db"] == pytest.approx(np.mean(blend), abs=0.01)
    withheld = scores(capsys, clip, "--withhold-events")
    assert not withheld["events"] and withheld["mean"]["all"]["a2of"]["psnr_db"] < np.mean(ours) - 2


def test_the_mean_weighs_recordings_alike(clip, tmp_path, capsys):
    result = scores(capsys, clip, film(tmp_path, 4), "--skip", 1, "--scale", 0.5)
    assert [x["frames"] for x in result["recordings"]] == [12, 1]
    each = [x["all"]["blend"]["ssim"] for x in result["recordings"]]
    assert result["mean"]["all"]["blend"]["ssim"] == pytest.approx(np.mean(each))


def test_the_report_shows_the_worst_frames_and_replaces_nothing(clip, tmp_path, capsys):
    command = ["evaluate", str(clip), "--report", str(tmp_path / "page.html"), *EAGER]
    assert main(command) == 0
    mean_db = float(re.search(r"a2of +([\d.]+)", capsys.readouterr().out)[1])
    page = (tmp_path / "page.html").read_text()
    shown_db = [float(x) for x in re.findall(r"<figcaption>a2of, ([\d.]+) dB", page)]
    assert len(shown_db) == 4 and shown_db == sorted(shown_db) and shown_db[-1] < mean_db
    assert page.count("<img") == 16 and "&lt;b&gt;&amp;lurch" in page and "<b>" not in page
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate CLIP --skip 0", "--skip must be"),
        ("evaluate CLIP --skip 24", "needs 26 frames"),
        ("evaluate CLIP --set network=paper", "ships without weights"),
        ("evaluate CLIP --report CLIP/images/page.html", "inside it"),
    ],
)
def test_bad_input_is_refused(clip, tmp_path, capsys, arguments, message):
    assert main([x.replace("CLIP", str(clip)).replace("OUT", str(tmp_path / "w")) for x in arguments.split()]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())
