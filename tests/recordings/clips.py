"""One small clip, and how each camera and data set would store it."""

import dataclasses
from fractions import Fraction
from functools import cache
from itertools import groupby

import av
import cv2
import dv_processing as dv
import h5py
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from a2of_stream.packets import Events, Trigger, join_events, make_events, shift_events
from a2of_stream.recordings import open_recording
from tests.recordings import event_writers as writers

SIZE = (48, 64)
EXPOSURE_US = 4000


@dataclasses.dataclass(frozen=True)
class Clip:
    images: list
    times_us: list
    events: Events

    def shifted(self, by_us):
        return Clip(self.images, [t_us + by_us for t_us in self.times_us], shift_events(self.events, by_us))

    def coloured(self):
        return dataclasses.replace(self, images=[np.dstack([grey, grey // 2, 255 - grey]) for grey in self.images])

    def triggers(self, inverted=False, exposure_us=EXPOSURE_US):
        sides = (-exposure_us // 2, not inverted), (exposure_us // 2, inverted)
        return [Trigger(t_us + side_us, rising) for t_us in self.times_us for side_us, rising in sides]

    def between(self, index):
        """The events after frame `index`, up to the next."""
        bounds = np.searchsorted(self.events["t_us"], [-1, *self.times_us, 1 << 62], "right")
        return self.events[bounds[index + 1] : bounds[index + 2]]


@cache
def make_clip(frames=6):
    """A texture that drifts across the sensor at 25 frames/s, with events from 20 ms before the first frame."""
    random = np.random.default_rng(1)
    texture = cv2.GaussianBlur(random.normal(size=(SIZE[0], 400)), (0, 0), 2)
    texture = np.clip(120 + 40 * texture / texture.std(), 20, 250)

    def image(t_us):
        return cv2.warpAffine(texture, np.array([[1, 0, (5e6 - t_us) / 16_000 - 4], [0, 1, 0]]), SIZE[::-1])

    times_us = [5_020_000 + 40_000 * index for index in range(frames)]
    level, parts = np.log(image(5_000_000)), []
    for t_us in range(5_004_000, times_us[-1] + 20_001, 4000):
        change = np.log(image(t_us)) - level
        y, x = np.nonzero(np.abs(change) > 0.25)
        level[y, x] += 0.25 * np.sign(change[y, x])
        order = random.permutation(len(x))
        times = t_us - np.sort(random.integers(0, 4000, len(x)))[::-1]
        parts.append(make_events(times, x[order], y[order], change[y, x][order] > 0))
    return Clip([image(t_us).astype(np.uint8) for t_us in times_us], times_us, join_events(parts))


def all_events(recording):
    return join_events([batch.events for batch in recording.events()])


def assert_events(recording, events):
    found = all_events(recording)
    assert len(found) == len(events)
    assert np.array_equal(found, events)


def assert_clip(recording, clip):
    recording.require_frames_and_events()
    frames = list(recording.frames())
    assert [frame.t_us for frame in frames] == clip.times_us
    assert np.array_equal([frame.image for frame in frames], clip.images)
    assert {frame.image.dtype for frame in frames} == {np.dtype(np.uint8)}
    assert recording.sensor_size == SIZE
    assert_events(recording, clip.events)


def columns(events):
    return events["t_us"], events["x"], events["y"], events["on"].astype(np.uint8)


def write_images(folder, clip, name="{:06}.png", stamps="timestamp.txt"):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(clip.images):
        cv2.imwrite(str(folder / name.format(index)), image[..., ::-1] if image.ndim == 3 else image)
    if stamps:
        (folder / stamps).write_text("".join(f"{t_us}\n" for t_us in clip.times_us))
    return folder


def write_video(path, clip, codec="ffv1", dropped=(), **options):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = SIZE
        colour = clip.images[0].ndim == 3
        stream.codec_context.pix_fmt = "yuv420p" if codec != "ffv1" else "bgr0" if colour else "gray"
        for index, image in enumerate(clip.images):
            frame = av.VideoFrame.from_ndarray(image, "rgb24" if colour else "gray")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            if index not in dropped:
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_pair_files(folder, clip, layout="hsergb", scale=1, kind=np.float32):
    """In HS-ERGB file n ends at image n. In BS-ERGB it begins there."""
    hs = layout == "hsergb"
    write_images(folder / ("images_corrected" if hs else "images"), clip)
    events = folder / ("events_aligned" if hs else "events")
    events.mkdir()
    for index in range(-hs, len(clip.images)):
        t_us, x, y, on = columns(clip.between(index))
        names = ("t", "p") if hs else ("timestamp", "polarity")
        x, y = ((pixels.astype(int) * scale).astype(kind) for pixels in (x, y))
        np.savez(events / f"{index + hs:06}.npz", x=x, y=y, **dict(zip(names, (t_us.astype(np.uint32), on))))
    return folder


def write_file_per_pair(folder, clip, write, suffix, events="events", stamps="timestamp.txt"):
    """File n begins at image n. `write` is given its path and the events."""
    write_images(folder / "images", clip, stamps=stamps)
    (folder / events).mkdir()
    for index in range(len(clip.images) - 1):
        write(folder / events / f"{index:06}{suffix}", clip.between(index))
    return folder


def write_aedat4(path, *clips):
    size = clips[0].images[0].shape[1::-1]
    configs = [dv.io.MonoCameraWriter.DAVISConfig(name, size) for name in ("left", "right")]
    if len(clips) == 1:
        cameras = [dv.io.MonoCameraWriter(str(path), configs[0])]
    else:
        stereo = dv.io.StereoCameraWriter(str(path), *configs)
        cameras = [stereo.left, stereo.right]
    for acceleration_g, camera, clip in zip((-1, -2), cameras, clips):
        camera.setPackagingCount(500)
        for index in range(-1, len(clip.images)):
            if index >= 0:
                image = (
                    np.ascontiguousarray(clip.images[index][..., ::-1])
                    if clip.images[0].ndim == 3
                    else clip.images[index]
                )
                start_us = clip.times_us[index] - EXPOSURE_US // 2
                camera.writeFrame(dv.Frame(start_us, EXPOSURE_US, 0, 0, image, dv.FrameSource.SENSOR))
                camera.writeImu(dv.IMU(clip.times_us[index], 30, 0, acceleration_g, 0, 180, 0, -90, 0, 0, 0))
            store = dv.EventStore()
            for event in clip.between(index).tolist():
                store.push_back(*event)
            camera.writeEvents(store)
    return path


def aedat2_records(clip):
    y, x = (place.ravel() for place in np.indices(SIZE))
    address, parts = 1 << 31 | SIZE[0] - 1 - y << 22 | x << 12, [writers.aedat2_records(clip.events, SIZE)]
    for t_us, image in zip(clip.times_us, clip.images):
        readout_us = np.arange(len(x)) // 4
        parts.append(np.stack([address | 1023, t_us - 2000 - readout_us[::-1]], 1))
        parts.append(np.stack([address | 1 << 10 | 1023 - 4 * image.ravel().astype(int), t_us + 2000 + readout_us], 1))
        parts.append(np.array([[1 << 31 | 3 << 10 | 7 << 12, t_us]]))  # an IMU sample
    records = np.concatenate(parts)
    return records[np.argsort(records[:, 1], kind="stable")]


def write_davis_aedat2(path, clip):
    writers.write_aedat2(path, aedat2_records(clip), "eu.seebetter.ini.chips.davis.Davis346red")
    return path


def write_ecd(folder, clip, head=""):
    """As the Event Camera Dataset does."""
    write_images(folder / "images", clip, "frame_{:08}.png", stamps=None)
    lines = (f"{t_us / 1e6:.9f} images/frame_{index:08}.png\n" for index, t_us in enumerate(clip.times_us))
    (folder / "images.txt").write_text("".join(lines))
    writers.write_text(folder / "events.txt", clip.events, "{t:.9f} {x} {y} {p}\n", 1e-6, head)
    return folder


def write_hqf(path, clip):
    t_us, x, y, on = columns(clip.events)
    with h5py.File(path, "w") as file:
        file.attrs["sensor_resolution"] = SIZE
        for name, column in ("xs", x.astype("i2")), ("ys", y.astype("i2")), ("ts", t_us / 1e6), ("ps", on > 0):
            file.create_dataset(f"events/{name}", data=column, chunks=(256,))
        for index, image in enumerate(clip.images):
            stored = file.create_dataset(f"images/image{index:09}", data=image[..., None])
            stored.attrs["timestamp"] = clip.times_us[index] / 1e6
    return path


def write_mvsec(path, *clips):
    with h5py.File(path, "w") as file:
        for side, clip in zip(("left", "right"), clips):
            t_us, x, y, on = columns(clip.events)
            file[f"davis/{side}/events"] = np.stack([x, y, t_us / 1e6, on * 2.0 - 1], 1)
            file[f"davis/{side}/image_raw"] = clip.images
            file[f"davis/{side}/image_raw_ts"] = np.array(clip.times_us) / 1e6
    return path


def ecf_chunk(events, packing):
    """Packing 2 has y, x and p together, 1 has runs of y, and 0 has masks of x and runs of p too."""
    t_us, x, y, on = (column.astype(int).tolist() for column in columns(events))
    chunk = bytearray((len(x) << 2 | packing).to_bytes(4, "little") + t_us[0].to_bytes(8, "little"))

    def add(value, width):
        chunk.extend(value.to_bytes(width, "little"))

    def add_run(value, length, bits, width):
        add(value << bits | min(length, (1 << bits) - 1), width)
        chunk.extend(length.to_bytes(2, "little") * (length >= (1 << bits) - 1))

    def add_packed(values, bits):
        third = bits // 3
        for a, b, c, d in np.reshape(values + [0] * (-len(values) % 4), (-1, 4)).tolist():
            for high, low, shift in (a, b, third), (b >> third, c, 2 * third), (c >> 2 * third, d, bits):
                add(high << shift | low % (1 << shift), bits // 6)

    last_us = t_us[0]
    for now_us, run in groupby(t_us):
        step_us, last_us = now_us - last_us, now_us
        if step_us >= 15:
            chunk.extend(0xF0 | int(digit, 16) for digit in reversed(f"{step_us:x}"))
        add_run(step_us if step_us < 15 else 0, len(list(run)), 4, 1)
    if packing == 2:
        add_packed([c << 12 | a << 1 | b for a, b, c in zip(x, on, y)], 24)
        return bytes(chunk)
    for row, run in groupby(y):
        add_run(row, len(list(run)), 5, 2)
    if packing == 1:
        add_packed([a << 1 | b for a, b in zip(x, on)], 12)
        return bytes(chunk)
    while x:
        first, mask = x.pop(0), 0
        for ahead in range(1, 6):
            if x[:1] == [first + ahead]:
                mask, x = mask | 32 >> ahead, x[1:]
        add(first << 5 | mask, 2)
    for polarity, run in groupby(on):
        add_run(polarity, len(list(run)), 7, 1)
    return bytes(chunk)


def write_metavision(path, events, triggers=(), packing=None, chunk=1000):
    event = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
    edge = np.dtype([("p", "<i2"), ("t", "<i8"), ("id", "<i2")], align=True)
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = "{1}x{0}".format(*SIZE)
        file["EXT_TRIGGER/events"] = np.array([(trigger.rising, trigger.t_us, 0) for trigger in triggers], edge)
        if packing is None:
            file["CD/events"] = np.array([(x, y, on, t_us) for t_us, x, y, on in events.tolist()], event)
        else:
            options = {"chunks": (chunk,), "maxshape": (None,), "compression": 0x8ECF, "allow_unknown_filter": True}
            table = file.create_dataset("CD/events", (len(events),), event, **options)
            for start in range(0, len(events), chunk):
                table.id.write_direct_chunk((start,), ecf_chunk(events[start : start + chunk], packing))
    return path


@cache
def typestore(ros):
    store = get_typestore(Stores.ROS1_NOETIC if ros == 1 else Stores.ROS2_HUMBLE)
    head = "std_msgs/Header header\nuint32 height\nuint32 width\n"
    for name, text in {
        "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
        "dvs_msgs/msg/EventArray": head + "dvs_msgs/Event[] events",
        "event_camera_msgs/msg/EventPacket": head
        + "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events",
    }.items():
        store.register(get_types_from_msg(text, name))
    return store


def packet_payload(events, encoding, triggers=()):
    """An EventPacket's time base and bytes."""
    t_us, x, y, on = (column.astype(np.int64) for column in columns(events))
    since_us = t_us - t_us[0]
    if encoding == "evt3":
        return 0, writers.evt3_words(events, triggers).view(np.uint8)
    words = {
        "mono": np.stack([since_us * 1000, on << 31 | y << 16 | x], 1).astype("<u4"),
        "libcaer": np.stack([x << 17 | y << 2 | on << 1 | 1, since_us], 1).astype("<u4"),
        "libcaer_cmp": np.stack(
            [
                since_us >> 12,
                1 << 12 | since_us & 0xFFF,
                2 << 12 | x,
                4 << 12 | on << 11 | y & ~7,
                5 << 12 | 1 << y % 8,
            ],
            1,
        ).astype("<u2"),
    }[encoding]
    return int(t_us[0]) * 1000, words.ravel().view(np.uint8)


def write_bag(
    path,
    clip,
    storage="ros1",
    events="dvs",
    image="mono8",
    host_us=0,
    cameras=("dvs",),
    compression=None,
    image_topic="image_raw",
    triggers=None,
    more=lambda message, types: (),
):
    """`host_us` is how far the host's clock is ahead of the sensor's. `clip.images` are stored as they are.

    `more` gives other messages, each as its topic, its time and itself.
    """
    ros = 1 if storage == "ros1" else 2
    store = typestore(ros)
    types = store.types

    def time(t_us):
        return types["builtin_interfaces/msg/Time"](t_us // 10**6, t_us % 10**6 * 1000)

    def message(kind, t_us, *fields):
        header = types["std_msgs/msg/Header"](*[0] * (ros == 1), time(t_us + host_us), "camera")
        return t_us, types[kind](header, *fields)

    frames, packets = [], []
    for t_us, pixels in zip(clip.times_us, clip.images):
        if image == "png":
            frames.append(
                message("sensor_msgs/msg/CompressedImage", t_us, "png", cv2.imencode(".png", pixels)[1].ravel())
            )
        else:
            rows = np.pad(np.ascontiguousarray(pixels).reshape(SIZE[0], -1).view(np.uint8), ((0, 0), (0, 3)))
            frames.append(message("sensor_msgs/msg/Image", t_us, *SIZE, image, 0, rows.shape[1], rows.ravel()))
    triggers = clip.triggers() if triggers is None else triggers
    for start in range(0, len(clip.events), 301):
        part = clip.events[start : start + 301]
        if events == "dvs":
            listed = [types["dvs_msgs/msg/Event"](x, y, time(t_us), on) for t_us, x, y, on in part.tolist()]
            packets.append(message("dvs_msgs/msg/EventArray", int(part["t_us"][0]), *SIZE, listed))
        else:
            due = [trigger for trigger in triggers if trigger.t_us <= part["t_us"][-1]]
            triggers = triggers[len(due) :]
            base_ns, payload = packet_payload(part, events, due)
            fields = (*SIZE, start, base_ns, events, False, payload)
            packets.append(message("event_camera_msgs/msg/EventPacket", int(part["t_us"][0]), *fields))
    if ros == 1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 8000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    serialize, entries = store.serialize_ros1 if ros == 1 else store.serialize_cdr, []
    with writer:
        for camera in cameras:
            for topic, messages in (image_topic, frames), ("events", packets):
                connection = writer.add_connection(f"/{camera}/{topic}", messages[0][1].__msgtype__, typestore=store)
                entries += [(t_us, connection, serialize(item, item.__msgtype__)) for t_us, item in messages]
        connections = {}
        for topic, t_us, item in more(message, types):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, item.__msgtype__, typestore=store)
            entries.append((t_us, connections[topic], serialize(item, item.__msgtype__)))
        for t_us, connection, data in sorted(entries, key=lambda entry: entry[0]):
            writer.write(connection, (t_us + host_us) * 1000, data)
    return path


def with_frames(tmp_path, clip, events, **options):
    return open_recording(write_images(tmp_path / "pictures", clip), events, **options)
