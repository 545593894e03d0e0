import cv2
import numpy as np
import pytest
import yaml

from a2of_stream.errors import InputError
from a2of_stream.geometry.camera_info import CameraInfo
from a2of_stream.geometry.camera_info_file import load_camera_info
from a2of_stream.geometry.mapping import Geometry, GeometrySettings
from a2of_stream.packets import FrameFormat, make_events
from tests.rig_clips import true_map
from tests.robot_clips import CALIBRATION_YAML, INTRINSICS


def load(tmp_path, text):
    (tmp_path / "camera.yaml").write_text(text)
    return load_camera_info(tmp_path / "camera.yaml")


def centroid(image):
    y, x = np.indices(image.shape)
    return np.array([np.average(x, weights=image), np.average(y, weights=image)])


def spot(size, centre, sigma_px):
    y, x = np.indices(size)
    return np.exp(-((x - centre[0]) ** 2 + (y - centre[1]) ** 2) / (2 * sigma_px**2)).astype(np.float32)


@pytest.mark.parametrize(("crop", "scale"), [(None, 0.5), ((101, 37, 411, 333), 1), ((101, 37, 411, 333), 0.23)])
def test_a_point_is_projected_to_where_the_output_shows_it(crop, scale):
    rectified = [480, 0, 310, -40, 0, 480, 235, 0, 0, 0, 1, 0]
    whole = CameraInfo.pinhole((480, 640), [500, 510, 322.3, 236.8], [-0.2, 0.05, 0.002, -0.001])
    whole = CameraInfo.from_dict(whole.as_dict() | {"p": rectified})
    geometry = Geometry(GeometrySettings(crop=crop, scale=scale), FrameFormat(480, 640, 1), (480, 640), whole)

    def raw(info, point):
        return cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), info.k, info.d)[0].ravel()

    def after_rectifying(info, point):
        return (info.p @ [*point, 1])[:2] / point[2]

    assert geometry.camera_info.size == geometry.output_format[:2]
    for point in np.array([[-0.5, -0.45, 2], [0.3, 0.1, 1.5]]):
        for project in raw, after_rectifying:
            seen = centroid(geometry.frame(spot((480, 640), project(whole, point), 9)))
            assert seen == pytest.approx(project(geometry.camera_info, point), abs=0.01)


@pytest.mark.parametrize("settings", [{"scale": 0.5, "invert_polarity": True}, {"crop": (8, 4, 60, 50)}])
def test_an_event_lands_where_the_output_shows_its_pixel(settings):
    rig = true_map((48, 64))
    geometry = Geometry(GeometrySettings(geometry=rig, **settings), FrameFormat(*rig.frame.size, 1), (48, 64))
    for x, y in (30, 20), (36, 27):
        on_frame = rig.to_frame(np.array([x, y], float))
        (event,) = geometry.events(make_events([7], [x], [y], [True]))
        shown = centroid(geometry.frame(spot(rig.frame.size, on_frame, 2)))
        assert [event["x"], event["y"]] == pytest.approx(shown, abs=0.51)
        assert (event["t_us"], event["on"]) == (7, "invert_polarity" not in settings)


def test_events_outside_the_crop_or_off_the_sensor_are_left_out():
    geometry = Geometry(GeometrySettings(crop=(10, 20, 54, 28)), FrameFormat(48, 64, 1), (48, 64))
    events = make_events(range(6), [9, 10, 63, 64, 30, 65535], [20, 20, 47, 30, 48, 65535], True)
    assert geometry.events(events).tolist() == [(1, 0, 0, True), (2, 53, 27, True)]
    assert events["x"][1] == 10


def test_each_way_of_saving_a_calibration_gives_the_same(tmp_path):
    message = {"header": {"frame_id": "camera"}, "binning_x": 0, "roi": {"width": 0}} | INTRINSICS.as_dict()
    ros1_message = {key.upper() if len(key) == 1 else key: value for key, value in message.items()}
    file = cv2.FileStorage(str(tmp_path / "opencv.yml"), cv2.FILE_STORAGE_WRITE)
    for key, value in {"image_width": 64, "image_height": 48, "camera_matrix": INTRINSICS.k}.items():
        file.write(key, value)
    file.write("distortion_coefficients", INTRINSICS.d[:, None])
    file.release()
    for text in [
        CALIBRATION_YAML,
        "%YAML:1.0\n" + CALIBRATION_YAML,
        "---\n" + CALIBRATION_YAML.replace("distortion_model", "camera_model"),
        (tmp_path / "opencv.yml").read_text(),
        (yaml.safe_dump(message) + "---\n") * 2,
        yaml.safe_dump(ros1_message) + "---\n",
    ]:
        assert load(tmp_path, text).as_dict() == INTRINSICS.as_dict()


def test_a_drivers_binning_and_region_are_applied(tmp_path):
    roi = {"x_offset": 4, "y_offset": 2, "width": 41, "height": 40, "do_rectify": False}
    info = load(tmp_path, yaml.safe_dump(INTRINSICS.as_dict() | {"binning_x": 2, "binning_y": 2, "roi": roi}))
    assert info.size == (20, 20)  # the first binned pixel is centred on (4.5, 2.5)
    assert info.k.tolist() == [[35.25, 0, (30.5 - 4.5) / 2], [0, 35.625, (25 - 2.5) / 2], [0, 0, 1]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("camera_matrix", "matrix", "no `camera_matrix`"),
        ("image_width: 64", "", "nothing gives the image's width"),
        ("[ 70.5 ", "[ 70,5 ", "needs 9 numbers, and has 10"),
        ("[ 70.5 ", "[ 0 ", "fx and fy above 0"),
        ("0.090000", "k2", "distortion coefficients must be numbers"),
        ("0.090000", "nan", "finite"),
        (
            "distortion_model: plumb_bob\ndistortion_coefficients:\n  rows: 1\n  cols: 5\n  data: [-0.140000, ",
            "distortion_coefficients:\n  data: [",
            "equidistant for a fisheye",
        ),
        ("image_height: 48", "image_height: 480", "is for 64×480 frames, but these are 64×48"),
    ],
)
def test_a_wrong_calibration_is_refused_with_its_cause(tmp_path, old, new, cause):
    (tmp_path / "camera.yaml").write_text(CALIBRATION_YAML.replace(old, new))
    with pytest.raises(InputError, match=rf"camera_info: .*camera\.yaml.*{cause}"):
        Geometry(GeometrySettings(camera_info=tmp_path / "camera.yaml"), FrameFormat(48, 64, 1), (48, 64), INTRINSICS)
