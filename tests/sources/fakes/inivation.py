"""A stand-in for a DAVIS. Its data are dv-processing's own objects, sent through the library's sockets on loopback.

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

REAL = dv.io.camera.DAVIS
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


def stand_in(plug, *, colour=False, still=False, model="DAVIS346", reset_at_tick=None, ignores=()):
    """A class to put in the place of `dv.io.camera.DAVIS`."""
    plug = Path(plug)
    registers = {"FrameInterval": timedelta(microseconds=INTERVAL_US), "ExposureDuration": timedelta(0)}
    registers |= {"EventResolution": (WIDTH, HEIGHT), "FrameResolution": (WIDTH, HEIGHT)}
    registers |= {"CameraName": f"{model}_{SERIAL}", "SensorModel": REAL.SensorModel.__members__[model]}
    registers["PixelArrangementFrames"] = dv.PixelArrangement.RGBG if colour else dv.PixelArrangement.MONO

    class StandIn:
        ColorMode, Davis240BiasCF = REAL.ColorMode, REAL.Davis240BiasCF
        Davis346BiasCF, CDavisBiasCF = REAL.Davis346BiasCF, REAL.CDavisBiasCF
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
            vars(self).update(dict.fromkeys(GETTERS, lambda: None))

        def __del__(self):
            self._lock.close()
            if self._server:
                self._server.communicate()

        def setFramesRunning(self, running):
            if running:
                in_colour = registers.get("ColorMode") == REAL.ColorMode.DEFAULT
                command = [sys.executable, "-P", __file__, json.dumps([str(plug), in_colour, still, reset_at_tick])]
                self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
                readers = [
                    dv.io.NetworkReader("127.0.0.1", port) for port in json.loads(self._server.stdout.readline())
                ]
                vars(self).update({getter: getattr(reader, getter) for getter, reader in zip(GETTERS, readers)})
                self.isRunning = readers[0].isRunning

        def __getattr__(self, method):
            getattr(REAL, method)  # only what the library has
            register = method[3:]
            if "Bias" in register:
                if register.removesuffix("BiasCoarseFine").upper() not in model:
                    raise RuntimeError("this bias belongs to another sensor")
                if method.startswith("get"):
                    return lambda bias: registers.get(bias, (0, 0))
                return lambda bias, *value: register in ignores or registers.update({bias: value})
            if method.startswith("get"):
                return lambda: registers[register]
            return lambda value: register in ignores or registers.update({register: value})

    return StandIn


def _writer(stream):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return port, dv.io.NetworkWriter("127.0.0.1", port, stream)


def _serve(plug, in_colour, still, reset_at_tick):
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
        imu.writeImu(dv.IMUPacket.ImuVector([dv.IMU(t_us + 1000, *[0.0] * 10)]))
        index, phase_us = divmod(tick * TICK_US, INTERVAL_US)
        if phase_us == 12_000:  # a frame comes when its readout ends
            image = bgr_image(index, in_colour)
            frames.writeFrame(dv.Frame(t_us - phase_us, EXPOSURE_US, 0, 0, image, dv.FrameSource.SENSOR))
            kinds = dv.TriggerType.APS_FRAME_END, dv.TriggerType.EXTERNAL_SIGNAL_RISING_EDGE
            triggers.writeTriggers(dv.TriggerPacket.TriggersVector([dv.Trigger(t_us, kind) for kind in kinds]))
        tick += 1
    os._exit(0)


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
