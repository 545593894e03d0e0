"""Train a network from a recipe. For several GPUs or machines, start it with torchrun."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that it runs from a tree that is not installed

from a2of_stream.cli import run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True, help="a recipe, such as configs/train/realtime.yaml")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one key of it")
    arguments = parser.parse_args()

    from a2of_stream.training.recipe import load_recipe

    recipe = load_recipe(arguments.config, arguments.set)

    from a2of_stream.training.loop import train

    print(f"the weights are in {train(recipe)}")


if __name__ == "__main__":
    sys.exit(run_command(main))
