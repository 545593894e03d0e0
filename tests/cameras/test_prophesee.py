"""The two ways to a Prophesee camera: `metavision` and `neuromorphic`."""

import json
import os
import sys
from collections import deque
from itertools import pairwise

import numpy as np
import pytest

from a2of_stream.cameras import devices, metavision, neuromorphic
from a2of_stream.capture import producer
from a2of_stream.capture.encoding import decode
from a2of_stream.capture.ring import RingReader, new_memory
from a2of_stream.errors import DeviceError, InputError
from a2of_stream.packets import EventBatch, EventLoss, Trigger, make_events
from a2of_stream.recordings import open_recording
from tests.cameras.fakes import prophesee as fake
from tests.cameras.fakes.reading import all_events, only, section
from tests.recordings.event_writers import write_raw

pytest.importorskip("evt3")
WRAP_US = fake.WRAP_US
EDGES = [Trigger(WRAP_US - 50_000 + 10_007 * n, n % 2 == 0) for n in range(10)]


@pytest.fixture(scope="module")
def across_the_wrap(tmp_path_factory):
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("raw") / "wrap.raw"
    t_us = np.sort(random.integers(WRAP_US - 60_000, WRAP_US + 60_000, 20_000))
    events = make_events(t_us, *random.integers(0, [40, 30, 2], (len(t_us), 3)).T)
    write_raw(path, events, (fake.HEIGHT, fake.WIDTH), "EVT3", EDGES)
    return path, events


@pytest.fixture
def open_metavision(monkeypatch):
    def open_metavision(buffers=None, device=None, present=True, **settings):
        device = fake.HalDevice(buffers or deque(), **(device or {}))
        monkeypatch.setitem(sys.modules, "metavision_hal", fake.metavision_hal(present and device))
        monkeypatch.setattr(metavision, "host_now_us", lambda: device.now_us)
        return section(metavision.MetavisionSettings, **settings).open(), device

    return open_metavision


@pytest.fixture
def plug_in(monkeypatch, tmp_path):
    """A camera behind neuromorphic-drivers. The models in `others` are listed before it."""
    drivers = pytest.importorskip("neuromorphic_drivers")

    def plug_in(buffers, device=None, present=True, error=None, others=()):
        device = fake.DriversDevice(drivers, buffers or deque(), **(device or {}))
        usb = drivers.Connection.USB_SUPER
        listed = [drivers.ListedDevice(drivers.Name[model], usb, "", "00000411", None) for model in others]
        listed.append(drivers.ListedDevice(device.name(), usb, "", None if error else fake.SERIAL, error))
        (tmp_path / "2-1").mkdir(exist_ok=True)
        (tmp_path / "2-1/idVendor").write_text("04b4\n")
        (tmp_path / "2-1/idProduct").write_text("00f5\n" if present else "6570\n")
        monkeypatch.setattr(neuromorphic, "USB_DEVICES", tmp_path)
        monkeypatch.setattr(drivers, "list_devices", lambda: listed if present else pytest.fail("it searched"))
        monkeypatch.setattr(drivers, "open", device.open)
        return device

    return plug_in


@pytest.fixture
def open_neuromorphic(plug_in):
    def open_neuromorphic(buffers=None, device=None, present=True, error=None, others=(), **settings):
        device = plug_in(buffers, device, present, error, others)
        return section(neuromorphic.NeuromorphicSettings, **settings).open(), device

    return open_neuromorphic


@pytest.fixture(params=["open_metavision", "open_neuromorphic"])
def open_sensor(request):
    return request.getfixturevalue(request.param)


def until_unplugged(source, message="unplugged|disconnected"):
    packets = []
    source.start()
    with pytest.raises(DeviceError, match=message):
        while True:
            packets += source.read()
    source.close()
    assert all(batch.events["t_us"].max(initial=0) <= batch.until_us for batch in only(EventBatch, packets))
    return packets


def test_real_events_come_whole(open_sensor, recordings):
    source, _ = open_sensor(fake.usb_buffers(recordings / "formats/evt3.raw"))
    assert source.sensor_size == (720, 1280) and fake.SERIAL in source.name
    events = all_events(until_unplugged(source))
    expected = all_events(list(open_recording(recordings / "formats/evt3.raw", sensor_size="1280x720").events()))
    assert len(events) > 200_000 and np.array_equal(events, expected)


def test_events_and_edges_keep_their_times_across_the_wrap(open_sensor, across_the_wrap):
    path, events = across_the_wrap
    packets = until_unplugged(open_sensor(fake.usb_buffers(path))[0])
    assert np.array_equal(all_events(packets), events) and only(Trigger, packets) == EDGES


def test_hot_pixels_are_masked_and_the_trigger_input_can_be_off(open_sensor, across_the_wrap):
    path, events = across_the_wrap
    packets = until_unplugged(open_sensor(fake.usb_buffers(path), hot_pixels=[[3, 7]], trigger_input=False)[0])
    hot = (events["x"] == 3) & (events["y"] == 7)
    assert hot.any() and np.array_equal(all_events(packets), events[~hot]) and not only(Trigger, packets)


def test_a_short_silence_is_waited_out(open_sensor):
    packets = until_unplugged(open_sensor(fake.steady_buffers(period_us=200_000, count=5))[0])
    assert all_events(packets)["t_us"].tolist() == list(range(0, 1_000_000, 20_000))
    assert not only(EventLoss, packets)


def test_an_overload_is_reported_as_loss_and_the_latency_stays_bounded(open_sensor):
    source, device = open_sensor(fake.steady_buffers(period_us=10_000, count=400), {"decoding_us": 20_000})
    source.start()
    packets = []
    while device.now_us < 3_500_000:
        packets += (latest := source.read())
        assert all(device.now_us - batch.until_us < 600_000 for batch in only(EventBatch, latest))
    ends = [index for index, packet in enumerate(packets) if packet == EventLoss()]
    runs_us = [all_events(packets[start:end])["t_us"] for start, end in pairwise([0, *ends, None])]
    assert len(ends) == 3 and all(set(np.diff(run_us)) == {1000} for run_us in runs_us)


def test_a_burst_that_can_be_caught_up_with_loses_nothing(open_sensor):
    packets = until_unplugged(open_sensor(fake.steady_buffers(10_000, 40), {"decoding_us": 20_000})[0])
    assert len(all_events(packets)) == 400 and not only(EventLoss, packets)


def test_no_camera_is_two_lines(open_sensor):
    with pytest.raises(InputError, match=r"^no \w+ camera was found\n.*simulated_rig.yaml`.$"):
        open_sensor(present=False)
    with pytest.raises(InputError, match=f"serial number 7 was found\nConnected: .*{fake.SERIAL}"):
        open_sensor(serial="7")


@pytest.mark.parametrize(
    ("biases", "message"), [({"diff_on": 500}, "refused.*500"), ({"dif_on": 1}, "did you mean '(bias_)?diff_on'")]
)
def test_a_refused_bias_is_an_error(open_sensor, biases, message):
    with pytest.raises(InputError, match=message):
        open_sensor(biases=biases)


def test_metavision_settings_reach_the_camera(open_metavision):
    source, device = open_metavision(serial=fake.SERIAL, biases={"diff_on": 20, "bias_fo": -5}, max_events_per_s=5e6)
    assert (device.biases["bias_diff_on"], device.biases["bias_fo"]) == (20, -5)
    assert (device.rate, device.limiting, device.channels) == (5_000_000, True, {fake.Channel.MAIN})
    assert source.name.endswith("at most 5 M events/s")
    assert metavision.discover() == [f"Prophesee Prophesee:hal_plugin_prophesee:{fake.SERIAL}"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"biases": {"diff": 5}}, "refused biases.diff: 5; it reports 0"),
        ({"max_events_per_s": 1e9}, "refused max_events_per_s"),
        ({"max_events_per_s": 1e6, "device": {"lacks": ["erc_module"]}}, "does not support max_events_per_s"),
        ({"trigger_input": True, "device": {"lacks": ["trigger_in"]}}, "does not support trigger_input"),
    ],
)
def test_metavision_reads_settings_back(open_metavision, settings, message):
    with pytest.raises(InputError, match=message):
        open_metavision(**settings)


def test_metavision_needs_no_trigger_input_and_reports_a_usb_failure(open_metavision):
    source, device = open_metavision(device={"lacks": ["trigger_in"], "failure": "LibUSB connection error"})
    assert until_unplugged(source, "failed: LibUSB connection error") == [] and not device.streaming


def test_metavision_has_no_rate_limit_unless_it_is_asked_for(open_metavision):
    assert not open_metavision(device={"limiting": True})[1].limiting


def test_metavision_edges_survive_the_wrong_strides_of_its_bindings(open_metavision, across_the_wrap):
    source, _ = open_metavision(fake.usb_buffers(across_the_wrap[0]), {"edges_per_callback": 3})
    assert only(Trigger, until_unplugged(source)) == EDGES


def test_a_missing_sdk_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "metavision_hal", None)
    with pytest.raises(InputError, match=r"cannot import metavision_hal.*\nInstall OpenEB"):
        metavision.MetavisionSettings().open()


@pytest.mark.parametrize("model", ["PROPHESEE_EVK4", "PROPHESEE_EVK3_HD", "CENTURYARKS_VGA"])
def test_neuromorphic_settings_reach_the_camera(open_neuromorphic, model):
    source, device = open_neuromorphic(device={"model": model}, biases={"bias_diff_on": 20}, max_events_per_s=20e6)
    limiter = device.configuration.rate_limiter
    assert device.configuration.biases.diff_on == 20
    assert limiter.maximum_events_per_period / limiter.reference_period_us == 20
    assert neuromorphic.discover() == [source.name.partition(",")[0]]


def test_neuromorphic_names_what_it_cannot_do(open_neuromorphic):
    with pytest.raises(InputError, match="does not support max_events_per_s"):
        open_neuromorphic(device={"model": "LUCID_TRITON"}, max_events_per_s=1e6)
    with pytest.raises(InputError, match=r"cannot open Prophesee EVK4: Access denied\n.*udev"):
        open_neuromorphic(error="Access denied")


def test_neuromorphic_marks_where_events_were_lost(open_neuromorphic, across_the_wrap):
    path, events = across_the_wrap
    source, device = open_neuromorphic(fake.usb_buffers(path), {"overflows": {1: np.array([100], np.uint64)}})
    packets = until_unplugged(source)
    assert len(all_events(packets[: packets.index(EventLoss())])) == 100
    assert len(only(EventLoss, packets)) == 1 and np.array_equal(all_events(packets), events) and device.closed


def test_neuromorphic_takes_a_clock_that_stands_still_for_a_failure(open_neuromorphic, monkeypatch):
    monkeypatch.setattr(devices, "SILENCE_S", 0)
    buffers = fake.steady_buffers(period_us=10_000, count=3)
    source, _ = open_neuromorphic(deque([buffers[0]] * 3))
    assert len(all_events(until_unplugged(source, "has sent nothing"))) == 10


class SlowParent:
    """A producer's control connection. It says "go" after an engine's build, and "stop" a little later."""

    def __init__(self, device, settings, go_us):
        order = {"module": type(settings).__module__, "name": type(settings).__name__, "settings": "{}"}
        self._device, self._messages = device, deque([(0, order), (go_us, "go"), (go_us + 200_000, "stop")])

    def poll(self, timeout_s=0):
        self._device.wait(round(timeout_s * 1e6))
        return self._device.now_us >= self._messages[0][0]

    def recv_bytes(self):
        due_us, message = self._messages.popleft()
        self._device.wait(max(due_us - self._device.now_us, 0))
        return json.dumps(message)

    def send_bytes(self, message):
        assert "opened" in json.loads(message)


def test_neuromorphic_keeps_the_time_while_an_engine_is_built(plug_in):
    device = plug_in(fake.steady_buffers(period_us=10_000, count=1300), {"ring_length": 100})
    frame_memory, event_memory, eventfd = handles = new_memory(), new_memory(), os.eventfd(0)
    parent = SlowParent(device, neuromorphic.NeuromorphicSettings(), go_us=12_000_000)
    producer._produce(parent, frame_memory, event_memory, eventfd)
    packets = [decode(record.label, record.payload) for record in RingReader(event_memory).read(sys.maxsize)]
    for handle in handles:
        os.close(handle)
    t_us = all_events(packets)["t_us"]
    assert 12_000_000 <= t_us[0] < 12_100_000 and set(np.diff(t_us)) == {1000}
    assert not only(EventLoss, packets)


def test_neuromorphic_opens_an_address_and_checks_the_serial_there(open_neuromorphic):
    triton = {"device": {"model": "LUCID_TRITON"}, "address": "192.0.2.1"}
    assert open_neuromorphic(serial=fake.SERIAL, **triton)[1].opened_by == "192.0.2.1"
    with pytest.raises(InputError, match=f"serial number 7 was found\nConnected: {fake.SERIAL}"):
        open_neuromorphic(serial="7", **triton)


@pytest.mark.parametrize(("model", "kind"), [("INIVATION_DAVIS346", "davis"), ("INIVATION_DVXPLORER", "dvxplorer")])
def test_neuromorphic_leaves_inivation_cameras_to_their_own_sources(open_neuromorphic, model, kind):
    assert open_neuromorphic(others=[model])[1].opened_by == fake.SERIAL
    with pytest.raises(InputError, match=f"set `events.kind` to {kind}"):
        open_neuromorphic(device={"model": model})
