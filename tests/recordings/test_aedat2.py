"""The chips of jAER, whether the header names them or not."""

import dataclasses

import numpy as np
import pytest

from a2of_stream.errors import InputError
from a2of_stream.packets import make_events
from a2of_stream.recordings import open_recording
from tests.recordings import clips
from tests.recordings import event_writers as writers
from tests.recordings.clips import SIZE, assert_events

# The size, and the address of an event whose x and y count from the bottom right.
CHIPS = {
    "DVS128": ((128, 128), lambda x, y, on: y << 8 | x << 1 | 1 - on),
    "DVS640": ((480, 640), lambda x, y, on: y << 11 | x << 1 | on),
    "DVS1280x720SD": ((720, 1280), lambda x, y, on: y << 12 | x << 1 | on),
    "DAVIS240C": ((180, 240), lambda x, y, on: y << 22 | x << 12 | on << 11),
    "Davis346red": ((260, 346), lambda x, y, on: y << 22 | x << 12 | on << 11),
    "Davis640": ((480, 640), lambda x, y, on: y << 22 | x << 12 | on << 11),
}


def write(path, chip, header="#!AER-DAT2.0\r\n", share=1.0, address_type=">u4"):
    """Events on the bottom right `share` of each side."""
    (height, width), address = CHIPS[chip]
    random = np.random.default_rng(0)
    x, y, on = (random.integers(0, top, 3000) for top in (int(share * width), int(share * height), 2))
    t_us = 1000 + 7 * np.arange(3000)
    records = np.rec.fromarrays([address(x, y, on), t_us], [("address", address_type), ("t", ">i4")])
    path.write_bytes(header.encode() + records.tobytes())
    return make_events(t_us, width - 1 - x, height - 1 - y, on)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("line", ["", "# AEChip: ch.unizh.ini.jaer.chip.{}\r\n"])
def test_each_chips_addresses(tmp_path, chip, line):
    events = write(tmp_path / "a.aedat", chip, "#!AER-DAT2.0\r\n" + line.format(chip))
    recording = open_recording(tmp_path / "a.aedat")
    assert recording.sensor_size == CHIPS[chip][0]
    assert_events(recording, events)
    assert list(recording.triggers()) == recording.notes == []


@pytest.mark.parametrize("chip", ["DVS640", "Davis346red", "Davis640"])
def test_events_in_a_corner_of_an_unnamed_chip_ask_for_its_size(tmp_path, chip):
    events = write(tmp_path / "a.aedat", chip, share=0.25)
    with pytest.raises(InputError, match=r"no `AEChip` line.*--sensor-size"):
        open_recording(tmp_path / "a.aedat")
    assert_events(open_recording(tmp_path / "a.aedat", sensor_size=CHIPS[chip][0]), events)


def test_version_1(tmp_path):
    events = write(tmp_path / "a.dat", "DVS128", "#!AER-DAT1.0\r\n", address_type=">u2")
    assert_events(open_recording(tmp_path / "a.dat"), events)


@pytest.mark.parametrize(("name", "message"), [("CochleaAMS1c", "not those of a known"), ("CDAVIS", "RGBW")])
def test_other_chips_are_refused(tmp_path, name, message):
    write(tmp_path / "a.aedat", "DVS128", f"#!AER-DAT2.0\r\n# AEChip: a.b.{name}\r\n")
    for size in None, "128x128":
        with pytest.raises(InputError, match=message):
            open_recording(tmp_path / "a.aedat", sensor_size=size)


@pytest.mark.parametrize(
    ("chip", "cell"), [("Davis346redColor", [[200, 100], [100, 20]]), ("Davis128Color", [[100, 200], [20, 100]])]
)
def test_colour_frames_are_demosaiced(tmp_path, clip, chip, cell):
    mosaic = np.tile(np.array(cell, np.uint8), (24, 32))
    records = clips.aedat2_records(dataclasses.replace(clip, images=[mosaic]))
    writers.write_aedat2(tmp_path / "a.aedat", records, f"eu.seebetter.ini.chips.davis.{chip}")
    (frame,) = open_recording(tmp_path / "a.aedat", sensor_size=SIZE).frames()
    assert np.array_equal(frame.image, np.full((*SIZE, 3), (200, 100, 20)))
