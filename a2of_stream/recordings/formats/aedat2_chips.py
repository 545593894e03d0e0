"""The chips that jAER records, how each packs an event into an address, and which of them a file is from."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from a2of_stream.errors import InputError
from a2of_stream.recordings.contents import Array

Size = tuple[int, int]  # (H, W)

DAVIS_SAMPLE_BIT = 1 << 31  # a pixel of a frame, or a reading of the IMU
DAVIS_TRIGGER_BIT = 1 << 10
DAVIS_TRIGGER_TYPE_MASK = 0b111
DAVIS_IMU_BIT = 1 << 11  # in a sample
DAVIS_ADC_MASK = 0x3FF  # zero in an event
MIN_FITTING_SHARE = 0.99  # of the addresses; the rest may be damaged
MIN_FILLED_SHARE = 0.9  # of each side


class AddressLayout(NamedTuple):
    x_shift: int
    x_bits: int
    y_shift: int
    y_bits: int
    polarity_shift: int
    on_value: int = 1

    def x(self, address: Array) -> Array:
        return (address >> self.x_shift) & ((1 << self.x_bits) - 1)

    def y(self, address: Array) -> Array:
        return (address >> self.y_shift) & ((1 << self.y_bits) - 1)

    def on(self, address: Array) -> Array:
        return (address & (1 << self.polarity_shift)) == self.on_value << self.polarity_shift

    @property
    def address_limit(self) -> int:
        """No event's address reaches this."""
        return 1 << (self.y_shift + self.y_bits)


DAVIS = AddressLayout(x_shift=12, x_bits=10, y_shift=22, y_bits=9, polarity_shift=11)
DVS128 = AddressLayout(x_shift=1, x_bits=7, y_shift=8, y_bits=7, polarity_shift=0, on_value=0)
DVS640 = AddressLayout(x_shift=1, x_bits=10, y_shift=11, y_bits=10, polarity_shift=0)
DVS1280 = AddressLayout(x_shift=1, x_bits=11, y_shift=12, y_bits=10, polarity_shift=0)


class Chip(NamedTuple):
    layout: AddressLayout
    size: Size
    bayer_pattern: str | None = None  # from the top left


# By a part of the name of jAER's class. The first that matches is taken.
_CHIPS = {
    "dvs1280": Chip(DVS1280, (720, 1280)),
    "dvs128": Chip(DVS128, (128, 128)),
    "tmpdiff128": Chip(DVS128, (128, 128)),
    "dvs640": Chip(DVS640, (480, 640)),
    "dvs240": Chip(DAVIS, (180, 240)),
    "davis128": Chip(DAVIS, (128, 128)),
    "davis208": Chip(DAVIS, (192, 208)),
    "davis240": Chip(DAVIS, (180, 240)),
    "davis346": Chip(DAVIS, (260, 346)),
    "davis640": Chip(DAVIS, (480, 640)),
}
_BAYER_PATTERNS = {"davis128": "GRBG", "davis346": "RGGB", "davis640": "RGGB"}
_RGBW_CHIPS = ("cdavis", "davisrgb", "davis208pixelparadecolor")


def named_chip(name: str, size: Size | None, path: Path) -> Chip | None:
    """`size` is the user's."""
    name = name.lower()
    if any(part in name for part in _RGBW_CHIPS):
        raise InputError(f"{path} is from a {name}, whose RGBW pixels are not supported")
    for part, chip in _CHIPS.items():
        if part in name:
            return Chip(chip.layout, size or chip.size, _BAYER_PATTERNS.get(part) if "color" in name else None)
    return None


def inferred_chip(address: Array, name: str, size: Size | None, path: Path) -> Chip:
    """From the first addresses of a file that names no chip, or an unknown one."""
    chips = list(dict.fromkeys(_CHIPS.values()))
    if name:  # any small numbers fit the other layouts, even a cochlea's
        chips = [chip for chip in chips if chip.layout == DAVIS]
    if size:
        chips = [Chip(DAVIS, size), *(chip for chip in chips if chip.size == size)]
    fitting = {chip: share for chip in chips if (share := _filled_share(address, chip))}
    if any(chip.layout == DAVIS for chip in fitting):  # ten zero bits in every event are no accident
        fitting = {chip: share for chip, share in fitting.items() if chip.layout == DAVIS}
    filled = [chip for chip, share in fitting.items() if share >= MIN_FILLED_SHARE]
    if len(likely := filled or list(fitting)) == 1:
        return likely[0]
    found = f"names the unknown chip {name[:60]!r}" if name else "has no `AEChip` line"
    if likely:
        sizes = ", ".join(f"{chip.size[1]}x{chip.size[0]}" for chip in likely)
        raise InputError(f"{path} {found}, and its addresses fit several sensors ({sizes}): give --sensor-size")
    of_size = f" of {size[1]}×{size[0]}" if size else ""
    raise InputError(f"{path} {found}, and its addresses are not those of a known DAVIS or DVS{of_size}")


def _filled_share(address: Array, chip: Chip) -> float:
    """How far the addresses reach along the chip's sides, or 0 if they cannot be from it."""
    layout, (height, width) = chip.layout, chip.size
    if layout == DAVIS:
        imu_bits = DAVIS_SAMPLE_BIT | DAVIS_IMU_BIT
        address = address[(address & imu_bits) != imu_bits]
        is_sample = (address & DAVIS_SAMPLE_BIT) != 0
        is_trigger = (address & ~np.uint32(DAVIS_TRIGGER_TYPE_MASK)) == DAVIS_TRIGGER_BIT
        is_event = (address & (DAVIS_TRIGGER_BIT | DAVIS_ADC_MASK)) == 0
        valid = is_sample | is_trigger | is_event
    else:
        valid = address < layout.address_limit
    x, y = layout.x(address), layout.y(address)
    valid &= (x < width) & (y < height)
    if not valid.any() or np.mean(valid) < MIN_FITTING_SHARE:
        return 0.0
    return min((int(x[valid].max()) + 1) / width, (int(y[valid].max()) + 1) / height)
