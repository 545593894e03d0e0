"""A stand-in for rclpy, with Humble's signatures and checks. It prints what is published, as lines of JSON."""

import json

from rclpy.signals import SignalHandlerOptions

_context = {}


class UnknownROSArgsError(RuntimeError):
    pass


def init(*, args=None, context=None, domain_id=None, signal_handler_options=None):
    assert signal_handler_options is SignalHandlerOptions.NO, "otherwise Ctrl-C shuts the context down at once"
    words = args[args.index("--ros-args") + 1 :] if "--ros-args" in args else []
    if set(words[::2]) - {"-r", "--remap"}:
        raise UnknownROSArgsError(words)
    _context["remappings"] = dict(rule.split(":=") for rule in words[1::2])


def try_shutdown(*, context=None, uninstall_handlers=None):
    _context.clear()
    print(json.dumps("shut down"), flush=True)


def create_node(node_name, *, namespace=None, start_parameter_services=True):
    return Node(_context["remappings"].get("__ns", namespace or "/"))


class Node:
    def __init__(self, namespace):
        self._namespace = namespace.rstrip("/")

    def create_publisher(self, msg_type, topic, qos_profile):
        if not isinstance(qos_profile, int):
            raise TypeError("a queue's depth is expected")
        return Publisher(msg_type, topic if topic.startswith("/") else f"{self._namespace}/{topic}")

    def destroy_node(self):
        assert _context


class Publisher:
    def __init__(self, msg_type, topic):
        self.msg_type, self.topic = msg_type, topic

    def publish(self, msg):
        """The real one takes `bytes` as serialised, and no other buffer."""
        if not isinstance(msg, bytes):
            raise TypeError(f"a {self.msg_type} or bytes are expected")
        assert _context
        print(json.dumps([self.topic, f"sensor_msgs/msg/{self.msg_type.__name__}", msg.hex()]), flush=True)
