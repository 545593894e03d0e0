import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / "tools"


def tool(name, *arguments, status=0):
    done = subprocess.run([sys.executable, TOOLS / name, *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_the_short_soak_passes():
    findings = tool("soak.py", "--short").stdout.splitlines()
    assert findings[-1] == "passed" and len(findings) == 16


def test_an_engine_is_built_for_a_configuration_or_for_flags():
    small = ["--set=camera.width=128", "--set=camera.height=96", "--set=camera.colour=false", "--set=scale=0.5"]
    assert "the engine for 64×48 grey frames is ready" in tool("build_engine.py", "--config=simulator", *small).stderr
    assert "give --config" in tool("build_engine.py", "--backend=torch", status=2).stderr


@pytest.mark.slow
def test_the_gpu_check_rehearses_every_step_on_a_cpu(tmp_path, clip):
    tool("gpu_check.py", "--output", tmp_path, "--device=cpu", "--recording", clip)
    report = (tmp_path / "report.md").read_text()
    assert len(re.findall(r"^## .*: passed in", report, re.M)) == report.count("\n## ") - 1 >= 6
    targets = report.partition("## Targets")[2]
    assert "rehearsal" in report and len(re.findall(r"\| [\d,.]+[^|]* \| not judged \|", targets)) >= 6


def test_the_gpu_check_carries_on_after_a_failure_and_keeps_to_its_time(tmp_path):
    tool("gpu_check.py", "--output", tmp_path, "--device=cpu", "--minutes=0.005", status=1)
    report = (tmp_path / "report.md").read_text()
    assert "out of time" in report and report.count("not measured") >= 6


def test_the_benchmark_gives_its_rows():
    options = ["--sizes=64x48", "--factors=3", "--seconds=0.1", "--set=engine.backend=torch", "--json"]
    (quiet, dense) = map(json.loads, tool("benchmark.py", "--tables", "throughput", *options).stdout.splitlines())
    assert (quiet["events"], dense["events"], dense["size"]) == ("quiet", "dense", "64×48 grey")
    assert min(quiet["new frames/s"], quiet["to a subscriber"], quiet["singly"], quiet["peak MB"]) > 0
