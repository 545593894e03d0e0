"""Republishes a stream in ROS 2, stamped on the wall clock. rclpy sends the serialised messages as they are."""

import importlib
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from a2of_stream.errors import InputError, ProductError, first_line
from a2of_stream.sinks.sensor_msgs import CAMERA_INFO, IMAGE, IMU, NAMESPACE, TYPES, RosMessage, SensorMsgs
from a2of_stream.transport.subscriber import Subscriber

NODE_NAME = "a2of_stream"
# Frames come in bursts. Delivery is reliable, which suits subscribers of either kind.
QUEUE_DEPTHS = {IMAGE: 32, CAMERA_INFO: 32, IMU: 1000}
IDLE_S = 0.5  # with no frame for this long, the IMU goes on alone

log = logging.getLogger(__name__)


def republish(subscriber: Subscriber, ros_arguments: Sequence[str] = ()) -> None:
    """Until the subscriber ends. It must receive the IMU."""
    with _node(ros_arguments) as publish:
        log.info("republishing %s in ROS 2; Ctrl-C ends it", subscriber.endpoint)
        for message in _messages(subscriber):
            publish(message)


def _messages(subscriber: Subscriber) -> Iterator[RosMessage]:
    messages, unix_offset_us = SensorMsgs(), None
    while True:
        try:
            frame = subscriber.receive(IDLE_S)
        except (TimeoutError, EOFError) as pause:
            if unix_offset_us is not None:
                yield from messages.of_imu(subscriber.take_imu(), unix_offset_us)
            if isinstance(pause, EOFError):
                return
            continue
        unix_offset_us = frame.unix_us - frame.t_us
        yield from messages.of_imu(subscriber.take_imu(frame.t_us), unix_offset_us)
        yield from messages.of_frame(frame.image, frame.unix_us, frame.camera_info)


@contextmanager
def _node(ros_arguments: Sequence[str]) -> Iterator[Callable[[RosMessage], None]]:
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions

        kinds = importlib.import_module("sensor_msgs.msg")
    except ImportError as error:
        raise ProductError(
            f"ROS 2 cannot be imported ({first_line(error)}): source its setup.bash, of Humble or later, "
            "and install a2of-stream for the same Python"
        ) from error
    with ExitStack() as stack:
        try:
            # Its own handlers would end the node under a publisher's feet.
            rclpy.init(args=["--ros-args", *ros_arguments], signal_handler_options=SignalHandlerOptions.NO)
            stack.callback(rclpy.try_shutdown)
            # It is never spun, so it offers no services.
            node = rclpy.create_node(NODE_NAME, namespace=NAMESPACE, start_parameter_services=False)
            stack.callback(node.destroy_node)
            publishers = {
                topic: node.create_publisher(getattr(kinds, kind.rpartition("/")[2]), topic, QUEUE_DEPTHS[topic])
                for topic, kind in TYPES.items()
            }
        except RuntimeError as error:  # which rclpy's errors are
            raise InputError(f"ROS 2 did not start: {first_line(error)}") from error
        yield lambda message: publishers[message.topic].publish(message.cdr)
