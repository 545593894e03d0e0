"""Runs the commands of the README and of the pages on running, with a small clip and a small camera."""

import re
import shlex
import socket
import subprocess
import sys
import threading

import pytest

from a2of_stream.cli import main
from a2of_stream.config import Config
from a2of_stream.engine import loading
from tests.docs_pages import DOCS, ROOT, examples

SMALL = ["--set=camera.width=64", "--set=camera.height=48", "--set=camera.colour=false"]


def commands(page, program):
    lines = [shlex.split(line, comments=True) for block in examples(page, "sh") for line in block.splitlines()]
    return [line[len(program) :] for line in lines if line[: len(program)] == program]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", ["../README", "running", "prediction", "operation"])
def test_the_commands(page, clip, here):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    service = re.findall(r"ExecStart=\S+ (.*)", "".join(examples(page, "ini")))
    for line in commands(page, ["a2of-stream"]) + [shlex.split(line) for line in service]:
        line = [word.replace("clip.aedat4", str(clip)).replace("9464", port) for word in line]
        line = ["simulator.yaml" if word.endswith("rig.yaml") else word for word in line]
        if line[0] == "run":
            line += [f"--set=output.endpoint=ipc://{here}/s", "--duration=0.2", *SMALL * ("simulator.yaml" in line)]
        if line[0] != "view":  # which does not end; the viewer's own page has it too
            assert main(line) == 0, line


def test_the_readmes_client(clip, here):
    endpoint = f"ipc://{here}/s"
    publisher = threading.Thread(
        target=subprocess.run, args=[[sys.executable, "-m", "a2of_stream", "replay", clip, "--publish", endpoint]]
    )
    publisher.start()
    (example,) = examples("../README", "python")
    printed = []
    exec(example.replace("tcp://127.0.0.1:5555", endpoint), {"print": lambda *words: printed.append(words)})
    publisher.join()
    assert len(printed) == 81 and printed[1] == (5000, True, (48, 64))


def test_the_python_examples(clip, capsys):
    for example in examples("python", "python"):
        exec(example.replace("clip.aedat4", str(clip)).replace("260, 346", "48, 64"), {})
    assert capsys.readouterr().out.splitlines() == ["(1, 48, 64)", "(3, 48, 64)"]


def test_the_closed_loop_has_a_third_of_the_cameras_error(capsys):
    (example,) = examples("prediction", "python")
    exec(example.replace("Predictor()", "Predictor(backend='torch')"), {})
    errors_px = {name: float(error) for name, error in map(str.split, capsys.readouterr().out.splitlines())}
    assert 0 < errors_px["predicted"] <= errors_px["camera"] / 3


def test_the_engine_commands_ask_for_the_right_builds(monkeypatch):
    from a2of_stream.cli import build_engine, run_tool

    asked = []
    monkeypatch.setattr(
        loading, "build_engine", lambda _, size, settings, most: asked.append((str(size), settings.backend))
    )
    for line in commands("engines", ["python", "tools/build_engine.py"]):
        monkeypatch.setattr(sys, "argv", ["build_engine.py", *line])
        assert run_tool(build_engine, None) == 0
    whole = [("346×260 grey", "auto"), ("346×260 grey", "openvino"), ("1280×720 colour", "tensorrt-rtx")]
    assert [x for x in asked if x in whole] == whole
    assert ("144×112 grey", "openvino") in asked and asked[-2:] == [whole[-1], ("512×288 colour", "tensorrt-rtx")]


def test_every_top_level_key_is_documented():
    assert not [key for key in Config.model_fields if f"`{key}" not in (DOCS / "running.md").read_text()]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", (DOCS / "architecture.md").read_text())
    assert "pipeline/loop.py" in paths
    assert not [path for path in paths if not ((ROOT / "a2of_stream" / path).exists() or (ROOT / path).exists())]
