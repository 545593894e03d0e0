import json
import re

import cv2
import numpy as np
import pytest
import torch

from a2of_stream import Frame, Interpolator, open_recording
from a2of_stream.cli import main
from a2of_stream.evaluation.metrics import detail, motion_mask, psnr_db
from a2of_stream.model.architecture import Architecture
from a2of_stream.model.weights import build_network, load_network, save_network
from tests.docs_pages import DOCS
from tests.folder_clips import write_folder
from tests.simulated_events import simulate_events

EAGER = ["--set", "engine.backend=torch"]
TEXTURE = cv2.resize(np.random.default_rng(0).random((10, 24), np.float32) * 0.8 + 0.1, (192, 80), interpolation=2)


def film(folder, count=25, strange=False):
    """A texture that lurches, so that only events can tell where it is between every fourth frame."""
    times_us = np.arange(0, (count - 1) * 1000 + 1, 250)
    shifts = times_us / 1000 * 2 + 1.2 * np.sin(times_us / 4000 * 2 * np.pi)
    frames = [cv2.warpAffine(TEXTURE, np.array([[1, 0, -x], [0, 1, 0]]), (96, 64)).clip(0, 1) for x in shifts]
    events = simulate_events(frames, times_us + 1000)
    if strange:  # the signs of half of the sensor's rows mean nothing
        events["on"] |= events["y"] % 2 == 0
    kept = [Frame((frame * 255).round().astype(np.uint8), t_us + 1000) for frame, t_us in zip(frames, times_us)][::4]
    return write_folder(folder, kept, events)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("clips") / "<b>&lurch")


def scores(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--json", *EAGER]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_figures_are_those_of_the_skipped_frames(clip, capsys):
    frames, interpolate = list(open_recording(clip).frames()), Interpolator(backend="torch", keep_grain=False)
    events, ours, blend = list(open_recording(clip).events()), [], []
    for first, *truths, second in (frames[n : n + 5] for n in range(0, 24, 4)):
        for k, (image, truth) in enumerate(
            zip(interpolate(first, second, events, [x.t_us for x in truths]), truths), 1
        ):
            ours.append(psnr_db(image, truth.image))
            blend.append(
                psnr_db((first.image * (1 - k / 4) + second.image * (k / 4)).round().astype("u1"), truth.image)
            )
    result = scores(capsys, clip, "--skip", 3, "--set=event_latency_ms=0")["recordings"][0]
    assert result["frames"] == 18
    assert result["all"]["a2of"]["psnr_db"] == pytest.approx(np.mean(ours), abs=0.05)
    assert result["middle"]["a2of"]["psnr_db"] == pytest.approx(np.mean(ours[1::3]), abs=0.05)
    assert result["all"]["blend"]["psnr_db"] == pytest.approx(np.mean(blend), abs=0.01)
    withheld = scores(capsys, clip, "--withhold-events")
    assert not withheld["events"] and withheld["mean"]["all"]["a2of"]["psnr_db"] < np.mean(ours) - 2


def test_prediction_is_scored_from_the_second_pair_beside_the_held_frame(clip, capsys):
    frames, result = list(open_recording(clip).frames()), scores(capsys, clip, "--mode=predict")
    held = [psnr_db(frames[n // 4 * 4].image, frames[n].image) for n in range(4, 24) if n % 4]
    assert (result["mode"], result["mean"]["frames"], list(result["mean"]["all"])) == ("predict", 15, ["a2of", "hold"])
    ours, hold = result["mean"]["all"].values()
    assert hold["psnr_db"] == pytest.approx(np.mean(held)) and ours["moving_psnr_db"] > hold["moving_psnr_db"] + 4


def test_the_moving_figure_leaves_out_what_is_still():
    still = np.full((40, 40), 100, np.uint8)
    moved = still.copy()
    moved[18:22, 18:22] = 200
    mask = motion_mask([still, moved])
    assert mask[12:28, 16:24].all() and not mask[:11].any() and not motion_mask([still, still + 12]).any()
    assert psnr_db(still + 10 * mask, still, mask) == pytest.approx(20 * np.log10(25.5))
    assert detail(moved // 2, moved) == pytest.approx(0.25, abs=0.001)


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


def test_the_paper_network_runs_through_the_commands(clip, tmp_path, capsys):
    save_network(build_network(Architecture(network="paper", width=0.125)), tmp_path / "paper")
    untrained = scores(capsys, clip, "--set", "network=paper", "--weights", tmp_path / "paper")["mean"]["all"]
    assert untrained["a2of"]["psnr_db"] == pytest.approx(untrained["blend"]["psnr_db"], abs=0.02)
    adapt = ["adapt", clip, "--weights", tmp_path / "paper", "--output", tmp_path / "mine", "--steps", 2]
    assert main([*map(str, adapt), "--scale", "0.5"]) == 0
    assert load_network(tmp_path / "mine").architecture.network == "paper"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate CLIP --skip 0", "--skip must be"),
        ("evaluate CLIP --skip 24", "needs 26 frames"),
        ("evaluate CLIP --set network=paper", "ships without weights"),
        ("evaluate CLIP --report CLIP/images/page.html", "inside it"),
        ("adapt CLIP --output OUT --skip 12", "needs 27 frames"),
        ("adapt CLIP --output OUT --steps 0", "--steps must be"),
        ("adapt CLIP --output OUT --scale 0.3", "too small"),
    ],
)
def test_bad_input_is_refused(clip, tmp_path, capsys, arguments, message):
    assert main([x.replace("CLIP", str(clip)).replace("OUT", str(tmp_path / "w")) for x in arguments.split()]) == 2
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_adapting_to_a_strange_sensor_wins(tmp_path, capsys):
    strange = film(tmp_path / "clip", strange=True)
    assert main(["adapt", str(strange), "--output", str(tmp_path / "w"), "--steps", "15", "--rate", "0.001"]) == 0
    assert "adapted weights" in capsys.readouterr().out
    late = strange, "--start", 0.016
    before, after = (scores(capsys, *late, *x)["mean"]["all"]["a2of"] for x in ([], ["--weights", tmp_path / "w"]))
    assert after["psnr_db"] > before["psnr_db"] + 0.5


def test_adapting_keeps_the_old_weights_when_it_loses(clip, tmp_path, capsys):
    assert main(["adapt", str(clip), "--output", str(tmp_path / "w"), "--steps", "2", "--rate", "0.5"]) == 0
    assert "did not win" in capsys.readouterr().out
    assert all(map(torch.equal, load_network(tmp_path / "w").parameters(), load_network().parameters()))


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize(("brightness", "noise"), [(12, 0), (30, 4), (128, 2), (255, 0)])
def test_a_still_scene_does_not_flicker(brightness, noise, channels):
    scene = np.dstack([TEXTURE, TEXTURE[::-1], TEXTURE[:, ::-1]]) if channels else TEXTURE
    grain = np.random.default_rng(0).normal(0, noise, (2, *scene.shape))
    first, second = (scene * brightness + grain).round().clip(0, 255).astype(np.uint8)
    made = Interpolator(backend="torch")(Frame(first, 0), Frame(second, 8000), [], [1000, 4000])
    assert all(abs(image.mean() - (first.mean() + second.mean()) / 2) < 0.5 for image in made)


def test_on_the_davis_clip_the_shipped_weights_beat_rife_by_using_events(recordings, capsys):
    clip = recordings / "davis346.aedat4"
    ours, withheld = (scores(capsys, clip, *x)["mean"]["all"] for x in ([], ["--withhold-events"]))
    assert ours["blend"]["psnr_db"] == pytest.approx(31.95, abs=0.02)
    assert ours["a2of"]["psnr_db"] > 38.2  # RIFE 4.0 has 36.58
    assert ours["blend"]["psnr_db"] < withheld["a2of"]["psnr_db"] < ours["a2of"]["psnr_db"] - 0.5


def test_the_documented_commands_run(clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^a2of-stream (.*)", (DOCS / "evaluation.md").read_text(), re.MULTILINE)
    assert len(commands) == 7
    for name, _, *flags in map(str.split, commands):
        assert main([name, str(clip), *flags, *EAGER, "--scale", "0.5", *["--steps", "1"] * (name == "adapt")]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"worst.html", "mine.safetensors", "slow.mp4"}
