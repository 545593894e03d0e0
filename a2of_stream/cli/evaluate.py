import argparse
import json
from pathlib import Path

from a2of_stream.cli.cluster_options import add_cluster_option, cluster_address
from a2of_stream.cli.processing_options import add_scoring_options, processing_settings
from a2of_stream.cli.recording_options import recording_options
from a2of_stream.common.outputs import OutputKind, check_output, write_atomically
from a2of_stream.datasets.discovery import find_recordings
from a2of_stream.datasets.dispatch import exit_status
from a2of_stream.datasets.evaluate import evaluate_all, evaluate_one
from a2of_stream.datasets.protocol import Task

_REPORT = OutputKind("an earlier report", signature=b"<title>Worst frames</title>")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs="+", metavar="RECORDING", help="files or folders, or folders of them")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--withhold-events", action="store_true", help="interpolate from the frames alone")
    parser.add_argument("--rife", action="store_true", help="also score RIFE 4.0, which uses no events")
    parser.add_argument("--report", type=Path, metavar="PAGE.html", help="write the worst frames and their error maps")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier report")
    add_cluster_option(parser)
    add_scoring_options(parser)


def run(arguments: argparse.Namespace) -> int:
    settings, options = processing_settings(arguments), recording_options(arguments)
    cluster = cluster_address(arguments, settings)
    keywords = {"skip": arguments.skip, "with_events": not arguments.withhold_events}
    common = {"rife": arguments.rife, "report": bool(arguments.report), "keywords": keywords}
    tasks = [Task.of(evaluate_one, path, options, settings, common) for path in find_recordings(arguments.recordings)]
    inputs = [path for task in tasks for path in task.inputs]
    report = arguments.report and check_output(arguments.report, _REPORT, arguments.overwrite, inputs)
    replies = evaluate_all(tasks, cluster)

    from a2of_stream.evaluation.evaluate import as_table, summarise
    from a2of_stream.evaluation.worst_frames import page  # late: torch is slow to import

    if results := [reply.result for reply in replies if not reply.error]:
        summary = summarise([result["scores"] for result in results], **keywords)
        if failed := {str(task.recording): reply.error for task, reply in zip(tasks, replies) if reply.error}:
            summary["failed"] = failed
        print(json.dumps(summary, indent=2) if arguments.json else as_table(summary))
        if report:
            sections = [section for result in results for section in result["sections"]]
            write_atomically(report, page(as_table(summary), sections).encode(errors="replace"))
    return exit_status(replies)
