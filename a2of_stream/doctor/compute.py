"""The GPU, and the back ends that can run here."""

import shutil
from collections.abc import Iterator

from a2of_stream.doctor.findings import Finding, note, ok, problem
from a2of_stream.engine.settings import EngineSettings
from a2of_stream.errors import EngineError


def check_compute(settings: EngineSettings) -> Iterator[Finding]:
    import torch

    from a2of_stream.common.cuda import why_no_gpu
    from a2of_stream.engine.loading import backend_kinds

    if torch.cuda.is_available():
        gpu = torch.cuda.get_device_properties(0)
        yield ok("GPU", f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, compute capability {gpu.major}.{gpu.minor}")
    elif not shutil.which("nvidia-smi"):
        advice = "A CPU suits small frames and low factors: see `crop` and `scale`. Replay works at any size."
        yield note("GPU", "no NVIDIA driver is installed", advice)
    elif torch.version.cuda is None:
        yield problem("GPU", f"torch {torch.__version__} is built without CUDA", "Install a CUDA build of torch.")
    else:
        advice = f"Check that nvidia-smi shows CUDA {torch.version.cuda} or later, and see CUDA_VISIBLE_DEVICES."
        yield problem("GPU", f"there is an NVIDIA driver, but {why_no_gpu()}", advice)

    first = True
    for kind in backend_kinds(settings):
        name = kind.name
        try:
            backend = kind(settings)
            if backend.cannot_run:
                raise EngineError(backend.cannot_run)
        except EngineError as error:
            if settings.backend == "auto":
                yield note("back end", f"{name}: {error}", "`auto` does without it.")
            else:
                yield problem("back end", f"{name}: {error}", "Mend that, or set engine.backend: auto")
        else:
            choice = ", which is tried first" if first and settings.backend == "auto" else ""
            yield ok("back end", f"{name} {backend.version} on {backend.hardware}{choice}")
            first = False
