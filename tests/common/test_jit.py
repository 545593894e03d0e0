import os
import subprocess
import sys

import pytest

MODULE = """
from a2of_stream.common.jit import kernel

@kernel
def twice(x):
    return 2 * x

print(twice(21), sum(twice.stats.cache_hits.values()))
"""


def run(folder, **environment):
    (folder / "module.py").exists() or (folder / "module.py").write_text(MODULE)
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"} | environment
    return subprocess.check_output([sys.executable, folder / "module.py"], env=environment, text=True).split()


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_an_empty_cache_file_is_replaced(tmp_path, suffix):
    assert run(tmp_path) == ["42", "0"]
    (damaged,) = tmp_path.glob(f"__pycache__/*{suffix}")
    damaged.write_bytes(b"")
    assert run(tmp_path) == ["42", "0"]
    assert run(tmp_path) == ["42", "1"]


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (blocked := tmp_path / "__pycache__").touch()  # which stops root too
    assert run(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["42", "0"]


def test_a_change_to_code_that_a_kernel_takes_in_is_not_hidden_by_its_cache(tmp_path):
    (tmp_path / "module.py").write_text(
        "import other\nfrom a2of_stream.common.jit import kernel\n"
        "def scaled(x):\n    return other.FACTOR * x\n"
        "scaled = kernel(scaled, [other])\nprint(scaled(21), sum(scaled.stats.cache_hits.values()))"
    )
    for factor, wanted in ((2, ["42", "0"]), (2, ["42", "1"]), (10, ["210", "0"])):
        (tmp_path / "other.py").write_text(f"FACTOR = {factor}")
        assert run(tmp_path) == wanted
