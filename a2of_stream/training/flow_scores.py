"""The end-point error of a network's PWC-Net, with no events, beside that of OpenCV's DIS.

python -m a2of_stream.training.flow_scores FIRST SECOND TRUE_FLOW [FIRST SECOND TRUE_FLOW]... [--weights FILE]
"""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from cv2.typing import MatLike

from a2of_stream.errors import InputError, ProductError
from a2of_stream.model.layers import pad_to_multiple, resize
from a2of_stream.model.pwc import PwcNet
from a2of_stream.model.weights import SHIPPED_WEIGHTS, load_network
from a2of_stream.training.textures import read_picture


def read_true_flow(path: Path) -> MatLike:
    """(H, W, 2) from a Middlebury .flo file or a KITTI PNG, with NaN where it is not known."""
    if path.suffix == ".flo" and (flow := cv2.readOpticalFlow(str(path))) is not None:
        return np.where(np.abs(flow) < 1e8, flow, np.nan)
    levels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if levels is None or levels.dtype != np.uint16 or levels.ndim != 3:
        raise InputError(f"{path} is neither a .flo file nor a 16-bit KITTI flow picture")
    return np.where(levels[..., :1] > 0, (levels[..., [2, 1]] - 32768.0) / 64, np.nan)


@torch.no_grad()
def pwc_flow(pwc: PwcNet, first: MatLike, second: MatLike) -> MatLike:
    """Between two BGR pictures."""
    frames = torch.from_numpy(np.stack([first, second])).permute(0, 3, 1, 2).flip(1) / 255
    i0, i1 = pad_to_multiple(frames, 16, "replicate").chunk(2)
    finest = pwc(i0, i1, torch.zeros(1, 4, *i0.shape[2:]))[-1]
    return resize(finest.flow, finest.stride)[0, :, : first.shape[0], : first.shape[1]].permute(1, 2, 0).numpy()


def end_point_errors_px(pwc: PwcNet, first_path: Path, second_path: Path, truth_path: Path) -> dict[str, float]:
    first, second, truth = read_picture(first_path), read_picture(second_path), read_true_flow(truth_path)
    if not first.shape[:2] == second.shape[:2] == truth.shape[:2]:
        raise InputError(f"{first_path}, {second_path} and {truth_path} differ in size")
    grey = [cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) for picture in (first, second)]
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*grey, None)  # type: ignore[call-overload]
    flows = {"no motion": 0, "DIS": dis, "PWC-Net": pwc_flow(pwc, first, second)}
    return {name: float(np.nanmean(np.linalg.norm(truth - flow, axis=2))) for name, flow in flows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FIRST SECOND TRUE_FLOW")
    parser.add_argument("--weights", type=Path, default=SHIPPED_WEIGHTS)
    arguments = parser.parse_args()
    if len(arguments.files) % 3:
        parser.error("give three files for each pair: two pictures and the true flow")
    if (pwc := load_network(arguments.weights).flow) is None:
        raise InputError(f"the network in {arguments.weights} has no PWC-Net")
    for files in zip(*[iter(arguments.files)] * 3):
        print(f"{files[2]}:", ", ".join(f"{k} {v:.2f} px" for k, v in end_point_errors_px(pwc, *files).items()))


if __name__ == "__main__":
    try:
        main()
    except ProductError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
