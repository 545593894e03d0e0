"""Stand-ins for a Prophesee camera behind OpenEB's HAL and behind neuromorphic-drivers. Both replay an EVT3 file.

The file is decoded by the `evt3` package, so that the product's own decoder can be the second opinion.
"""

import enum
import time
from collections import deque
from types import SimpleNamespace

import numpy as np

SERIAL, WIDTH, HEIGHT = "00050423", 1280, 720
EVENT_CD = np.dtype({"names": ["x", "y", "p", "t"], "formats": ["u2", "u2", "i2", "i8"], "offsets": [0, 2, 4, 8]})
EXT_TRIGGER = np.dtype(
    {"names": ["p", "t", "id"], "formats": ["i2", "i8", "i2"], "offsets": [0, 8, 16], "itemsize": 24}
)
POLARITY_EVENT = np.dtype([("t", "u8"), ("x", "u2"), ("y", "u2"), ("on", "?")])
TRIGGER_EVENT = np.dtype([("t", "u8"), ("id", "u1"), ("rising", "?")])


def records(dtype, *columns):
    array = np.zeros(len(columns[0]), dtype)
    for name, column in zip(dtype.names, columns):
        array[name] = column
    return array


def usb_buffers(path):
    """As (events, triggers, the time reached)."""
    import evt3

    buffers, reached_us = deque(), -1
    for events, edges in evt3.decode_file_batches_with_triggers(str(path), batch_bytes=16384):
        events = records(EVENT_CD, events.x, events.y, events.p, events.t)
        edges = records(EXT_TRIGGER, edges.value, edges.timestamp, edges.id)
        reached_us = int(max(events["t"].max(initial=reached_us), edges["t"].max(initial=reached_us)))
        buffers.append((events, edges, reached_us))
    return buffers


class Channel(enum.Enum):
    MAIN, AUX, LOOPBACK = range(3)


class HalDevice:
    """Every facility is this one object. When the buffers run out, the cable has been pulled."""

    def __init__(self, buffers, lacks=(), failure=None):
        self.buffers, self._lacks, self._failure = buffers, lacks, failure
        self.biases = dict.fromkeys(
            ["bias_diff", "bias_diff_on", "bias_diff_off", "bias_fo", "bias_hpf", "bias_refr"], 0
        )
        self.rate, self.limiting, self.channels, self.streaming = 20_000_000, False, set(), False
        self._callbacks, self._reached_us = {}, -1

    def __getattr__(self, getter):
        facility = {
            "geometry": SimpleNamespace(get_width=lambda: WIDTH, get_height=lambda: HEIGHT),
            "ll_biases": SimpleNamespace(get_all_biases=self.biases.copy, get=self.biases.get, set=self._set_bias),
            "erc_module": SimpleNamespace(
                set_cd_event_rate=lambda rate: setattr(self, "rate", min(rate, 320_000_000) // 5000 * 5000),
                get_cd_event_rate=lambda: self.rate,
                enable=lambda on: setattr(self, "limiting", on),
                is_enabled=lambda: self.limiting,
            ),
            "trigger_in": SimpleNamespace(enable=lambda channel: self.channels.add(channel) or channel == Channel.MAIN),
            "events_stream": SimpleNamespace(
                start=lambda: setattr(self, "streaming", True),
                stop=lambda: setattr(self, "streaming", False),
                poll_buffer=self._poll,
                get_latest_raw_data=self.buffers.popleft,
            ),
            "events_stream_decoder": SimpleNamespace(decode=self._decode, get_last_timestamp=lambda: self._reached_us),
            "event_cd_decoder": self._decoder("events"),
            "event_ext_trigger_decoder": self._decoder("triggers"),
        }[name := getter.removeprefix("get_i_")]
        return lambda: None if name in self._lacks else facility

    def _decoder(self, kind):
        return SimpleNamespace(add_event_buffer_callback=lambda callback: self._callbacks.update({kind: callback}))

    def _set_bias(self, name, value):
        if value > 140:
            raise RuntimeError(f"Invalid value {value} for bias {name}")
        if name != "bias_diff":
            self.biases[name] = value
        return name != "bias_diff"

    def _poll(self):
        assert self.streaming
        if not self.buffers and self._failure:
            raise RuntimeError(self._failure)
        return 1 if self.buffers else -1

    def _decode(self, buffer):
        events, edges, self._reached_us = buffer
        if len(events):
            self._callbacks["events"](events.copy())
        if len(edges) and Channel.MAIN in self.channels:
            self._callbacks["triggers"](borrowed := edges.copy())
            borrowed[:] = 0


def metavision_hal(device):
    """A module. With no device there is no camera."""
    serials = [f"Prophesee:hal_plugin_prophesee:{SERIAL}"] if device else []
    discovery = SimpleNamespace(list=serials.copy, open=lambda serial: device if serial in serials else None)
    return SimpleNamespace(DeviceDiscovery=discovery, I_TriggerIn=SimpleNamespace(Channel=Channel))


class DriversDevice:
    """Its names, settings and status are the real library's types."""

    def __init__(self, drivers, buffers, model="PROPHESEE_EVK4", overflows=None):
        self._drivers, self.buffers, self._name = drivers, buffers, drivers.Name[model]
        self._model, self._overflows = getattr(drivers, model.lower()), overflows or {}
        self.configuration, self.closed, self._count = None, False, 0

    def name(self):
        return self._name

    def serial(self):
        return SERIAL

    def properties(self):
        return self._model.Properties()

    def biases_bounds(self):
        return self._model.BiasesBounds(diff_on=self._model.Bounds(0, 140))

    def update_configuration(self, configuration):
        assert isinstance(configuration, self._model.Configuration) and configuration.serialize()
        self.configuration = configuration

    def clear_backlog(self, until):
        assert until == 0

    def close(self):
        self.closed = True

    def __next__(self):
        self._count += 1
        status = self._drivers.status
        if self._count % 5 == 0:  # the time-out
            return status.Status(time.time(), None), None
        if not self.buffers:
            raise RuntimeError("device disconnected")
        events, edges, reached_us = self.buffers.popleft()
        packet = self._drivers.Evt3Packet()
        packet.polarity_events = records(POLARITY_EVENT, *(events[name] for name in "txyp")) if len(events) else None
        packet.trigger_events = records(TRIGGER_EVENT, edges["t"], edges["id"], edges["p"]) if len(edges) else None
        packet.polarity_events_overflow_indices = self._overflows.get(self._count)
        return status.Status(time.time(), status.RingStatus(time.time(), 0, 1, False, reached_us, 0)), packet
