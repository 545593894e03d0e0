import numpy as np
import pytest
import torch

from a2of_stream import Frame, InputError, Interpolator, Predictor
from tests.moving_clips import between, filmed, patch, run, score_db


def stream(frame_latency_us=0, step_us=10_000):
    (frames, events), predictor, made = filmed(patch, 7), Predictor(backend="torch", keep_grain=False), []
    waiting = list(frames)
    for t_us in range(0, 240_000, step_us):
        predictor.add_events(between(events, t_us - step_us, t_us))
        while waiting and waiting[0].t_us + frame_latency_us <= t_us:
            predictor.add_frame(waiting.pop(0))
        if t_us >= frame_latency_us:
            made.append(predictor(t_us))
    return made


def test_it_gives_the_frames_of_replay():
    replayed = run(*filmed(patch, 7), mode="predict").frames
    assert all(a.t_us == b.t_us and np.array_equal(a.image, b.image) for a, b in zip(stream(), replayed))


def test_a_late_frame_is_brought_up_to_the_present_without_a_jump():
    made = stream(30_000, 5000)[16:]
    assert {frame.t_us - frame.predicted_from_us for frame in made} == set(range(30_000, 70_000, 5000))
    errors = np.array([frame.image - patch(frame.t_us) * 255 for frame in made])
    changes = np.sqrt(np.square(np.diff(errors, axis=0)).mean((1, 2)))
    new_frame = np.diff([frame.predicted_from_us for frame in made]) > 0
    assert changes[new_frame].mean() < 1.25 * changes[~new_frame].mean()
    held = [Frame(filmed(patch, 7)[0][frame.predicted_from_us // 40_000].image, frame.t_us) for frame in made]
    assert score_db(made, patch) > score_db(held, patch) + 4


def test_tensors_give_tensors():
    frames, events = filmed(patch, 2)
    first, second = (Frame(torch.from_numpy(frame.image), frame.t_us) for frame in frames)
    rows = torch.from_numpy(np.column_stack([events[name].astype(np.int64) for name in ("t_us", "x", "y", "on")]))
    interpolate = Interpolator(backend="torch")
    tensors = interpolate(first, second, rows, torch.tensor([0, 20_000]), confidence=True)
    arrays = interpolate(*frames, events, [0, 20_000], confidence=True)
    assert all(torch.equal(tensor, torch.from_numpy(array)) for tensor, array in zip(tensors, arrays, strict=True))
    assert arrays[1][0].min() == 255 > arrays[1][1].min()

    predictor = Predictor(backend="torch")
    predictor.add_events(rows)
    predictor.add_frame(first)
    frame = predictor(10_000, confidence=True)
    assert frame.image.shape == frame.confidence.shape == first.image.shape and not torch.equal(
        frame.image, first.image
    )


def test_misuse_is_named():
    predictor, image = Predictor(backend="torch"), np.zeros((32, 32), np.uint8)
    with pytest.raises(InputError, match="call add_frame first"):
        predictor(0)
    predictor.add_frame(Frame(image, 100))
    assert predictor(200).t_us == predictor(200).t_us == 200
    for misuse, cause in (
        (lambda: predictor(199), "must not go back"),
        (lambda: predictor.add_frame(Frame(image, 100)), "must come in order"),
        (lambda: predictor.add_frame(Frame(image[:16], 300)), "the first one was 32×32"),
        (lambda: predictor.add_events(torch.zeros(3, 4)), "must be whole numbers"),
    ):
        with pytest.raises(InputError, match=cause):
            misuse()
