"""A stand-in for a DAVIS or a DVXplorer. Its data are dv-processing's own objects, sent through its loopback sockets.

It is plugged in while the file `plug` exists, and a lock on that file refuses a second open from any process. The
writers have a process of their own, because one that is destroyed waits for a thread that waits for the GIL.
"""

import fcntl
import json
import os
import select
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import dv_processing as dv
import numpy as np

REAL, REAL_DVXPLORER = dv.io.camera.DAVIS, dv.io.camera.DVXplorer
SERIAL = "00000411"
WIDTH, HEIGHT = 64, 48
START_US, TICK_US, INTERVAL_US, EXPOSURE_US = 1_700_000_000_000_000, 2000, 40_000, 4000
GETTERS = ("getNextEventBatch", "getNextFrame", "getNextImuBatch", "getNextTriggerBatch")


def bgr_image(index, colour):
    image = np.random.default_rng(index).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    return image if colour else image[..., 0].copy()


def tick_events(tick):
    """Three neighbours in a row, and one lone event that a noise filter removes: (t, x, y, on)."""
    t_us = START_US + tick * TICK_US
    lone = (t_us + 900, 10 + 3 * (tick % 16), 30, False)
    return [(t_us + 100 * step, 5 + step, 7, True) for step in range(3)] + [lone]


def tick_imu(tick):
    """A sample a millisecond, in the library's units: (t, °C, acceleration in g, angular velocity in °/s)."""
    times_us = START_US + tick * TICK_US + np.array([0, 1000])
    return [(t_us, 28.5, 0.03125, -1.0, 0.25, 90.0, -0.5, float(tick)) for t_us in times_us.tolist()]


def stand_in(plug, *, colour=False, still=False, model="DAVIS346", reset_at_tick=None, ignores=()):
    """A class to put in the place of `dv.io.camera.DAVIS`, or of `DVXplorer` if that is the model."""
    plug, real = Path(plug), REAL_DVXPLORER if model == "DVXplorer" else REAL
    registers = {"CameraName": f"{model}_{SERIAL}", "EventResolution": (WIDTH, HEIGHT)}
    registers |= dict.fromkeys(["DetectorRunning", "DetectorRisingEdges", "DetectorFallingEdges"], False)
    if real is REAL:
        registers |= {"FrameInterval": timedelta(microseconds=INTERVAL_US), "ExposureDuration": timedelta(0)}
        registers |= {"FrameResolution": (WIDTH, HEIGHT), "FramesRunning": True}
        registers["SensorModel"] = REAL.SensorModel.__members__[model]
        registers["PixelArrangementFrames"] = dv.PixelArrangement.RGBG if colour else dv.PixelArrangement.MONO
    else:
        registers |= {"ReadoutFPS": real.ReadoutFPS.VARIABLE_5000, "ContrastThresholdOn": 9, "ContrastThresholdOff": 9}

    class StandIn:
        ColorMode, Davis240BiasCF = REAL.ColorMode, REAL.Davis240BiasCF
        Davis346BiasCF, CDavisBiasCF = REAL.Davis346BiasCF, REAL.CDavisBiasCF
        ReadoutFPS = REAL_DVXPLORER.ReadoutFPS
        settings, _server = registers, None

        @staticmethod
        def findDevices():
            return [SimpleNamespace(serialNumber=SERIAL)] if plug.exists() else []

        def __init__(self, descriptor):
            self._lock = plug.open()
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise RuntimeError("usb.hpp(1): open()\nRuntimeError: device is busy\nStacktrace:\n 0# 0x0") from None
            self._readers = {}

        def __del__(self):
            self._lock.close()
            if self._server:
                self._server.communicate()

        def setEventsRunning(self, running):
            """This begins all streams, with the settings as they are now."""
            if not running:
                return
            edges = [edge for edge in ("Rising", "Falling") if registers[f"Detector{edge}Edges"]]
            in_colour = registers.get("ColorMode") == REAL.ColorMode.DEFAULT
            sends = [registers.get("FramesRunning"), in_colour, edges if registers["DetectorRunning"] else []]
            command = [sys.executable, __file__, json.dumps([str(plug), *sends, still, reset_at_tick])]
            self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            ports = json.loads(self._server.stdout.readline())
            self._readers = {getter: dv.io.NetworkReader("127.0.0.1", port) for getter, port in zip(GETTERS, ports)}

        def isRunning(self):
            return self._readers["getNextEventBatch"].isRunning()

        def __getattr__(self, method):
            getattr(real, method)  # only what the library has
            if method in GETTERS:
                return getattr(self._readers[method], method) if self._readers else lambda: None
            register = method.removeprefix("is").removeprefix("get").removeprefix("set")
            if "Bias" in register:
                if register.removesuffix("BiasCoarseFine").upper() not in model:
                    raise RuntimeError("this bias belongs to another sensor")
                if method.startswith("get"):
                    return lambda bias: registers.get(bias, (0, 0))
                return lambda bias, *value: register in ignores or registers.update({bias: value})
            if method.startswith(("get", "is")):
                return lambda: registers[register]
            return lambda value: register in ignores or registers.update({register: value})

    return StandIn


def _writer(stream):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return port, dv.io.NetworkWriter("127.0.0.1", port, stream)


def _serve(plug, frames_running, in_colour, edges, still, reset_at_tick):
    size, streams = (WIDTH, HEIGHT), dv.io.Stream
    ports, writers = zip(
        _writer(streams.EventStream(0, "events", SERIAL, size)),
        _writer(streams.FrameStream(0, "frames", SERIAL, size)),
        _writer(streams.IMUStream(0, "imu", SERIAL)),
        _writer(streams.TriggerStream(0, "triggers", SERIAL)),
    )
    print(json.dumps(ports), flush=True)
    events, frames, imu, triggers = writers
    began, tick, back_us = time.monotonic(), 0, 0
    while Path(plug).exists():
        if select.select([sys.stdin], [], [], max(began + (tick + 1) * TICK_US / 1e6 - time.monotonic(), 0))[0]:
            break
        if tick == 0 and not all(writer.getClientCount() for writer in writers):
            began = time.monotonic()
            continue
        back_us = 5_000_000 if tick == reset_at_tick else back_us
        t_us = START_US + tick * TICK_US - back_us
        if not still:
            store = dv.EventStore()
            for event_us, *pixel in tick_events(tick):
                store.push_back(event_us - back_us, *pixel)
            events.writeEvents(store)
        readings = [dv.IMU(imu_us - back_us, *values, 0, 0, 0) for imu_us, *values in tick_imu(tick)]  # no magnetometer
        imu.writeImu(dv.IMUPacket.ImuVector(readings))
        index, phase_us = divmod(tick * TICK_US, INTERVAL_US)
        kinds = []
        if phase_us == 12_000 and frames_running:  # a frame comes when its readout ends
            image = bgr_image(index, in_colour)
            frames.writeFrame(dv.Frame(t_us - phase_us, EXPOSURE_US, 0, 0, image, dv.FrameSource.SENSOR))
            kinds.append(dv.TriggerType.APS_FRAME_END)
        if phase_us == 12_000 and "Rising" in edges:
            kinds.append(dv.TriggerType.EXTERNAL_SIGNAL_RISING_EDGE)
        if phase_us == 16_000 and "Falling" in edges:
            kinds.append(dv.TriggerType.EXTERNAL_SIGNAL_FALLING_EDGE)
        if kinds:
            triggers.writeTriggers(dv.TriggerPacket.TriggersVector([dv.Trigger(t_us, kind) for kind in kinds]))
        tick += 1
    os._exit(0)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
