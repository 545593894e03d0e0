import signal
from types import SimpleNamespace

import numpy as np
import pytest

from a2of_stream.packets import Frame
from a2of_stream.pipeline.outbox import Outbox


def test_ctrl_c_between_two_sinks_waits_until_both_have_the_frame():
    written = []
    sinks = [SimpleNamespace(write=lambda _: signal.raise_signal(signal.SIGINT)), SimpleNamespace(write=written.append)]
    with pytest.raises(KeyboardInterrupt):
        Outbox._send(SimpleNamespace(_unix_us=int), Frame(np.zeros((2, 2), np.uint8), 7), sinks)
    assert [frame.t_us for frame in written] == [7]
