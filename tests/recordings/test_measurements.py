"""Exposures, IMU samples and intrinsics, in each format that holds them."""

import dataclasses
import zlib
from functools import partial
from pathlib import Path

import dv_processing as dv
import numpy as np
import pytest
import yaml

from a2of_stream.errors import InputError
from a2of_stream.packets import G_M_S2, Frame, ImuBatch
from a2of_stream.recordings import contents, open_recording
from tests.recordings import clips, test_dsec
from tests.recordings import event_writers as writers
from tests.recordings.clips import EXPOSURE_US, SIZE
from tests.robot_clips import DISTORTION, INTRINSICS, PINHOLE, imu_of, joined_imu, write_recording

UNIX_US = 1_700_000_000_000_000


def exposures_us(recording):
    return [frame.exposure_us for frame in recording.frames()]


def test_our_recording_keeps_them_all_and_each_sample_comes_before_the_next_frame(tmp_path, clip):
    recording, samples = open_recording(write_recording(tmp_path / "a.mcap")), imu_of(clip)
    assert exposures_us(recording) == list(range(4000, 4006))
    assert recording.camera_info.as_dict() == INTRINSICS.as_dict()
    packets = list(recording)
    assert np.array_equal(joined_imu(packets), samples)
    for index, packet in enumerate(packets):
        if isinstance(packet, Frame):
            assert joined_imu(packets[:index])["t_us"][-1] == packet.t_us
    part = open_recording(tmp_path / "a.mcap", start_s=0.04, end_s=0.08)
    assert joined_imu(part)["t_us"].tolist() == list(range(clip.times_us[1], clip.times_us[2] + 1, 2000))


def test_a_recording_from_before_the_imu_opens_whole():
    """`record` wrote it from the simulator, and the checksums are of what that release read back."""
    recording = open_recording(Path(__file__).with_name("recording_without_imu.mcap"))
    frames, events = list(recording.frames()), clips.all_events(recording)
    assert [frame.t_us for frame in frames] == list(range(0, 240_001, 40_000))
    assert zlib.crc32(np.array([frame.image for frame in frames])) == 3098065073
    assert (len(events), zlib.crc32(np.array(events.tolist(), "<i8"))) == (1671, 1497493285)
    assert (recording.camera_info, list(recording.imu()), exposures_us(recording)) == (None, [], [None] * 7)
    assert recording.notes == [] and recording.metadata["settings"]["factor"] == 2


def test_a_real_aedat4_equals_the_vendors_reading(recordings):
    path = recordings / "formats/davis346_aestream.aedat4"
    vendor, readings = dv.io.MonoCameraRecording(str(path)), []
    while (batch := vendor.getNextImuBatch()) is not None:
        readings += [(one.timestamp, one.getAccelerations(), one.getAngularVelocities()) for one in batch]
    samples = joined_imu(open_recording(path))
    for name, values in zip(samples.dtype.names, zip(*readings)):
        np.testing.assert_allclose(samples[name] - values, 0, atol=1e-5)
    assert exposures_us(open_recording(path)) == [4773] * 3


def test_each_camera_of_a_stereo_aedat4_has_its_own_imu(tmp_path, clip):
    path = clips.write_aedat4(tmp_path / "a.aedat4", clip, clip)
    for camera, acceleration_g in ("left", -1), ("right", -2):
        recording = open_recording(path, camera=camera)
        samples = joined_imu(recording)
        assert samples["t_us"].tolist() == clip.times_us and exposures_us(recording) == [EXPOSURE_US] * 6
        assert samples["acceleration_m_s2"][0] == pytest.approx([0, 9.81 * acceleration_g, 0], rel=1e-3)
        assert samples["angular_velocity_rad_s"][0] == pytest.approx([np.pi, 0, -np.pi / 2])


@pytest.mark.parametrize(
    ("settings", "range_g", "range_deg_s"),
    [({"Davis240C": (2, 250), "Davis346red": (4, 500)}, 4, 500), ({}, 8, 1000)],
)
def test_aedat2_is_scaled_by_the_ranges_in_its_header(tmp_path, clip, monkeypatch, settings, range_g, range_deg_s):
    readings = [4096, -8192, 0, 1234, 16384, -32768, 1]
    addresses = [1 << 31 | kind << 28 | (value & 0xFFFF) << 12 | 3 << 10 for kind, value in enumerate(readings)]
    times_us = np.arange(5_000_500, 5_030_000, 1000)
    imu = np.array([(address, t_us) for t_us in times_us for address in addresses])
    records = np.concatenate([clips.aedat2_records(clip), np.delete(imu, 10, 0)])  # the second sample lacks a reading
    header = "".join(
        f'\r\n#<entry key="{chip}.IMU.AccelScale" value="ImuAccelScaleG{g}"/>'
        f'\r\n#<entry key="{chip}.IMU.GyroScale" value="GyroFullScaleDegPerSec{deg_s}"/>'
        for chip, (g, deg_s) in settings.items()
    )
    writers.write_aedat2(
        tmp_path / "a.aedat", records[np.argsort(records[:, 1], kind="stable")], "Davis346red" + header
    )
    monkeypatch.setattr("a2of_stream.recordings.formats.aedat2.records", partial(contents.records, count=97))
    recording = open_recording(tmp_path / "a.aedat", sensor_size=SIZE)
    samples = joined_imu(recording)
    assert samples["t_us"].tolist() == np.delete(times_us, 1).tolist()
    assert np.allclose(samples["acceleration_m_s2"], np.array([1 / 8, -1 / 4, 0]) * range_g * G_M_S2)
    assert np.allclose(samples["angular_velocity_rad_s"], np.radians([1 / 2, -1, 1 / 32768]) * range_deg_s)
    assert exposures_us(recording) == [EXPOSURE_US] * 6
    assert ["are assumed" in note for note in recording.notes] == [True] * (not settings)


def test_a_rolling_shutter_in_aedat2_is_exposed_from_each_pixels_reset_to_its_read(tmp_path, clip):
    records = clips.aedat2_records(dataclasses.replace(clip, images=clip.images[:1]))
    is_reset = (records[:, 0] & (1 << 31 | 3 << 10)) == 1 << 31
    is_signal = (records[:, 0] & (1 << 31 | 3 << 10)) == 1 << 31 | 1 << 10
    records[is_signal, 1] = records[is_reset, 1] + 300
    writers.write_aedat2(tmp_path / "a.aedat", records[np.argsort(records[:, 1], kind="stable")], "Davis346red")
    assert exposures_us(open_recording(tmp_path / "a.aedat", sensor_size=SIZE)) == [300]


def driver_messages(clip, imu_topics=("/dvs/imu",), **info):
    """What a DAVIS's driver publishes beside frames and events. The third exposure is lost, and some are early."""

    def messages(message, types):
        def vector(values):
            return types["geometry_msgs/msg/Vector3"](*values)

        orientation, zeros = types["geometry_msgs/msg/Quaternion"](0, 0, 0, 1), np.zeros(9)
        for t_us, acceleration, angular_velocity in imu_of(clip).tolist():
            fields = orientation, zeros, vector(angular_velocity), zeros, vector(acceleration), zeros
            yield from ((topic, *message("sensor_msgs/msg/Imu", t_us, *fields)) for topic in imu_topics)
        values = INTRINSICS.as_dict() | {"binning": (0, 0), "roi": (0, 0, 0, 0)} | info
        fields = [values["height"], values["width"], "plumb_bob", *(np.array(values[name], float) for name in "dkrp")]
        fields += [*values["binning"], types["sensor_msgs/msg/RegionOfInterest"](*values["roi"], False)]
        yield "/dvs/camera_info", *message("sensor_msgs/msg/CameraInfo", clip.times_us[0], *fields)
        for index in 0, 1, 3, 4, 5:
            yield "/dvs/exposure", clip.times_us[index] + 300 * (-1) ** index, types["std_msgs/msg/Int32"](3000 + index)

    return messages


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap"])
def test_a_bag_gives_its_drivers_imu_intrinsics_and_exposures(tmp_path, clip, storage):
    more = driver_messages(clip, ["/dvs/imu", "/base/imu"])
    recording = open_recording(clips.write_bag(tmp_path / "a", clip, storage, more=more))
    clips.assert_clip(recording, clip)
    assert np.array_equal(joined_imu(recording), imu_of(clip)) and recording.details["IMU topic"] == "/dvs/imu"
    assert recording.camera_info.as_dict() == INTRINSICS.as_dict()
    assert exposures_us(recording) == [3000, 3001, None, 3003, 3004, 3005] and recording.notes == []


def test_an_imu_that_the_host_stamped_is_brought_to_the_sensors_clock(tmp_path, clip):
    path = clips.write_bag(tmp_path / "a", clip, "mcap", "evt3", host_us=UNIX_US, more=driver_messages(clip))
    recording = open_recording(path)
    assert np.array_equal(joined_imu(recording), imu_of(clip))
    assert exposures_us(recording) == [3000, 3001, EXPOSURE_US, 3003, 3004, 3005]  # the lost one is the pulse's


def test_a_bag_opens_without_what_is_ambiguous_or_does_not_fit_and_says_so(tmp_path, clip):
    path = clips.write_bag(tmp_path / "a", clip, "mcap", more=driver_messages(clip, ["/a/imu", "/b/imu"], width=640))
    recording = open_recording(path)
    assert (recording.camera_info, list(recording.imu())) == (None, [])
    assert "--imu-topic" in recording.notes[0] and "is for 640×48 frames, but these are 64×48" in recording.notes[1]
    assert np.array_equal(joined_imu(open_recording(path, imu_topic="/b/imu")), imu_of(clip))
    with pytest.raises(InputError, match="no IMU topic '/c/imu'"):
        open_recording(path, imu_topic="/c/imu")


@pytest.mark.parametrize(
    ("image_topic", "info", "focal_lengths_and_centre"),
    [
        ("image_raw", {"k": [0] * 9}, None),
        (
            "image_raw",
            {"width": 200, "height": 100, "binning": (2, 1), "roi": (10, 5, 48, 128)},
            [35.25, 71.25, 10, 20],
        ),
        ("image_rect", {"p": [60, 0, 31, 0, 0, 61, 24, 0, 0, 0, 1, 0]}, [60, 61, 31, 24]),
    ],
)
def test_a_bags_intrinsics_are_those_of_its_images(tmp_path, clip, image_topic, info, focal_lengths_and_centre):
    path = clips.write_bag(tmp_path / "a", clip, image_topic=image_topic, more=driver_messages(clip, [], **info))
    recording = open_recording(path)
    found = recording.camera_info
    assert (found and found.k[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()) == focal_lengths_and_centre
    assert recording.notes == [] and (not found or found.d.any() == (image_topic == "image_raw"))


def write_ecd(folder, clip, columns=slice(None), calibration=(*PINHOLE, *DISTORTION)):
    samples = imu_of(clip)
    table = np.column_stack([samples["t_us"] / 1e6, samples["acceleration_m_s2"], samples["angular_velocity_rad_s"]])
    np.savetxt(clips.write_ecd(folder, clip) / "imu.txt", table[:, columns], header="timestamp ax ay az gx gy gz")
    (folder / "calib.txt").write_text(" ".join(map(str, calibration)))
    return folder


def test_the_event_camera_datasets_side_files(tmp_path, clip):
    recording = open_recording(write_ecd(tmp_path, clip))
    assert np.array_equal(joined_imu(recording), imu_of(clip))
    assert recording.camera_info.as_dict() == INTRINSICS.as_dict() and recording.notes == []


@pytest.mark.parametrize(
    ("columns", "calibration", "causes"),
    [
        ([0, 4, 5, 6, 1, 2, 3], [335, 335, 130, 99, 0, 0, 0, 0, 0], ["no gravity", "of 64×48 frames"]),
        ([0, 0, 1, 2, 3, 4, 5, 6], [70, 70, "cx"], ["not a table of t ax", "not a table of fx"]),
    ],
)
def test_side_files_of_another_layout_are_left_out_with_a_note(tmp_path, clip, columns, calibration, causes):
    recording = open_recording(write_ecd(tmp_path, clip, columns, calibration))
    assert not any(isinstance(packet, ImuBatch) for packet in recording) and recording.camera_info is None
    assert [cause in note for cause, note in zip(causes, recording.notes)] == [True, True]


def test_dsec_gives_its_exposures_and_the_intrinsics_of_the_frames_that_are_read(tmp_path, clip):
    file = test_dsec.write_sequence(tmp_path, clip) / "calibration/cam_to_cam.yaml"
    calibration = yaml.safe_load(file.read_text())
    sensor = {"camera_matrix": [56, 56, 34, 22], "distortion_coeffs": test_dsec.DISTORTION.tolist()}
    calibration["intrinsics"]["cam0"] = sensor | {"distortion_model": "radtan", "resolution": [64, 48]}
    file.write_text(yaml.safe_dump(calibration))
    lines = "".join(f"{t_us - 700 - n}, {t_us + 700 + n}\n" for n, t_us in enumerate(clip.times_us))
    heading = "# exposure_start_timestamp_us, exposure_end_timestamp_us\n"
    (tmp_path / "images/left/exposure_timestamps.txt").write_text(heading + lines)
    aligned, stored = open_recording(tmp_path), open_recording(tmp_path, tmp_path / "events/left/events.h5")
    assert exposures_us(aligned) == exposures_us(stored) == list(range(1400, 1412, 2))
    assert np.array_equal(aligned.camera_info.k, test_dsec.SENSOR_MATRIX)
    assert aligned.camera_info.d.tolist() == [*test_dsec.DISTORTION, 0]
    assert np.array_equal(stored.camera_info.k, test_dsec.matrix(*test_dsec.RECTIFIED["frame"]))
    assert not stored.camera_info.d.any()


def test_stamps_and_pulses_tell_the_exposure_where_they_have_both_of_its_ends(tmp_path, clip):
    pictures = clips.write_images(tmp_path / "pictures", clip, stamps=None)
    (tmp_path / "stamps.txt").write_text("".join(f"{t_us - 250} {t_us + 250}\n" for t_us in clip.times_us))
    assert exposures_us(open_recording(pictures, stamps=tmp_path / "stamps.txt")) == [500] * 6
    edges = clip.triggers(inverted=True)
    for triggers, expected in (edges[:5] + edges[6:], [4000, 4000, None, 4000, 4000, 4000]), (edges[::2], [None] * 6):
        writers.write_raw(tmp_path / "a.raw", clip.events, SIZE, "EVT3", triggers)
        assert exposures_us(open_recording(pictures, tmp_path / "a.raw")) == expected
