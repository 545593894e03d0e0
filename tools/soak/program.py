"""Runs the trials, in their full or their short form."""

import argparse
from collections.abc import Iterable

from a2of_stream.cli.config_options import add_set_option
from tools.soak import trials
from tools.soak.watch import Watched
from tools.soak.wire import wire

SHORT_TRIALS = ("faults", "crowd", "kills", "endurance")
TRIALS = (*SHORT_TRIALS, "wire")
_ALWAYS = ["factor=4", "max_events=262144", "geometry=aligned"]
_RIG, _FEWER_ENGINES = ["factor=2", "max_delay_ms=2000"], ["engine.sparse=false"]
_SMALL = ["camera.width=64", "camera.height=48", "camera.colour=false", "max_delay_ms=2000"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trials", nargs="+", choices=TRIALS, help="default: all, but with --short no wire")
    parser.add_argument("--short", action="store_true", help="small frames, few kills, seconds, and no limit of 2 s")
    parser.add_argument("--kills", type=int, help="of each producer (default: 100)")
    parser.add_argument("--minutes", type=float, help="of the endurance run (default: 30) and the wire's (10)")
    add_set_option(parser)


def run(arguments: argparse.Namespace) -> None:
    short, chosen = arguments.short, arguments.trials or (SHORT_TRIALS if arguments.short else TRIALS)
    count, limit_s = arguments.kills or (1 if short else 100), trials.RECOVERY_S if short else 2.0
    if set(chosen) & set(SHORT_TRIALS):
        with Watched("simulator.yaml", _ALWAYS + (_SMALL if short else []) + arguments.set) as camera:
            camera.wait_until_started()
            _show(trials.faults(camera), "faults" in chosen)
            _show(trials.crowd(camera, 1 if short else 20), "crowd" in chosen)
            _show(trials.kills(camera, count, limit_s), "kills" in chosen)
            _show(trials.endurance(camera, 60 * (arguments.minutes or (0.03 if short else 30))), "endurance" in chosen)
            _show(trials.death(camera, whole_group=False))
    if "kills" in chosen:
        with Watched("simulated_rig.yaml", _RIG + (_FEWER_ENGINES if short else []) + arguments.set) as rig:
            rig.wait_until_started()
            _show(trials.kills(rig, count, limit_s))
            _show(trials.death(rig, whole_group=True))
    _show(wire(60 * (arguments.minutes or 10), arguments.set), "wire" in chosen)
    print("passed")


def _show(findings: Iterable[str], chosen: bool = True) -> None:
    for finding in findings if chosen else ():
        print(finding, flush=True)
