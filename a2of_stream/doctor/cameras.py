"""Camera libraries, and the cameras that are plugged in."""

import importlib
import os
from collections.abc import Iterator
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from a2of_stream.doctor.findings import Finding, note, ok, problem

ROOT = Path("/")
USB3_MBIT = 5000
LEAST_USBFS_MB = 256


class Sdk(NamedTuple):
    module: str
    name: str
    cameras: str
    source: str  # the module in `sources` that has `discover()`
    install: str


SDKS = [
    Sdk("dv_processing", "dv-processing", "iniVation cameras", "inivation", "pip install dv-processing"),
    Sdk(
        "neuromorphic_drivers",
        "neuromorphic-drivers",
        "Prophesee sensors",
        "neuromorphic",
        "pip install 'a2of-stream[prophesee]'",
    ),
    Sdk(
        "metavision_hal",
        "Metavision SDK",
        "Prophesee sensors",
        "metavision",
        "install it or OpenEB from Prophesee, and make the environment with --system-site-packages",
    ),
    Sdk("pypylon.pylon", "pypylon", "Basler cameras", "basler", "pip install 'a2of-stream[basler]'"),
]
# By USB vendor and product. Other makers share the first two vendor numbers.
USB_CAMERAS = {"152a:84[01]?": "iniVation", "04b4:00f[45]": "Prophesee", "31f7:*": "CenturyArks", "2676:*": "Basler"}


def check_cameras(search: bool = False) -> Iterator[Finding]:
    """With `search`, each SDK is asked for its cameras too. Some then broadcast on the local network."""
    for sdk in SDKS:
        yield from _check_sdk(sdk, search)
    found = [*_usb_cameras(), *_video_devices()]
    yield from found or [
        note(
            "cameras",
            "no USB or V4L2 camera is plugged in",
            "Check the cables, and in a container pass /dev/bus/usb and /dev/video* in. "
            + ("" if search else "--search also finds network cameras. ")
            + "`--config simulator.yaml` needs none.",
        )
    ]


def _check_sdk(sdk: Sdk, search: bool) -> Iterator[Finding]:
    if find_spec(sdk.module.partition(".")[0]) is None:
        yield note("SDK", f"{sdk.name} is not installed", f"To use it for {sdk.cameras}: {sdk.install}")
        return
    try:
        importlib.import_module(sdk.module)
    except Exception as error:  # a binding whose library is missing or too old fails in many ways
        yield problem("SDK", f"{sdk.name} does not load: {error}", f"Remove it, then {sdk.install}")
        return
    yield ok("SDK", f"{sdk.name}, for {sdk.cameras}")
    if search:
        try:
            names = importlib.import_module(f"a2of_stream.cameras.{sdk.source}").discover()
        except Exception as error:
            text, _, advice = str(error).partition("\n")
            yield problem("cameras", f"{sdk.name}: {text}", advice or "Check the USB permissions.")
        else:
            yield ok("cameras", f"{sdk.name} finds {', '.join(names) or 'none'}")


def _usb_cameras() -> Iterator[Finding]:
    makers = set()
    for device in sorted(ROOT.glob("sys/bus/usb/devices/*")):
        vendor, product = _text(device / "idVendor"), _text(device / "idProduct")
        maker = next((name for ids, name in USB_CAMERAS.items() if fnmatch(f"{vendor}:{product}", ids)), None)
        if maker is None:
            continue
        makers.add(maker)
        name = f"{maker} {_text(device / 'product') or product}, serial {_text(device / 'serial') or 'unknown'}"
        node = ROOT / "dev/bus/usb" / _text(device / "busnum").zfill(3) / _text(device / "devnum").zfill(3)
        speed_mbit = float(_text(device / "speed") or USB3_MBIT)
        yield ok("cameras", name)
        if not node.exists():
            yield problem("USB access", f"{node} is missing", "In a container, pass /dev/bus/usb in.")
        elif not os.access(node, os.R_OK | os.W_OK):
            ids = f'ATTRS{{idVendor}}=="{vendor}", ATTRS{{idProduct}}=="{product}"'
            rule = f'SUBSYSTEM=="usb", {ids}, MODE="0660", GROUP="video"'
            yield problem(
                "USB access",
                f"this user may not open {node}, which is the {maker} camera",
                f"echo '{rule}' | sudo tee -a /etc/udev/rules.d/70-a2of-stream.rules\n"
                "sudo usermod -aG video $USER && sudo udevadm control --reload-rules\n"
                "Then log in again, and replug the camera.",
            )
        if speed_mbit < USB3_MBIT:
            text = f"the {maker} camera is connected at only {speed_mbit:g} Mbit/s"
            yield problem("USB speed", text, "Unless it is a USB 2 model, use a USB 3 port and cable, with no hub.")
    memory = ROOT / "sys/module/usbcore/parameters/usbfs_memory_mb"
    if "Basler" in makers and 0 < int(_text(memory) or 0) < LEAST_USBFS_MB:
        text = f"the kernel allows {_text(memory)} MB for USB transfers, too little for large frames"
        yield problem("USB memory", text, f"echo 1000 | sudo tee {memory}")


def _video_devices() -> Iterator[Finding]:
    for device in sorted(ROOT.glob("sys/class/video4linux/video*")):
        if _text(device / "index") not in ("", "0"):  # a camera's further nodes carry its metadata
            continue
        node = ROOT / "dev" / device.name
        if os.access(node, os.R_OK | os.W_OK):
            yield ok("cameras", f"{_text(device / 'name')} at {node}")
        else:
            advice = "sudo usermod -aG video $USER, then log in again. In a container, pass the device in."
            yield problem("V4L2 access", f"this user cannot open {node} ({_text(device / 'name')})", advice)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
