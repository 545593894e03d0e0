"""Stand-ins for a Prophesee camera behind OpenEB's HAL and behind neuromorphic-drivers. Both replay an EVT3 file.

The file is decoded by the `evt3` package, so that the product's own decoder can be the second opinion.
Each stand-in has a simulated host clock, `now_us`: a buffer arrives when that reaches the buffer's last time.
"""

import copy
import enum
from collections import deque
from types import SimpleNamespace

import numpy as np
from numpy.lib.stride_tricks import as_strided

SERIAL, WIDTH, HEIGHT = "00050423", 1280, 720
EVENT_CD = np.dtype({"names": ["x", "y", "p", "t"], "formats": ["u2", "u2", "i2", "i8"], "offsets": [0, 2, 4, 8]})
EXT_TRIGGER = np.dtype(
    {"names": ["p", "t", "id"], "formats": ["i2", "i8", "i2"], "offsets": [0, 8, 16], "itemsize": 24}
)
POLARITY_EVENT = np.dtype([("t", "u8"), ("x", "u2"), ("y", "u2"), ("on", "?")])
TRIGGER_EVENT = np.dtype([("t", "u8"), ("id", "u1"), ("rising", "?")])
EVENTS_PER_CALLBACK = 320
NUMPY_2_STRIDE = 16  # pybind11 2.11 takes a structured dtype's flags for its item size
WRAP_US = 1 << 24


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


def steady_buffers(period_us, count):
    """Buffers of ten events each, evenly spread in time."""
    buffers = deque()
    for t_us in np.arange(10 * count).reshape(count, 10) * period_us // 10:
        events = records(EVENT_CD, t_us % WIDTH, t_us % HEIGHT, t_us % 2, t_us)
        buffers.append((events, np.empty(0, EXT_TRIGGER), int(t_us[-1])))
    return buffers


class Channel(enum.Enum):
    MAIN, AUX, LOOPBACK = range(3)


class HalDevice:
    """Every facility is this one object. Its queue has no bound. When the buffers run out, the cable is pulled."""

    def __init__(self, buffers, lacks=(), failure=None, decoding_us=0, limiting=False, edges_per_callback=1):
        self.buffers, self._lacks, self._failure = buffers, lacks, failure
        self._decoding_us, self._edges_per_callback = decoding_us, edges_per_callback
        self.now_us = 0
        self.biases = dict.fromkeys(
            ["bias_diff", "bias_diff_on", "bias_diff_off", "bias_fo", "bias_hpf", "bias_refr"], 0
        )
        self.rate, self.limiting, self.channels, self.streaming = 20_000_000, limiting, set(), False
        self._callbacks, self._reached_us, self._undecoded = {}, -1, 0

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
                get_latest_raw_data=self._take,
            ),
            "events_stream_decoder": SimpleNamespace(decode=self._decode, get_last_timestamp=lambda: self._reached_us),
            "event_cd_decoder": SimpleNamespace(
                add_event_buffer_callback=lambda callback: self._callbacks.update(events=lambda a: callback(a.copy())),
                add_event_buffer_nocopy_callback=lambda callback: self._callbacks.update(events=callback),
            ),
            "event_ext_trigger_decoder": SimpleNamespace(
                add_event_buffer_callback=lambda callback: self._callbacks.update(edges=callback)
            ),
        }[name := getter.removeprefix("get_i_")]
        return lambda: None if name in self._lacks else facility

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
        if not self.buffers:
            return -1
        *_, arrival_us = self.buffers[0]
        has_arrived = arrival_us <= self.now_us
        self.now_us = max(self.now_us, arrival_us)
        return int(has_arrived)

    def _take(self):
        self._undecoded += 1
        return self.buffers.popleft()

    def _decode(self, buffer):
        events, edges, reached_us = buffer
        if self._undecoded > 1:  # after a gap the time is stale, up to the next word that tells it
            events["t"][:3] = self._reached_us
        self._reached_us, self._undecoded = reached_us, 0
        self.now_us += self._decoding_us
        _call_back(self._callbacks["events"], events, EVENTS_PER_CALLBACK)
        if Channel.MAIN in self.channels:
            _call_back(self._callbacks["edges"], edges, self._edges_per_callback)


def _call_back(callback, array, most):
    """With views of memory that the decoder then uses again."""
    for start in range(0, len(array), most):
        part = array[start : start + most]
        memory = np.full(part.nbytes, 0xFF, np.uint8).view(part.dtype)  # nothing clears the padding
        for name in part.dtype.names:
            memory[name] = part[name]
        callback(as_strided(memory, strides=[NUMPY_2_STRIDE]))
        memory[:] = 0


def metavision_hal(device):
    """A module. With no device there is no camera."""
    serials = [f"Prophesee:hal_plugin_prophesee:{SERIAL}"] if device else []
    discovery = SimpleNamespace(list=serials.copy, open=lambda serial: device if serial in serials else None)
    return SimpleNamespace(DeviceDiscovery=discovery, I_TriggerIn=SimpleNamespace(Channel=Channel))


class DriversDevice:
    """Its names, settings and status are the real library's types. It streams from `open`, into a ring."""

    def __init__(self, drivers, buffers, model="PROPHESEE_EVK4", overflows=None, decoding_us=0, ring_length=4096):
        self._drivers, self.buffers, self._name = drivers, buffers, drivers.Name[model]
        self._model, self._overflows = getattr(drivers, model.lower()), overflows or {}
        self._decoding_us, self._ring_length = decoding_us, ring_length
        self.configuration, self.closed, self.opened_by = None, True, None
        self.now_us = self._decoded_us = buffers[0][2] - 1 if buffers else 0
        self._ring, self._overflowed, self._count = deque(), False, 0

    def open(self, configuration=None, iterator_timeout=None, serial=None, address=None):
        if not self.closed:
            raise RuntimeError("Resource busy")
        self.configuration = copy.deepcopy(configuration) or self._model.Configuration()
        assert isinstance(self.configuration, self._model.Configuration) and self.configuration.serialize()
        self.closed, self.opened_by = False, serial or address
        self._timeout_us = round(iterator_timeout * 1e6)
        return self

    def name(self):
        return self._name

    def serial(self):
        return SERIAL

    def properties(self):
        return self._model.Properties()

    def biases_bounds(self):
        return self._model.BiasesBounds(diff_on=self._model.Bounds(0, 140))

    def update_configuration(self, configuration):
        """The rate limiter is written only by `open`."""
        self.configuration.biases = configuration.biases

    def clear_backlog(self, until):
        assert until == 0
        while self._ring:
            self._decode(*self._ring.popleft()[0])

    def close(self):
        self.closed = True

    def wait(self, duration_us):
        self.now_us += duration_us
        while self.buffers and self.buffers[0][2] <= self.now_us:
            buffer = self.buffers.popleft()
            is_full = len(self._ring) == self._ring_length
            if not is_full:
                self._ring.append((buffer, self._overflowed))
            self._overflowed = is_full

    def _decode(self, events, edges, reached_us):
        """The stream has 24 bits of time, and the decoder ignores a step of half that range or more."""
        step_us = (reached_us - self._decoded_us) % WRAP_US
        if step_us < WRAP_US // 2:
            self._decoded_us += step_us
            events["t"] += self._decoded_us - reached_us
        else:
            events["t"] = self._decoded_us
        return events, edges

    def __next__(self):
        status, packet = self._drivers.status, self._drivers.Evt3Packet()
        packet.polarity_events = packet.trigger_events = packet.polarity_events_overflow_indices = None
        if not self._ring:
            if not self.buffers:
                raise RuntimeError("device disconnected")
            self.wait(min(self.buffers[0][2] - self.now_us, self._timeout_us))
        if not self._ring:
            return status.RawStatus(self.now_us / 1e6, None), packet
        buffer, after_overflow = self._ring.popleft()
        events, edges = self._decode(*buffer)
        self.wait(self._decoding_us)
        self._count += 1
        if len(events):
            packet.polarity_events = records(POLARITY_EVENT, *(events[name] for name in "txyp"))
            indices = np.zeros(1, np.uint64) if after_overflow else None
            packet.polarity_events_overflow_indices = self._overflows.get(self._count, indices)
        if len(edges):
            packet.trigger_events = records(TRIGGER_EVENT, edges["t"], edges["id"], edges["p"])
        ring = status.RingStatus(buffer[2] / 1e6, len(self._ring), 1, False, self._decoded_us, 0)
        return status.Status(self.now_us / 1e6, ring), packet
