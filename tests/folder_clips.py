"""Recordings in the Time Lens layout, made from frames and events."""

import cv2
import numpy as np

from a2of_stream.packets import EventBatch, join_events


def events_of(packets):
    return join_events([packet.events for packet in packets if isinstance(packet, EventBatch)])


def write_folder(folder, frames, events, start_us=0):
    for name in ("images", "events"):
        (folder / name).mkdir(parents=True)
    for index, frame in enumerate(frames):
        cv2.imwrite(
            str(folder / f"images/{index:06d}.png"), frame.image if frame.image.ndim == 2 else frame.image[..., ::-1]
        )
    np.savetxt(folder / "images/timestamp.txt", [frame.t_us + start_us for frame in frames], "%d")
    np.savez(folder / "events/000000.npz", t=events["t_us"] + start_us, x=events["x"], y=events["y"], p=events["on"])
    return folder
