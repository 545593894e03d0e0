"""Events with fractional coordinates cover the pixels that their sensor pixel does."""

import numpy as np
import pytest

from a2of_stream.doctor.summary import summarise
from a2of_stream.packets import event_words, join_events, make_events
from a2of_stream.recordings import normalise, open_recording
from a2of_stream.recordings.contents import BATCH_EVENTS
from a2of_stream.recordings.footprints import estimate_pitch_px
from a2of_stream.recordings.options import MAX_PITCH_PX

HEIGHT, WIDTH = 30, 40


def lattice(pitch_px, side=60, degrees=0.0):
    """The sensor's pixels. They reach beyond the grid."""
    columns, rows = np.meshgrid(np.arange(side), np.arange(side))
    points = (columns + 1j * rows).ravel() * pitch_px * np.exp(1j * np.radians(degrees)) - (0.53 + 0.41j)
    return points.real, points.imag


def opened(folder, x, y, t_us=None, size=(HEIGHT, WIDTH), **options):
    t_us = 1000 + 7 * np.arange(len(x)) if t_us is None else t_us
    np.savez(folder / "events.npz", t=t_us, x=x, y=y, p=np.arange(len(x)) % 3 == 0)
    return open_recording(folder / "events.npz", sensor_size=size, time_unit="us", **options)


def events_of(recording):
    return join_events([batch.events for batch in recording.events()])


def counts(events, size=(HEIGHT, WIDTH)):
    return np.bincount(events["y"].astype(int) * size[1] + events["x"], minlength=size[0] * size[1]).reshape(size)


@pytest.mark.parametrize("pitch_px", [1.17, 2.6])
def test_each_event_goes_to_the_pixels_in_its_square(tmp_path, pitch_px):
    x, y = lattice(pitch_px, 36)
    expected = [
        (1000 + 7 * index, column, row, index % 3 == 0)
        for index in range(len(x))
        for row in np.flatnonzero(np.abs(np.arange(HEIGHT) - y[index]) < pitch_px / 2)
        for column in np.flatnonzero(np.abs(np.arange(WIDTH) - x[index]) < pitch_px / 2)
    ]
    events = events_of(opened(tmp_path, x, y))
    assert np.array_equal(event_words(events), event_words(make_events(*zip(*expected))))
    assert (counts(events) == 1).all()


def test_coordinates_in_32nds_leave_no_holes_either(tmp_path):
    x, y = (np.rint(32 * (v + 0.2)).astype(np.int16).view(np.uint16) for v in lattice(1.25))  # the first have wrapped
    assert (counts(events_of(opened(tmp_path, x, y, coordinate_scale=32))) == 1).all()


@pytest.mark.parametrize(("pitch_px", "options"), [(0.8, {}), (1.17, {"pixel_pitch": 1})])
def test_a_pitch_of_at_most_one_only_rounds(tmp_path, pitch_px, options):
    x, y = (v + 1 for v in lattice(pitch_px, 20))
    events = events_of(opened(tmp_path, x, y, **options))
    assert np.array_equal(events["x"], np.floor(x + 0.5)) and np.array_equal(events["y"], np.floor(y + 0.5))


@pytest.mark.parametrize("share", [1, 0.06])
def test_the_pitch_of_a_turned_sensor_is_found_from_dense_or_sparse_events(share):
    x, y = lattice(1.4, 100, degrees=7)
    fired = np.random.default_rng(0).integers(len(x), size=round(share * len(x)))
    assert estimate_pitch_px(x[fired], y[fired]) == pytest.approx(1.4)


def test_whole_scattered_or_few_coordinates_get_no_footprint():
    assert estimate_pitch_px(*(v.round() for v in lattice(2))) == 1
    assert estimate_pitch_px(*np.random.default_rng(0).uniform(0, 500, (2, 2000))) == 1
    assert estimate_pitch_px(*lattice(1.5, 5)) == 1


def test_footprints_and_batches_are_bounded(tmp_path):
    x, y = (v + 5 for v in lattice(9.3, 80))
    batches = list(opened(tmp_path, x, y, size=(800, 800)).events())
    assert sum(len(batch.events) for batch in batches) == MAX_PITCH_PX**2 * len(x) > BATCH_EVENTS
    assert all(len(batch.events) <= BATCH_EVENTS and batch.until_us == batch.events["t_us"][-1] for batch in batches)


def test_the_start_and_the_size_of_batches_change_no_event(tmp_path, monkeypatch):
    x, y = np.concatenate([lattice(1.5, 20), lattice(1.5, 20), lattice(3.0, 10)], 1)  # the end alone would mislead
    whole = events_of(opened(tmp_path, x, y))
    monkeypatch.setattr(normalise, "BATCH_EVENTS", 64)
    end = events_of(opened(tmp_path, x, y, start_s=800 * 7e-6))
    assert len(end) > 100 and np.array_equal(end, whole[whole["t_us"] >= 1000 + 800 * 7])


def test_footprints_survive_sorting_and_corrupt_values(tmp_path):
    x, y = lattice(2.6, 36)
    t_us = 1000 + 7 * np.random.default_rng(0).permutation(len(x))
    x[-1], y[-2] = np.inf, np.nan
    events = events_of(opened(tmp_path, x, y, t_us))
    assert (np.diff(events["t_us"]) >= 0).all() and (counts(events) == 1).all()


def test_info_counts_the_files_own_events(tmp_path):
    x, y = (v + 1 for v in lattice(1.4, 20))
    recording = opened(tmp_path, x, y)
    summary = summarise(recording)
    assert summary.events == len(x) < len(events_of(recording))
    assert summary.details["pixel pitch"].startswith("1.40")


@pytest.mark.parametrize("clip", ["hsergb_spinning_plate", "timelens_example"])
def test_real_clips_have_no_grid_of_holes(recordings, clip):
    def holes(recording):
        """The share of the pixels between busy neighbours that have no event."""
        image = counts(events_of(recording), recording.sensor_size)
        return np.mean(image[:, 1:-1][np.minimum(image[:, :-2], image[:, 2:]) >= 5] == 0)

    recording = open_recording(recordings / clip)
    assert holes(recording) < holes(open_recording(recordings / clip, pixel_pitch=1)) / 5
    assert float(recording.details["pixel pitch"][:4]) == pytest.approx(1.17, abs=0.02)
