import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_holds_the_whole_package_and_runs_from_another_folder(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "engines", "runs", "tests")
    shutil.copytree(ROOT, source, symlinks=True, ignore=junk)
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run(
        [*pip, "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source], check=True
    )

    def files(folder):
        paths = [*folder.rglob("*"), *folder.glob("presets/**/*")]
        return {path.relative_to(folder) for path in paths if path.is_file() and "__pycache__" not in path.parts}

    assert files(site / "a2of_stream") == files(source / "a2of_stream")
    small = ["--set=camera.width=64", "--set=camera.height=48", "--set=camera.colour=false"]
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [site / "bin" / "a2of-stream", "demo", "--duration=0.1", *small]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "demo.mp4").stat().st_size > 1000
