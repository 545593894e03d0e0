import argparse
from pathlib import Path

from a2of_stream.cli.processing_options import add_scoring_options, processing_settings
from a2of_stream.cli.recording_options import open_from_arguments
from a2of_stream.common.outputs import OutputKind, check_output
from a2of_stream.errors import InputError

_WEIGHTS = OutputKind("a file of weights", signature=b'"architecture":')
_PACKAGE = Path(__file__).parents[1]  # which holds the shipped weights


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recording", metavar="RECORDING", help="a file or a folder, from your own cameras")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE", help="such as mine.safetensors")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier output")
    parser.add_argument("--mode", choices=["interpolate", "predict"], help="whose network (default: interpolate)")
    parser.add_argument("--steps", type=int, default=300, metavar="N", help="of training (default: 300)")
    parser.add_argument("--rate", type=float, default=3e-4, metavar="R", help="the learning rate (default: 0.0003)")
    add_scoring_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = processing_settings(arguments, mode=arguments.mode)
    if settings.interpolates == settings.predicts:
        raise InputError("adapt trains one network at a time: choose --mode interpolate or --mode predict")
    recording = open_from_arguments(arguments.recording, arguments)
    output = check_output(arguments.output, _WEIGHTS, arguments.overwrite, [*recording.inputs, _PACKAGE])

    from a2of_stream.model.network import A2OF
    from a2of_stream.model.weights import save_network
    from a2of_stream.pipeline.frame_maker import configured_networks
    from a2of_stream.training.adaptation import adapt  # late: torch is slow to import

    (network,) = configured_networks(settings)
    assert isinstance(network, A2OF)
    outcome = adapt(network, recording, settings, arguments.skip, arguments.steps, arguments.rate)
    print(f"on the part that was not trained on: {outcome.before_db:.2f} dB before, {outcome.after_db:.2f} dB after")
    if output.exists() and not outcome.won:
        print(f"{output} is left as it was, since the new weights did not win")
        return
    save_network(outcome.network, output)
    print(f"{output} holds the {'adapted weights' if outcome.won else 'old weights, since the new ones did not win'}")
