"""The failures that users are told about in plain words."""


class ProductError(Exception):
    """A failure whose message is all that the user needs. Commands exit with 1."""


class InputError(ProductError, ValueError):
    """Bad input or configuration. Commands exit with 2."""


class EngineError(ProductError):
    """An engine could not be built, or gave a wrong result."""


class DeviceError(ProductError):
    """A camera that had opened has failed, or was unplugged. Its producer is started again."""


class GpuLostError(ProductError):
    """CUDA has failed in a way that lasts until the process ends."""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)
