"""The pages on cameras, with the simulated rig in the place of a real one."""

import logging
import re
import shlex
from pathlib import Path

import pytest

from a2of_stream.cameras.source import SourceSettings
from a2of_stream.cli import main
from a2of_stream.config import PRESETS, load_config
from a2of_stream.timesync.settings import SyncSettings
from tests.docs_pages import DOCS, examples

TEXT = (DOCS / "cameras.md").read_text() + (DOCS / "two-camera-rig.md").read_text()


def blocks(language):
    return examples("cameras", language) + examples("two-camera-rig", language)


@pytest.mark.parametrize("example", blocks("yaml"))
def test_the_configurations_load(example, tmp_path):
    (tmp_path / "rig.yaml").write_text(example + ("" if "camera:" in example else "camera: {kind: opencv}\n"))
    config = load_config(tmp_path / "rig.yaml", ["geometry=aligned"])
    assert set(re.findall(r"kind: (\w+)", example)) <= {source.kind for source in config.sources.values()}


@pytest.mark.parametrize("preset", ["davis.yaml", "prophesee_rgb.yaml"])
def test_the_presets_load_with_their_commented_keys_too(preset, tmp_path):
    (tmp_path / preset).write_text(re.sub(r"(?m)^  # ", "  ", (PRESETS / preset).read_text()))
    plain, full = load_config(preset), load_config(tmp_path / preset)
    assert plain.factor == 8 and plain.camera.exposure_us is None and full.camera.exposure_us == 4000


def test_every_key_is_documented():
    def sections(base):
        return [base, *(section for child in base.__subclasses__() for section in sections(child))]

    kinds = set(re.findall(r"^\| \[`(\w+)`", TEXT, re.M)) | {"simulated_sensor"}
    ours = [one for one in sections(SourceSettings) if getattr(one.model_fields.get("kind"), "default", None) in kinds]
    assert len(ours) == 9
    assert [key for section in [*ours, SyncSettings] for key in section.model_fields if f"`{key}`" not in TEXT] == []


def test_the_commands_run(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)
    Path("rig.yaml").write_text((PRESETS / "simulated_rig.yaml").read_text())
    small = ["camera.width=64", "camera.height=48", "events.width=64", "events.height=48", "factor=2"]
    quick = [f"--set={one}" for one in [*small, "engine.backend=torch", f"output.endpoint=ipc://{tmp_path}/stream"]]
    for line in "".join(blocks("sh")).splitlines():
        assert main([*shlex.split(line)[1:], *quick, "--duration", "0.5"]) == 0
    assert caplog.text.count("publishing simulated frame camera and simulated event sensor") == 2
