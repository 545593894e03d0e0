"""Events and stamps as people save them."""

import gzip
import zipfile

import numpy as np
import pytest

from a2of_stream.errors import InputError
from a2of_stream.packets import join_events, make_events
from a2of_stream.recordings import event_sample, open_recording
from a2of_stream.recordings.formats import archives, text_events
from tests.recordings import clips
from tests.recordings.clips import all_events, assert_clip, assert_events, with_frames
from tests.recordings.event_writers import write_text


@pytest.mark.parametrize(
    ("head", "line", "per_us"),
    [
        ("", "{t},{x},{y},{p}\n", 1),
        ("", "{x}, {y}, {p}, {t}\r\n", 1),
        ("", "{t:.3f}\t{x}\t{y}\t{p}\r", 1e-3),
        ("", "  {t}   {x} {y}  {p} \n\n", 1000),
        ("", "{t:.18e} {x:.18e} {y:.18e} {p:.18e}\n", 1e-6),
        ("\ufeff", "{t};{x};{y};{p}\n", 1),
        ("\ufeffPolarity;Y;X;Time (ms)\r\n", "{p};{y};{x};{t:.3f}\r\n", 1e-3),
        ("Run 3 of 12, 2024-05-01\n\n# timestamp [s] y x pol\n", "{t:.6f} {y} {x} {p}\n", 1e-6),
        ("%geometry:64,48\n", "{x},{y},{p},{t}\n", 1),
        ("sep=;\nzeit;spalte;zeile;richtung\n", "{t};{x};{y};{p};\n;;;;\n", 1),
        (",t_ns,x,y,p,label\n", "7,{t},{x},{y},{p},car\n", 1000),
        ('"t","x","y","p"\n', '"{t}","{x}","{y}","{p}"\n', 1),
    ],
)
def test_events(tmp_path, clip, head, line, per_us):
    write_text(tmp_path / "a.csv", clip.events, line, per_us, head)
    recording = with_frames(tmp_path, clip, tmp_path / "a.csv")
    assert_clip(recording, clip)
    assert recording.notes == []


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        ("{t:.6f};{x};{y};{p}\n", {".": ","}),
        ("{t:.6f} {x} {y} {p}\n", {".": ","}),
        ('"{t:.6f}",{x},{y},{p}\n', {".": ","}),
        ("{t:.6f},{x},{y},{p}\n", {",0\n": ",-1\n", ",1\n": ",+1\n"}),
        ("{t:.6f},{x},{y},{p}\n", {",0\n": ",False\n", ",1\n": ",True\n"}),
    ],
)
def test_other_spellings(tmp_path, clip, line, changes):
    path = tmp_path / "a.txt"
    write_text(path, clip.events, line, 1e-6)
    for change in changes.items():
        path.write_text(path.read_text().replace(*change).removesuffix("\n") + "\n")
    assert_events(open_recording(path), clip.events)


@pytest.mark.parametrize("per_us", [1e-6, 1e-3, 1, 1000])
def test_unix_times_keep_their_microseconds(tmp_path, clip, per_us):
    clip = clip.shifted(1_700_000_000_000_000)
    write_text(tmp_path / "a.txt", clip.events, "{t:.6f} {x} {y} {p}\n" if per_us < 1 else "{t} {x} {y} {p}\n", per_us)
    assert_clip(with_frames(tmp_path, clip, tmp_path / "a.txt"), clip)


@pytest.mark.parametrize(
    "bad", ["5100000,3,x,1", "5100000,3,4", "5100000,3,4,1,9", "nan,3,4,1", "5100000,,4,1", "#REF!,3,4,1"]
)
@pytest.mark.parametrize("line", [3, 2500])
def test_a_bad_line_is_named(tmp_path, clip, monkeypatch, bad, line):
    monkeypatch.setattr(text_events, "BLOCK_CHARS", 10_000)
    path = tmp_path / "a.csv"
    write_text(path, clip.events, "{t},{x},{y},{p}\n", head="t,x,y,p\n")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[: line - 1], bad + "\n", *lines[line:]]))
    with pytest.raises(InputError, match=f"line {line}: '{bad}'"):
        all_events(open_recording(path))


def test_a_cut_through_the_last_time(tmp_path, clip):
    path = tmp_path / "a.csv"
    write_text(path, clip.events, "{x},{y},{p},{t}\n")
    path.write_text(path.read_text()[:-2])
    recording = open_recording(path)
    assert_events(recording, clip.events[:-1])
    assert "cut short" in recording.notes[0]


def test_what_is_ambiguous_names_its_flag(tmp_path, clip):
    path = tmp_path / "a.csv"
    path.write_text("".join(f"{index},{index + 1},{index + 2},{index % 2}\n" for index in range(20)))
    with pytest.raises(InputError, match="--columns"):
        open_recording(path)
    assert all_events(open_recording(path, columns="x,y,t,p"))[0].tolist() == (2, 0, 1, False)
    with pytest.raises(InputError, match="polarity of 2"):
        all_events(open_recording(path, columns="t,x,p,y"))
    write_text(path, clip.events, "{t:.3f},{x},{y},{p}\n", 1e-3)
    with pytest.raises(InputError, match="--time-unit"):
        all_events(open_recording(path))
    assert_events(open_recording(path, time_unit="ms"), clip.events)
    path.write_text("t,x,y,p\n1,2,3,0\n", encoding="utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        open_recording(path)


def test_a_wrong_unit_is_not_chosen_to_make_the_times_overlap(tmp_path, clip):
    """Read as nanoseconds, events that begin at 105 s would lie within frames that begin at 0."""
    write_text(tmp_path / "a.csv", clip.shifted(100_000_000).events, "{t},{x},{y},{p}\n")
    with pytest.raises(InputError, match=r"events from 105\.0"):
        with_frames(tmp_path, clip.shifted(-5_020_000), tmp_path / "a.csv").require_frames_and_events()


def test_the_sensors_size_comes_from_the_events_if_they_do_not_fit_the_frames(tmp_path, clip):
    random, path = np.random.default_rng(0), tmp_path / "a.csv"
    for height, width in (260, 346), (100, 90):
        x, y = (random.integers(0, side, len(clip.events)) for side in (width, height))
        write_text(path, make_events(clip.events["t_us"], x, y, clip.events["on"]), "{t},{x},{y},{p}\n")
        if width == 346:
            assert with_frames(tmp_path, clip, path).sensor_size == (260, 346)
    with pytest.raises(InputError, match="--sensor-size"):
        with_frames(tmp_path, clip, path).require_frames_and_events()


@pytest.mark.parametrize(
    ("head", "line"),
    [
        ("\ufeff", "{us}\r\n\r\n"),
        ("", "{s:.6f}\n"),
        ("", "{ms:.0f}\n"),
        ("", "{us}000\n"),
        ("", "{us:.18e}\n"),
        ("", "{comma}\n"),
        ("# timestamp format v2\n", "{ms}\n"),
        ("Camera 2\ntimestamp\n", "{us},\n"),
        ("", "{index},{us}\n"),
        ("", "{index} {s}\n"),
        ("Nr;Zeit\n", "{index};{comma}\n"),
        ("frame,time_us,note\n", "{index},{us},\n"),
        ("exposure_us\ttime_s\tframe\n", "4000\t{s}\t{index}\n"),
        ("#timestamp [ns],filename\n", "{us}000,{index:06}.png\n"),
        ("", "C:\\data\\{index:06}.png {s}\n"),
        ("# exposure_start_timestamp_us, exposure_end_timestamp_us\n", "{start}, {end}\n"),
    ],
)
def test_stamps(tmp_path, clip, head, line):
    lines = [
        line.format(
            index=index, us=us, s=us / 1e6, ms=us / 1e3, comma=str(us / 1e6).replace(".", ","), start=us - 9, end=us + 9
        )
        for index, us in enumerate(clip.times_us)
    ]
    (clips.write_images(tmp_path, clip) / "timestamp.txt").write_text(head + "".join(lines), newline="")
    recording = open_recording(tmp_path)
    assert [frame.t_us for frame in recording.frames()] == clip.times_us
    assert recording.notes == []


@pytest.mark.parametrize(
    ("stamps", "error", "options"),
    [
        ("0\n1\n2\n3\n4\n5\n", "--stamp-unit", {"stamp_unit": "s"}),
        ("".join(f"{i}.0001 {i}000000\n" for i in range(6)), "--stamp-column", {"stamp_column": 2, "stamp_unit": "us"}),
        ("".join(f"{i}e6\n" for i in range(-1, 6)), "--stamp-unit", {"stamp_unit": "us", "skip_stamps": 1}),
        (
            "time_s\n0\n1\n2\n3\n4\n5\n6\n",
            "6 frames .* 7 stamps .* --skip-stamps 0 .* --skip-stamps 1",
            {"skip_stamps": 0},
        ),
        ("0\n0.04\n0.O8\n0.12\n0.16\n0.2\n", "line 3: '0.O8'", None),
        ("0.0O\n0.04\n0.08\n0.12\n0.16\n0.2\n", "line 1", None),
        ("0\n0.04\n0.12\n0.08\n0.16\n0.2\n", "line 4: time goes back", None),
        ("".join(f"5,0{i}0,000\n" for i in range(6)), "no times", None),
        ("\n", "no times", None),
        *(
            (head + "".join(row.format(i) for i in range(6)), "column 'time_s' is empty", None)
            for head, row in [
                ("index,time_s\n", "{},\n"),
                ("index\ttime_s\r\n", "{}\t\r\n"),
                ("time_s;index\n", ";{}\n"),
            ]
        ),
    ],
)
def test_unclear_stamps(tmp_path, clip, stamps, error, options):
    (clips.write_images(tmp_path, clip) / "timestamp.txt").write_text(stamps)
    with pytest.raises(InputError, match=error):
        open_recording(tmp_path)
    if options:
        assert [frame.t_us for frame in open_recording(tmp_path, **options).frames()] == [i * 10**6 for i in range(6)]


@pytest.mark.parametrize("head", ["", "t,x,y,p\n"])
@pytest.mark.parametrize(("start_us", "tick_us"), [(0, 1), (0, 1000), (10**9, 1), (1_700_000_000_000_000, 1)])
def test_a_first_burst_at_one_instant_hides_neither_columns_nor_unit(
    tmp_path, clip, monkeypatch, head, start_us, tick_us
):
    monkeypatch.setattr(event_sample, "SAMPLE_EVENTS", 2500)
    monkeypatch.setattr(text_events, "BLOCK_CHARS", 10_000)
    y, x = np.indices(clips.SIZE).reshape(2, -1)
    events = join_events([make_events(0 * x, x, y, 1), clip.shifted(start_us - 5_000_000).events])
    events["t_us"] -= events["t_us"] % tick_us
    write_text(tmp_path / "a.csv", events, "{t},{x},{y},{p}\n", head=head)
    assert_events(open_recording(tmp_path / "a.csv"), events)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def lines(tmp_path, clip):
    write_text(tmp_path / "plain.txt", clip.events, "{t:.3f} {x} {y} {p}\r\n", 1e-3, "\ufeff64 48\r\n")
    return (tmp_path / "plain.txt").read_bytes()


@pytest.mark.parametrize("others", [[], ["__MACOSX/ball/._events.txt", "ball/", "ball/calib.txt"]])
def test_zipped_text(tmp_path, clip, lines, others):
    members = {"ball/events.txt" if others else "ball.TXT": lines} | dict.fromkeys(others, "")
    assert_clip(with_frames(tmp_path, clip, write_zip(tmp_path / "a.zip", members)), clip)


def test_gzipped_text_in_a_folder_and_cut_short(tmp_path, clip, lines, monkeypatch):
    path = clips.write_images(tmp_path, clip) / "events.txt.gz"
    path.write_bytes(gzip.compress(lines))
    assert_clip(open_recording(tmp_path), clip)
    monkeypatch.setattr(text_events, "HEAD_CHARS", 1000)
    monkeypatch.setattr(text_events, "BLOCK_CHARS", 1000)
    path.write_bytes(path.read_bytes()[:-2000])
    recording = open_recording(path, time_unit="ms")
    events = all_events(recording)
    assert len(events) > len(clip.events) / 2 and np.array_equal(events, clip.events[: len(events)])
    assert "cut short" in recording.notes[0]


def test_zip_files_that_are_refused(tmp_path, lines, monkeypatch):
    with pytest.raises(InputError, match=r"one text file.*a\.txt, b\.txt"):
        open_recording(write_zip(tmp_path / "a.zip", {"a.txt": lines, "b.txt": lines}))
    with pytest.raises(InputError, match="unpack it"):
        open_recording(write_zip(tmp_path / "a.zip", {"events.txt": lines, "0.png": "", "1.png": ""}))
    monkeypatch.setattr(archives, "MAX_DIRECTORY_BYTES", 1 << 17)
    with pytest.raises(InputError, match="more members than"):
        open_recording(write_zip(tmp_path / "a.zip", {f"{index:0200}": "" for index in range(600)}))
