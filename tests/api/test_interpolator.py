from itertools import takewhile

import numpy as np
import pytest

import a2of_stream
from a2of_stream import Frame, InputError
from a2of_stream.cameras.simulated.camera import SimulatorSettings
from a2of_stream.cameras.simulated.scene import Scene
from a2of_stream.evaluation.metrics import psnr_db
from a2of_stream.packets import EventBatch, join_events

CAMERA = SimulatorSettings(width=101, height=75)
SCENE = Scene(CAMERA.frame_format)
FRAMES = [Frame(SCENE.image(t_us), t_us) for t_us in (40_000, 80_000)]


@pytest.fixture(scope="module")
def interpolate():
    return a2of_stream.Interpolator(backend="torch")


@pytest.fixture(scope="module")
def events():
    batches = (packet for packet in CAMERA.packets() if isinstance(packet, EventBatch))
    return join_events([batch.events for batch in takewhile(lambda batch: batch.until_us < 100_000, batches)])


def test_new_frames_are_close_to_the_scene_and_use_the_events(interpolate, events):
    truth, blend = SCENE.image(60_000), FRAMES[0].image // 2 + FRAMES[1].image // 2
    with_events, without = (psnr_db(interpolate(*FRAMES, given, [60_000])[0], truth) for given in (events, []))
    assert with_events > max(without + 0.5, psnr_db(blend, truth) + 3)


def test_times_come_in_any_order_and_number(interpolate, events):
    times_us = [80_000, 70_000, 40_000, 70_000, *range(41_000, 75_000, 1000)]
    images = interpolate(*FRAMES, events, times_us)
    assert np.array_equal(images[[2, 0]], [frame.image for frame in FRAMES])
    assert np.array_equal(images[1], images[3])
    assert np.array_equal(images[-1], interpolate(*FRAMES, events, 74_000)[0])
    assert interpolate(*FRAMES, events, []).shape == (0, 75, 101, 3)


def test_events_in_an_sdks_layout_and_any_order_give_the_same(interpolate, events):
    theirs = np.rec.fromarrays([events["x"], events["y"], events["on"] * 2 - 1, events["t_us"]], names="x,y,p,t")
    shuffled = np.random.default_rng(0).permutation(theirs)
    assert np.array_equal(interpolate(*FRAMES, shuffled, [55_000]), interpolate(*FRAMES, events, [55_000]))


@pytest.mark.parametrize("shape", [(1, 1), (17, 33), (50, 70, 3)])
def test_a_still_picture_of_any_size_has_no_mark_at_its_border(interpolate, shape):
    image = np.full(shape, 150, np.uint8)
    (new,) = interpolate(Frame(image, 0), Frame(image, 10), [], [5])
    assert new.shape == shape and np.abs(new.astype(int) - 150).max() <= 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((FRAMES[0].image, FRAMES[1], [], [50_000]), "frame0 needs its time"),
        ((FRAMES[1], FRAMES[0], [], [50_000]), "must be later"),
        ((FRAMES[0], Frame(FRAMES[1].image[1:], 80_000), [], [50_000]), "101×75 colour, but frame1 is 101×74"),
        ((FRAMES[0], Frame(FRAMES[1].image / 255, 80_000), [], [50_000]), "must be uint8"),
        ((*FRAMES, [], [90_000]), "outside the pair"),
        ((*FRAMES, [], [0.5]), "not seconds or shares"),
        ((*FRAMES, np.zeros((5, 4)), [50_000]), "need the fields"),
        ((*FRAMES, None, [50_000]), "means none"),
    ],
)
def test_bad_arguments_name_their_cause(interpolate, arguments, message):
    with pytest.raises(InputError, match=message):
        interpolate(*arguments)
