from datetime import timedelta

import dv_processing as dv
import numpy as np
import pytest

from a2of_stream.cameras import devices
from a2of_stream.cameras.davis import DavisSettings
from a2of_stream.cameras.inivation import discover
from a2of_stream.config import EventSourceSettings
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import EventBatch, Frame, FrameFormat, ImuBatch, Trigger
from tests.cameras.fakes import inivation as fake
from tests.cameras.fakes.reading import all_events, at_least, only, read_until, section
from tests.robot_clips import joined_imu


@pytest.fixture
def plug(tmp_path):
    (tmp_path / "plug").touch()
    return tmp_path / "plug"


@pytest.fixture
def open_davis(plug, monkeypatch):
    opened = []

    def open_davis(camera=None, **settings):
        monkeypatch.setattr(dv.io.camera, "DAVIS", fake.stand_in(plug, **(camera or {})))
        opened.append(section(DavisSettings, **settings).open())
        return opened[-1]

    yield open_davis
    for source in opened:
        source.close()


@pytest.fixture
def open_as_events(plug, monkeypatch):
    opened = []

    def open_as_events(kind, camera=None, **settings):
        name, model = {"davis": ("DAVIS", "DAVIS346"), "dvxplorer": ("DVXplorer", "DVXplorer")}[kind]
        monkeypatch.setattr(dv.io.camera, name, fake.stand_in(plug, model=model, **(camera or {})))
        opened.append(section(EventSourceSettings, kind=kind, **settings).open())
        return opened[-1]

    yield open_as_events
    for source in opened:
        source.close()


def stream(source, enough):
    source.start()
    return read_until(source, enough)


@pytest.mark.parametrize(("sensor", "setting", "channels"), [(False, True, 1), (True, True, 3), (True, False, 1)])
def test_frames_come_bit_for_bit_as_rgb_at_mid_exposure(open_davis, sensor, setting, channels):
    source = open_davis({"colour": sensor}, colour=setting)
    assert source.frame_format == FrameFormat(fake.HEIGHT, fake.WIDTH, channels)
    assert (source.name, source.sensor_size) == ("DAVIS346_00000411", (fake.HEIGHT, fake.WIDTH))
    for index, frame in enumerate(only(Frame, stream(source, at_least(2, Frame)))):
        sent = fake.bgr_image(index, channels == 3)
        assert np.array_equal(frame.image, sent[..., ::-1] if channels == 3 else sent)
        assert frame.t_us == fake.START_US + index * fake.INTERVAL_US + fake.EXPOSURE_US // 2
        assert frame.exposure_us == fake.EXPOSURE_US


def test_events_come_whole_and_frame_signals_are_no_triggers(open_davis):
    packets = stream(open_davis(), lambda packets: len(all_events(packets)) >= 120 and only(Frame, packets))
    assert all_events(packets)[:120].tolist() == [event for tick in range(30) for event in fake.tick_events(tick)]
    assert not only(Trigger, packets)
    batches = only(EventBatch, packets)
    assert all(batch.events["t_us"].max(initial=0) <= batch.until_us for batch in batches)
    assert np.all(np.diff([batch.until_us for batch in batches]) >= 0)


@pytest.mark.parametrize("kind", ["davis", "dvxplorer"])
def test_the_event_camera_of_a_rig_gives_both_edges_and_no_frames(open_as_events, kind):
    source = open_as_events(kind)
    packets = stream(source, lambda packets: len(all_events(packets)) >= 120 and len(only(Trigger, packets)) >= 2)
    assert all_events(packets)[:4].tolist() == fake.tick_events(0)
    assert only(Trigger, packets)[:2] == [Trigger(fake.START_US + 12_000, True), Trigger(fake.START_US + 16_000, False)]
    assert source.frame_format is None and not only(Frame, packets)
    assert not source._camera.settings.get("FramesRunning")


@pytest.mark.parametrize("kind", ["davis", "dvxplorer"])
def test_every_imu_sample_comes_in_the_si_units_that_the_library_would_give(open_as_events, kind):
    samples = joined_imu(stream(open_as_events(kind), at_least(3, ImuBatch)))
    sent = [dv.IMU(*values, 0, 0, 0) for tick in range(len(samples) // 2) for values in fake.tick_imu(tick)]
    assert samples["t_us"].tolist() == [one.timestamp for one in sent]
    assert np.allclose(samples["acceleration_m_s2"], [one.getAccelerations() for one in sent])
    assert np.allclose(samples["angular_velocity_rad_s"], [one.getAngularVelocities() for one in sent])


def test_the_trigger_input_can_be_off_and_is_read_back(open_as_events):
    source = open_as_events("davis", trigger_input=False)
    assert not source._camera.settings["DetectorRunning"]
    source.close()
    with pytest.raises(InputError, match="refused trigger_input"):
        open_as_events("davis", {"ignores": ["DetectorFallingEdges"]})


def test_a_davis_that_gives_no_frames_takes_no_exposure(open_as_events):
    with pytest.raises(InputError, match="unknown key 'exposure_us'"):
        open_as_events("davis", exposure_us=4000)


def test_a_dvxplorer_is_read_out_fast_and_takes_its_thresholds(open_as_events):
    source = open_as_events("dvxplorer", biases={"On": 5, "off": 12})
    registers = source._camera.settings
    assert registers["ReadoutFPS"] == fake.REAL_DVXPLORER.ReadoutFPS.VARIABLE_5000
    assert (registers["ContrastThresholdOn"], registers["ContrastThresholdOff"]) == (5, 12)
    source.close()
    with pytest.raises(InputError, match=r"refused biases\.On: 5; it reports 9"):
        open_as_events("dvxplorer", {"ignores": ["ContrastThresholdOn"]}, biases={"On": 5})


def test_a_still_scene_says_how_far_time_has_got(open_davis):
    def passed_a_frame(packets):
        return any(batch.until_us > fake.START_US + 10_000 for batch in only(EventBatch, packets))

    assert len(all_events(stream(open_davis({"still": True}), passed_a_frame))) == 0


@pytest.mark.parametrize("still", [False, True])
def test_a_clock_reset_shows_in_the_batches(open_davis, still):
    source = open_davis({"reset_at_tick": 10, "still": still}, noise_filter_us=500)
    packets = stream(source, lambda packets: any(b.until_us < fake.START_US - 1e6 for b in only(EventBatch, packets)))
    assert all(batch.events["t_us"].max(initial=0) <= batch.until_us for batch in only(EventBatch, packets))


def test_the_noise_filter_and_the_mask_remove_events(open_davis):
    source = open_davis(noise_filter_us=500, hot_pixels=[[6, 7]])
    events = all_events(stream(source, lambda packets: len(all_events(packets)) >= 20))
    assert set(zip(events["x"].tolist(), events["y"].tolist())) == {(7, 7)}


@pytest.mark.parametrize(
    ("model", "family"), [("DAVIS346", "Davis346"), ("DAVIS240C", "Davis240"), ("CDAVIS", "CDavis")]
)
def test_settings_reach_the_camera(open_davis, model, family):
    open_davis({"model": model}, serial=fake.SERIAL, exposure_us=3000, fps=20, biases={"on": [5, 99]})
    registers = dv.io.camera.DAVIS.settings
    assert registers["AutoExposure"] is False
    assert registers["ExposureDuration"] == timedelta(milliseconds=3)
    assert registers["FrameInterval"] == timedelta(milliseconds=50)
    assert registers[getattr(fake.REAL, f"{family}BiasCF").On] == (5, 99)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"exposure_us": 3000}, "refused exposure_us: 3000; it reports 0"),
        ({"fps": 100}, "refused fps: 100.0; it reports 25.0"),
        ({"biases": {"Diff": [4, 39]}}, r"refused biases.Diff: \[4, 39\]"),
        ({"biases": {"Refactory": [4, 39]}}, "did you mean 'Refractory'"),
        ({"biases": {"On": [8, 0]}}, "biases.On: .* less than or equal to 7"),
        ({"exposure_us": 50_000, "fps": 25}, "longer than a frame"),
        ({"hot_pixels": [[64, 0]]}, "outside the sensor"),
        ({"serial": "7"}, "serial number 7 was found\nConnected: 00000411"),
    ],
)
def test_a_refused_setting_is_an_error(open_davis, settings, message):
    with pytest.raises(InputError, match=message):
        open_davis({"ignores": ["ExposureDuration", "FrameInterval", "Davis346BiasCoarseFine"]}, **settings)


def test_a_second_open_is_refused_until_the_first_closes(open_davis):
    first = open_davis()
    with pytest.raises(InputError, match=r"device is busy\nClose any other program that uses it.$"):
        open_davis()
    first.close()
    assert open_davis().name == first.name


def test_discovery_lists_both_models(plug, monkeypatch):
    monkeypatch.setattr(dv.io.camera, "DAVIS", fake.stand_in(plug))
    monkeypatch.setattr(dv.io.camera, "DVXplorer", fake.stand_in(plug, model="DVXplorer"))
    assert discover() == ["DAVIS 00000411", "DVXplorer 00000411"]


def test_no_camera_is_two_lines(open_davis, plug):
    plug.unlink()
    with pytest.raises(InputError) as error:
        open_davis()
    found, advice = str(error.value).splitlines()
    assert found == "no DAVIS camera was found"
    assert "simulator.yaml" in advice


def test_unplugging_is_a_device_error(open_davis, plug):
    source = open_davis()
    stream(source, at_least(1, Frame))
    plug.unlink()
    with pytest.raises(DeviceError, match="was unplugged"):
        read_until(source, lambda _: False)


def test_silence_is_a_device_error(monkeypatch):
    monkeypatch.setattr(devices, "SILENCE_S", 0)
    watchdog = devices.Watchdog("camera")
    watchdog.check(False)  # still starting
    watchdog.check(True)
    with pytest.raises(DeviceError, match="has sent nothing"):
        watchdog.check(False)
