import argparse
import json
from pathlib import Path

from a2of_stream.cli.processing_options import add_scoring_options, processing_settings
from a2of_stream.cli.recording_options import open_from_arguments
from a2of_stream.common.outputs import OutputKind, check_output, write_atomically

_REPORT = OutputKind("an earlier report", signature=b"<title>Worst frames</title>")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="+", metavar="RECORDING", help="files or folders")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--withhold-events", action="store_true", help="interpolate from the frames alone")
    parser.add_argument("--rife", action="store_true", help="also score RIFE 4.0, which uses no events")
    parser.add_argument("--report", type=Path, metavar="PAGE.html", help="write the worst frames and their error maps")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier report")
    add_scoring_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = processing_settings(arguments)
    recordings = [open_from_arguments(path, arguments) for path in arguments.recordings]
    for recording in recordings:
        recording.require_frames_and_events()
    inputs = [path for recording in recordings for path in recording.inputs]
    report = arguments.report and check_output(arguments.report, _REPORT, arguments.overwrite, inputs)

    from a2of_stream.evaluation.evaluate import OURS, as_table, evaluate, summarise
    from a2of_stream.evaluation.rife import load_rife  # late: torch is slow to import
    from a2of_stream.evaluation.worst_frames import WorstFrames
    from a2of_stream.pipeline.frame_maker import configured_network

    networks = {OURS: configured_network(settings)} | ({"rife": load_rife()} if arguments.rife else {})
    worst, with_events = WorstFrames(), not arguments.withhold_events
    results = [evaluate(x, settings, networks, arguments.skip, with_events, worst.observer(x.path)) for x in recordings]
    summary = summarise(results, arguments.skip, with_events)
    print(json.dumps(summary, indent=2) if arguments.json else as_table(summary))
    if report:
        write_atomically(report, worst.page(as_table(summary)).encode(errors="replace"))
