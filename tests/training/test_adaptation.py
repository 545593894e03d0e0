"""`adapt --mode predict`. tests/evaluation has the interpolator's."""

import re

import pytest

from a2of_stream.cli import main
from a2of_stream.model.weights import load_predictor
from tests.evaluation.test_evaluation import film


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("clips") / "strange", strange=True)


def test_the_predictor_adapts_to_a_strange_sensor(clip, tmp_path, capsys):
    flags = ["--mode", "predict", "--steps", "15", "--rate", "0.001"]
    assert main(["adapt", str(clip), "--output", str(tmp_path / "w"), *flags]) == 0
    before_db, after_db = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert after_db > before_db + 0.5
    assert not load_predictor(tmp_path / "w").fusion.out[0].weight.equal(load_predictor(None).fusion.out[0].weight)


def test_both_networks_at_once_are_refused(clip, tmp_path, capsys):
    assert main(["adapt", str(clip), "--output", str(tmp_path / "w"), "--set", "mode=both"]) == 2
    assert "one network at a time" in capsys.readouterr().err
