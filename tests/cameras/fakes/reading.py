import time

from pydantic import create_model

from a2of_stream.common.settings import validate
from a2of_stream.packets import EventBatch, join_events


def section(kind, /, **values):
    """Settings as they are read from a configuration."""
    return validate(create_model("Config", section=kind), {"section": values}, "test").section


def read_until(source, enough, seconds=20):
    """All packets of a started source, up to the read that makes `enough(packets)` true."""
    packets, deadline = [], time.monotonic() + seconds
    while not enough(packets):
        assert time.monotonic() < deadline, "the source did not give what was awaited"
        new = source.read()
        packets += new
        time.sleep(0 if new else 0.002)
    return packets


def only(kind, packets):
    return [packet for packet in packets if isinstance(packet, kind)]


def at_least(count, kind):
    return lambda packets: len(only(kind, packets)) >= count


def all_events(packets):
    return join_events([batch.events for batch in only(EventBatch, packets)])
