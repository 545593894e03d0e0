import re
from pathlib import Path

import pytest

from a2of_stream.config import PRESETS, load_config
from a2of_stream.errors import InputError

CLEAN = "factor: 4\ncamera:\n  kind: davis\n  serial: 00000411\n  biases:\n    On: [6, 63]\nengine:\n"


def load(tmp_path, text, *assignments):
    (tmp_path / "rig.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "rig.yaml", assignments)


@pytest.mark.parametrize("name", sorted(path.name for path in PRESETS.glob("*.yaml")))
def test_every_preset_loads(name):
    needs = {"recording.yaml": ["camera.path=clip.aedat4"], "prophesee_rgb.yaml": ["geometry=aligned"]}
    assert load_config(name, needs.get(name, [])).frames_per_pair > 1


@pytest.mark.parametrize(
    "saved", [CLEAN.replace("\n", "\r\n"), "\ufeff" + CLEAN, CLEAN.encode("utf-16"), f"---\n{CLEAN}\n\n# end"]
)
def test_a_file_as_editors_save_it_means_the_same(tmp_path, saved):
    config = load(tmp_path, saved)
    assert config == load(tmp_path, CLEAN)
    assert (config.camera.serial, config.camera.biases) == ("00000411", {"On": (6, 63)})


@pytest.mark.parametrize(
    ("text", "assignments", "message"),
    [
        (CLEAN + "factr: 2", [], "unknown key 'factr'; did you mean 'factor'?"),
        (CLEAN, ["engine.backnd=torch"], "engine: unknown key 'backnd'; did you mean 'backend'?"),
        (CLEAN, ["camera.serail=1"], "camera: unknown key 'serail'; did you mean 'serial'?"),
        (CLEAN, ["engine.backend=cuda"], "engine.backend: Input should be 'auto'"),
        (CLEAN, ["camera.kind=dvs"], "camera: kind must be one of"),
        (CLEAN, ["factor=0"], "factor: Input should be greater"),
        (CLEAN, ["fps=nan"], "fps: Input should be a finite number"),
        (CLEAN, ["factor"], "--set takes KEY=VALUE"),
        (CLEAN + "fps: 60", [], "factor and fps both"),
        (CLEAN + "factor: 2", [], "line 8: the key 'factor' is given twice"),
        (CLEAN.replace("  kind", "\tkind"), [], "line 3"),
        (CLEAN.replace("factor: ", "factor:\xa0"), [], "no-break space"),
        ("factor: 2", [], "camera: Field required"),
        ("", [], "is empty"),
        ("- 1", [], "must hold lines of `key: value`"),
        ("a: " + "[" * 5000, [], "nesting deeper than 16"),
        ("a: &a [1]\nb: *a", [], "aliases"),
        (b"factor: \xff", [], "not UTF-8 text"),
        ("#" * (2 << 20), [], "limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_input_names_its_cause(tmp_path, text, assignments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(tmp_path, text, *assignments)


def test_setting_a_rate_replaces_the_files(tmp_path):
    config = load(tmp_path, CLEAN, "fps=60")
    assert (config.factor, config.fps) == (None, 60)


def test_paths_start_from_where_they_were_written(tmp_path):
    config = load(tmp_path, CLEAN + "weights: mine.safetensors", "engine.directory=built #1")
    assert (config.weights, config.engine.directory) == (tmp_path / "mine.safetensors", Path.cwd() / "built #1")


def test_a_local_file_comes_before_a_preset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"Did you mean davis\.yaml"):
        load_config("davs.yaml")
    (tmp_path / "davis.yaml").write_text(CLEAN)
    assert load_config("davis.yaml").factor == 4
