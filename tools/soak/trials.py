"""The trials. Each yields what it found, and raises `Failed` at a broken promise."""

import os
import signal
import statistics
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import msgpack
import zmq

from a2of_stream.transport.subscriber import Subscriber
from tools.soak.watch import Watched, require, wait_for

RECOVERY_S = 120.0  # long enough to build an engine
FAULTS = {  # and the losses that each must be counted under
    "event storm": ("events overwritten in capture", "events overrun"),
    "silent sensor": ("pairs with events missing",),
    "clock reset": ("clock resets",),
    "scene cut": ("pairs across a scene cut",),
    "frame size": ("pairs across a frame size change",),
    "engine error": ("engine errors",),
    "NaN": ("engine errors",),
    "frozen producer": ("camera failures",),
}


def faults(run: Watched) -> Iterator[str]:
    def counted(causes: tuple[str, ...], above: int = 0) -> int:
        return max(0, sum(run.status["losses"].get(cause, 0) for cause in causes) - above)

    for fault, causes in FAULTS.items():
        _fresh_status(run)
        before = counted(causes)
        run.order(fault)
        if fault == "frozen producer":
            os.kill(run.status["sources"]["camera"]["pid"], signal.SIGSTOP)
        wait_for(partial(counted, causes, before), RECOVERY_S, f"the {fault} to be counted")
        run.wait_for_more("captured", 5, RECOVERY_S)
        if fault == "frame size":
            run.wait_for_more("sound", 2, RECOVERY_S)
        run.order("")
        recovery_s = run.wait_for_more("captured", 2, RECOVERY_S) + run.wait_for_more("sound", 3, RECOVERY_S)
        yield f"{fault}: {counted(causes, before):,} {' or '.join(causes)}; new frames again after {recovery_s:.1f} s"
    require(not counted(("captured frames shed", "frames overwritten in capture")), "captured frames were lost")


def kills(run: Watched, count: int, limit_s: float) -> Iterator[str]:
    for role in run.status["sources"]:
        resumed_s = []
        for _ in range(count):
            killed = _fresh_status(run)["sources"][role]["pid"]
            os.kill(killed, signal.SIGKILL)
            # What was on its way does not count: after that, a new frame needs both producers.
            resumed_s.append(wait_for(partial(_is_gone, killed), limit_s, "its death") + 0.15)
            time.sleep(0.15)
            resumed_s[-1] += run.wait_for_more("with events", 1, limit_s - resumed_s[-1])
        found = f"resumed after {statistics.median(resumed_s):.2f} s, at worst {max(resumed_s):.2f} s"
        yield f"{count} × kill -9 of the {role} producer: {found}"


def death(run: Watched, whole_group: bool) -> Iterator[str]:
    _fresh_status(run)
    pids = run.pids()
    shared = [line for pid in pids for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "/dev/shm" in line]
    (os.killpg if whole_group else os.kill)(run.process.pid, signal.SIGKILL)
    wait_for(lambda: all(map(_is_gone, pids)), 10, "every process to end")
    require(not any(Path(line.split(maxsplit=5)[5]).exists() for line in shared), "shared memory was left behind")
    yield f"kill -9 of the {'group' if whole_group else 'parent'}: no process and no shared memory is left"


def crowd(run: Watched, seconds: float) -> Iterator[str]:
    """Eighteen steady subscribers, one that has stalled, and one that reconnects in a loop."""
    checksums: dict[int, int] = {}
    with ExitStack() as stack:
        context = stack.enter_context(zmq.Context())
        steady = [stack.enter_context(Subscriber(run.endpoint)) for _ in range(18)]
        readers = [threading.Thread(target=_read, args=(subscriber, checksums)) for subscriber in steady]
        for reader in readers:
            reader.start()
        wait_for(lambda: all(subscriber.received for subscriber in steady), RECOVERY_S, "all to connect")
        stalled = stack.enter_context(_plain_subscriber(context, run.endpoint))
        end_s, reconnections = time.monotonic() + seconds, 0
        while time.monotonic() < end_s:
            with _plain_subscriber(context, run.endpoint) as restless:
                reconnections += bool(restless.poll(200))
        late = [stalled.recv_multipart() for _ in range(8) if stalled.poll(5000)]
        run.wait_for_more("captured", 3, RECOVERY_S)
    for reader in readers:
        reader.join()
    require(not any(subscriber.lost for subscriber in steady), "a steady subscriber lost frames")
    own = [checksums.get(msgpack.unpackb(header)["seq"]) == zlib.crc32(pixels) for _, header, pixels in late]
    require(own and all(own), "the stalled subscriber read frames with other pixels")
    yield f"20 subscribers: the steady lost none of {len(checksums)} frames, over {reconnections} reconnections"


def endurance(run: Watched, seconds: float) -> Iterator[str]:
    """The second tenth of the run, which follows the warm-up, against the last."""
    samples, end_s = list[tuple[float, int, float]](), time.monotonic() + seconds
    while time.monotonic() < end_s or len(samples) < 3:
        delay_ms, pids = _fresh_status(run)["delays_ms"]["total"], run.pids()
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
        files = sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)
        samples.append((pages * os.sysconf("SC_PAGE_SIZE") / 1e6, files, delay_ms))
    tenth = max(1, len(samples) // 10)
    (memory, files, delay_ms), (last_memory, last_files, last_delay_ms) = (
        [statistics.median(column) for column in zip(*part)] for part in (samples[tenth : 2 * tenth], samples[-tenth:])
    )
    found = f"memory {memory:.0f} → {last_memory:.0f} MB, open files {files:.0f} → {last_files:.0f}, "
    found += f"latency {delay_ms:.0f} → {last_delay_ms:.0f} ms"
    # The latency follows the machine's load, up to `max_delay_ms`.
    require(last_memory <= 1.05 * memory and last_files <= files and last_delay_ms <= delay_ms + 250, found)
    yield f"{seconds / 60:.3g} minutes: {found}"


def _fresh_status(run: Watched) -> dict:
    """The next one that names only running producers. One made just after a kill still names the dead."""
    old = run.subscriber.status

    def is_current() -> bool:
        return run.subscriber.status is not old and all(pid and not _is_gone(pid) for pid in run.pids())

    wait_for(is_current, RECOVERY_S, "a status with every producer running")
    return run.status


def _is_gone(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    return True


def _read(subscriber: Subscriber, checksums: dict[int, int]) -> None:
    for frame in subscriber:
        checksums[frame.seq] = zlib.crc32(frame.image.data)


def _plain_subscriber(context: zmq.Context, endpoint: str) -> zmq.Socket:
    socket = context.socket(zmq.SUB)
    socket.rcvhwm, socket.linger = 2, 0
    socket.subscribe(b"frame/raw")
    socket.connect(endpoint)
    return socket
